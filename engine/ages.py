"""Works out how long a run has been quiet, by its files, their commits and its checkout."""

import heapq
from contextlib import suppress
from typing import NamedTuple

from runclerk.git import authorship, index_file, recency, repositories
from runclerk.git.repositories import Repository
from runclerk.layouts.base import Layout
from runclerk.layouts.projects import project_around
from runclerk.model import waits
from runclerk.model.context import RunContext
from runclerk.schemas.errors import Busy, Problem
from runclerk.storage.folder import MTIME_NS, is_within

_SLOWEST_FIRST_LOOK = 30.0
_LOOK_IS_OVERDUE = 60.0
"""If no look has come after so many seconds, as in a paused workspace, the clock decides."""
_MOST_COMMITTED = 2000


class Age(NamedTuple):
    last_change: float
    last_write: float
    """As `last_change`, but an event log that only the run's tool writes counts too."""
    is_from_git: bool = False
    stalls_at: float | None = None
    """None unless the run says that it is running."""
    is_checkout_busy: bool = False
    """Whether only the work elsewhere in its checkout keeps it from stalling."""
    next_look: float | None = None
    """When it may stall, or when a change in its checkout may have ended its stall."""


def age_of(run: RunContext, layout: Layout) -> Age:
    """Return a run's age. If git cannot be asked, its files' own times have to do."""
    age = Age(run.last_change, _last_write(run, layout))
    with suppress(OSError, Problem, Busy):
        age = _by_commits(run, layout, age)
    if not _can_stall(run, layout):
        return age
    stall_after = run.settings.stall_after
    stalls_at = age.last_write + stall_after
    if run.now < stalls_at:
        return _until_look(age, stalls_at)
    repository = repositories.repository_of(run.top.path)
    if repository is None:
        return age._replace(stalls_at=stalls_at)
    with suppress(OSError, Problem, Busy):
        stalls_at = max(stalls_at, _last_work_in_checkout(run, layout, repository) + stall_after)
    if run.now < stalls_at:
        return _until_look(age, stalls_at)._replace(is_checkout_busy=True)
    # Old runs that say "running" are common, so the longer a stall, the rarer the looks.
    pause = max(min(stall_after / 2, _SLOWEST_FIRST_LOOK), (run.now - stalls_at) / 10)
    return age._replace(stalls_at=stalls_at, next_look=run.now + pause)


def _until_look(age: Age, due: float) -> Age:
    """Return the age of a run that may stall at `due`. The look at its checkout then decides."""
    return age._replace(stalls_at=due + _LOOK_IS_OVERDUE, next_look=due)


def _last_write(run: RunContext, layout: Layout) -> float:
    """Return the run's last change, counting the event logs that only its tool writes.

    Some tools write nothing but events for a long time. Beside a narrative, though, runclerk may
    have written them.
    """
    if run.state.life == "finished" or (
        run.settings.events and run.narrative_name in run.listing.files
    ):
        return run.last_change
    return max([run.last_change, *(run.mtime_of(path) or 0 for path in layout.spec.event_logs)])


def _by_commits(run: RunContext, layout: Layout, age: Age) -> Age:
    """Return the age with each file that is as git has it counted from its last commit."""
    repository = repositories.repository_of(run.folder.path)
    lock = repository and repositories.stamp_at(f"{repository.git_folder}/index.lock")
    locked_for = lock and abs(run.now - lock[MTIME_NS] / 1e9)
    if locked_for is not None and locked_for < waits.TOOL_FINISHES:
        run.wake_at(run.now + max(1, locked_for))  # The index lacks what git is still writing.
    index_stamp = repository and repository.index_stamp
    if not (repository and index_stamp) or age.last_write > index_stamp[MTIME_NS] / 1e9 + 1e-6:
        return age
    index = index_file.index_of(repository, run.top.path)
    tracked = index.under(run.path) if index else {}
    if not (index and tracked):
        return age
    is_from_git = authorship.run_written_by_git(run) is not None
    if index.has_staged_changes(run.path):
        return age._replace(is_from_git=is_from_git)
    files = run.listing.files
    has_later_events = age.last_write > age.last_change
    counted = (
        path
        for path in files
        if path != run.manifest_name and (has_later_events or not layout.is_event_log(path))
    )
    newest = 0.0
    for path in heapq.nlargest(_MOST_COMMITTED, counted, key=lambda path: files[path][MTIME_NS]):
        written = run.mtime_of(path) or 0
        if written <= newest:
            break
        entry = tracked.get("" if run.file else path)
        committed = None
        if entry and not index_file.is_modified(repository, entry):
            committed = recency.committed_at(repository, run.top.path, entry)
        # A commit's time has whole seconds only.
        newest = max(newest, committed if committed and committed + 1 < written else written)
    newest = newest or age.last_write
    return Age(min(newest, age.last_change), newest, is_from_git)


def _can_stall(run: RunContext, layout: Layout) -> bool:
    is_live = (
        run.state.life == "active"
        and run.settings.stall_after
        and not layout.in_completed(run.relative)
    )
    return bool(is_live) and layout.condition(run.state.status, finished=False) == "running"


def _last_work_in_checkout(run: RunContext, layout: Layout, repository: Repository) -> float:
    """Return when the run's project last had a commit or a changed file, outside its workspace."""
    workspace = run.top.path
    project = max(project_around(workspace, layout.spec), repository.top, key=len)
    shares_folder = workspace == project and bool(layout.spec.run_files or run.file)

    def counts(path: str) -> bool:
        return shares_folder or not is_within(path, workspace)

    # A workspace may have many such runs, and their passes come together.
    checkout = run.checkout
    since = run.now - run.settings.stall_after
    asked_at, last_work = checkout.last_work
    if abs(run.now - asked_at) > min(5, run.settings.stall_after / 10):
        last_work = recency.last_work(repository, project, since, run.now, counts)
        checkout.last_work = run.now, last_work
    return last_work

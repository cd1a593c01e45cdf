"""Finds runs in the history, including those that have gone, even with their whole workspace."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from typing import Any

from runclerk.commands.find_run import AmbiguousRunError, NoSuchRunError, find_run
from runclerk.commands.session import Session
from runclerk.engine import copies
from runclerk.engine.config.config_file import absolute
from runclerk.engine.contexts import read_run
from runclerk.engine.run_listing import list_runs
from runclerk.engine.run_names import ending_in
from runclerk.engine.workspace import Workspace
from runclerk.history import deleted_runs
from runclerk.history.located import Located, with_workspaces
from runclerk.history.run_finder import RunFinder, is_own_files
from runclerk.history.store import texts, versions
from runclerk.history.store.versions import StoredWorkspace, Version
from runclerk.layouts import registry
from runclerk.layouts.base import Layout
from runclerk.layouts.projects import worktree_around
from runclerk.model import markdown
from runclerk.model.mode import QUICK_LOOK
from runclerk.model.run import Run
from runclerk.model.state import words
from runclerk.schemas.errors import RunclerkError
from runclerk.schemas.text import command
from runclerk.storage.folder import is_within
from runclerk.storage.system.spelling import real_path


class DeletedRunError(RunclerkError):
    """A name means only runs that were deleted."""

    def __init__(self, name: str, runs: list[Located]) -> None:
        restore = command("restore", runs[0].path)
        super().__init__(f'the run "{name}" was deleted; {restore} brings it back')
        self.runs = runs


def versions_of(session: Session, located: Located) -> list[Version]:
    if located.run.id is None:
        return []
    with session.environment.history.reading() as database:
        return versions.all_versions(database, located.run.id)


@contextmanager
def opened(session: Session, stored: StoredWorkspace) -> Iterator[Workspace]:
    """Open a workspace that the history records, and list its runs.

    It need not be under a root, nor still have the signs of its layout.
    """
    config = session.environment.config
    layout = stored.layout if stored.layout in registry.layouts(config.custom) else "plain"
    address = stored.address if layout == stored.layout else stored.path
    with closing(
        Workspace(address, layout, config.root_for(stored.path).options, session.environment)
    ) as workspace:
        list_runs(workspace, QUICK_LOOK)
        yield workspace


def all_stored(session: Session) -> list[Located]:
    """Return every run in the history."""
    if not session.environment.history.exists():
        return []
    with session.environment.history.reading() as database:
        return with_workspaces(database, versions.all_runs(database))


def stored_under(session: Session, root: str | None) -> list[Located]:
    """Return the runs in the history that lie below `root`, which need not exist any more."""
    top = real_path(absolute(root)) if root else "/"
    return [each for each in all_stored(session) if each.lies_in(top)]


def deleted(session: Session, candidates: list[Located]) -> list[Located]:
    """Return the candidates that have gone from the disk."""
    environment = session.environment
    with ExitStack() as stack:

        def finder_of(stored: StoredWorkspace) -> RunFinder | None:
            stack.close()
            with suppress(OSError):
                return stack.enter_context(opened(session, stored)).history.finder
            return None

        away = environment.away_roots()
        return deleted_runs.gone(candidates, away, finder_of)


def require_root(session: Session, located: Located) -> None:
    """Raise if the run lies under a root that is missing or unmounted."""
    for root in session.environment.away_roots():
        if not is_within(located.workspace.path, root):
            continue
        if os.path.isdir(root):
            raise RunclerkError(f"the root {root} is not mounted; mount it, and try again")
        raise RunclerkError(
            f"the root {root} is missing; bring it back, or if it is gone for good, make it anew "
            f"with {command('-p', root, program='mkdir')} and restore its runs"
        )


def layout_of(session: Session, stored: StoredWorkspace) -> Layout:
    """Return a stored workspace's layout; `plain` if the settings no longer have it."""
    layouts = registry.layouts(session.environment.config.custom)
    return layouts.get(stored.layout, layouts["plain"])()


def _named(session: Session, name: str) -> list[Located]:
    """Return the stored runs with this path, or else those whose path or key ends in `name`."""
    every = all_stored(session)
    path = real_path(absolute(name))
    layouts = {
        name: make() for name, make in registry.layouts(session.environment.config.custom).items()
    }

    worktree_at = cache(worktree_around)

    def paths_of(each: Located) -> tuple[str, ...]:
        layout = layouts.get(each.workspace.layout)
        key = layout.key(each.run.relative) if layout else each.run.relative
        short = os.path.splitext(each.path)[0] if each.run.is_file else each.path
        worktree = worktree_at(each.workspace.path)
        project = each.workspace.project + (f"@{os.path.basename(worktree[0])}" if worktree else "")
        in_project = f"{project}/{each.run.short_name}"
        return each.path, short, f"{each.workspace.path}/{key}", in_project

    return [each for each in every if each.path == path] or ending_in(name, every, paths_of)


def deleted_namesakes(session: Session, name: str) -> list[Located]:
    """Return the deleted runs that `name` could mean."""
    return deleted(session, _named(session, name))


def _nearest(candidates: list[Located]) -> list[Located]:
    """Return the candidates whose path has most in common with the current folder's.

    More than one is a tie.
    """
    here = copies.current_folder()
    shared = [len(os.path.commonpath([here, each.path])) for each in candidates]
    most = max(shared, default=0)
    return [each for each, length in zip(candidates, shared, strict=True) if length == most]


def find_run_or_offer_restore(session: Session, name: str) -> tuple[Workspace, str]:
    """Call `find_run`. If the run was deleted, the error says how to get it back."""
    try:
        return find_run(session, name)
    except NoSuchRunError as error:
        named: list[Located] = []
        # A store that cannot be read is not what the user asked about.
        with suppress(RunclerkError):
            named = _named(session, name)
        gone = deleted(session, named)
        if named and not gone:
            require_root(session, _nearest(named)[0])
        if not gone:
            raise
        raise DeletedRunError(name, _nearest(gone)) from error


def locate(session: Session, name: str) -> Located:
    """Return the run that `name` means, whether or not it is still there.

    A deleted run at this very path comes first, then a run that is there, then any other with a
    history.
    """
    named = _named(session, name)
    gone = deleted(session, named)
    path = real_path(absolute(name))
    if gone and gone[0].path == path:
        return gone[0]
    if len(named) == 1 and named[0].path == path:
        (only,) = named
        if is_own_files(layout_of(session, only.workspace), only.run.relative):
            return only
    try:
        workspace, relative = find_run(session, name)
    except RunclerkError as error:
        if not named:
            raise
        named = _nearest(named)
        if len(named) > 1:
            raise AmbiguousRunError(name, (each.path for each in named)) from error
        return named[0]
    with read_run(workspace, relative, QUICK_LOOK) as run:
        return located_of(workspace, run)


def located_of(workspace: Workspace, run: Run) -> Located:
    """Return a run that is there as the history knows it. It has no id if it has no history."""
    history = workspace.history
    if not history.store.exists():
        return Located(history.finder.describe(run), history.entry)
    with history.store.reading() as database:
        return Located(history.finder.identify(database, run)[0], history.entry)


def run_with_versions_of(session: Session, path: str) -> Located | None:
    """Return the innermost run that has versions of the file at this path."""
    if os.path.isdir(path):
        return None
    stored = all_stored(session)
    itself = [each for each in stored if each.run.is_file and each.path == path]
    if itself:
        return itself[0]
    around = [each for each in stored if is_within(os.path.dirname(path), each.path)]
    for each in sorted(around, key=lambda each: len(each.path), reverse=True):
        file = os.path.relpath(path, each.path)
        if file in {version.file for version in versions_of(session, each)}:
            if each.run.relative == ".":
                # It may share its folder with another, so its path would not name it.
                return each
            return locate(session, each.path)
    return None


def _narrative_title(session: Session, layout: Layout, stored: Iterable[Version]) -> str:
    """Return the title in the last stored version of the run's narrative."""
    narrative = next((version for version in stored if version.file == layout.narrative), None)
    if narrative is None:
        return ""
    with session.environment.history.reading() as database:
        return words(markdown.title(texts.read(database, narrative.sha) or b""))


def lost_runs(session: Session, root: str | None = None) -> list[dict[str, Any]]:
    """Return a row for each deleted run below `root` that has text which is nowhere else."""
    store = session.environment.history
    gone = deleted(session, stored_under(session, root))
    rows = []
    for located in deleted_runs.lost(store, gone):
        last = deleted_runs.best_versions(store, located)
        layout = layout_of(session, located.workspace)
        row = {
            **located.facts(),
            "workspace": located.workspace.path,
            "layout": located.workspace.layout,
            "status": located.run.status,
            "running": layout.is_running(located.run.status, finished=False),
            "title": located.run.title or _narrative_title(session, layout, last),
            "files": sorted(version.file for version in last),
            "bytes": sum(version.size for version in last),
            "last_change": max(version.time for version in last),
            "deleted": max(version.ended or 0 for version in last) or None,
        }
        rows.append(row)
    return rows

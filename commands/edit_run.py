"""Makes the few changes that a person asks for in a run.

Each ends with a pass, so that the daemon agrees with it. A note in a run that has not been moved is
only appended.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from runclerk.commands.find_run import place_now
from runclerk.commands.session import Session
from runclerk.engine import batch
from runclerk.engine.contexts import open_run
from runclerk.engine.duplicates import late_folder_of
from runclerk.engine.outcomes import load_records, log_activity
from runclerk.engine.run_listing import list_runs
from runclerk.engine.run_state import open_work
from runclerk.engine.workspace import Workspace
from runclerk.git import operations, repositories
from runclerk.handlers.relocation.job import has_failed
from runclerk.layouts.base import Layout
from runclerk.layouts.progress import rounds
from runclerk.model import grammars
from runclerk.model.context import RunContext
from runclerk.model.mode import Mode
from runclerk.schemas.errors import Busy, Problem, RunclerkError, UsageError
from runclerk.storage import decoding
from runclerk.storage.folder import NARRATIVE_LIMIT
from runclerk.storage.listing import scan
from runclerk.storage.writes import notes as journalled_notes
from runclerk.storage.writes import replace
from runclerk.storage.writes.sidecar import fingerprint

_TIMEOUT = 20.0
_NOW = Mode(skip_waits=True)
_LOOK = Mode(dry_run=True, skip_waits=True)


def _require_sound(run: RunContext) -> None:
    if run.trouble == "busy" and run.waiting:
        raise Busy(run.waiting[0])
    if run.state.life == "broken" or run.state.untouched:
        if run.findings:
            raise Problem(*run.findings[0])
        raise RunclerkError(f"{run.folder.path} is not a run")


def _perform_by_hand(
    run: RunContext, detail: str, edit: Callable[[RunContext], object], path: str = "."
) -> None:
    """Make an edit that a person asked for, and record it as an action.

    An observed layout refuses each edit itself, and names its tool.
    """
    run.perform(
        "by-hand", detail, "a person asked", partial(edit, run), path, "none", even_if_observed=True
    )


@contextmanager
def editing(session: Session, workspace: Workspace) -> Iterator[set[str]]:
    """Own the workspace for calls of `change_run`, and yield a set for the runs that they change.

    Afterwards, tidy the runs that are not in the set, and the overview.
    """
    with session.owning(workspace):
        load_records(workspace)
        list_runs(workspace, _NOW)
        changed: set[str] = set()
        yield changed
        batch.reconcile_runs(workspace, workspace.table.paths() - changed, Mode())
        batch.finish(workspace, Mode())


def change_run(
    workspace: Workspace,
    relative: str,
    detail: str,
    edit: Callable[[RunContext], object],
    mode: Mode,
) -> str:
    """Edit a run's state, bring the run up to date, and return its place, which may be new."""
    relative = place_now(workspace, relative)
    late = late_folder_of(workspace, relative)
    if late:
        batch.reconcile_runs(workspace, [late], mode)
    # The edit must not meet a write that a crash cut short.
    batch.reconcile_runs(workspace, [relative], Mode())
    relative = place_now(workspace, relative)
    with open_run(workspace, relative, _NOW) as run:
        _require_sound(run)
        _perform_by_hand(run, detail, edit)
        log_activity(workspace, run.actions)
    record = workspace.table.records.get(relative)
    if record:  # Asking may let it move, even if the edit changed no file.
        workspace.table.records[relative] = record._replace(signature=b"")
    batch.reconcile_runs(workspace, [relative], mode)
    return place_now(workspace, relative)


def _change(
    session: Session,
    workspace: Workspace,
    relative: str,
    detail: str,
    edit: Callable[[RunContext], object],
    mode: Mode,
) -> tuple[str, str | None]:
    """Change one run, and return its path and why it waits."""
    with editing(session, workspace) as changed:
        relative = change_run(workspace, relative, detail, edit, mode)
        changed.add(relative)
        reason = workspace.table.records[relative].reason
    return workspace.top.path_of(relative), reason


def finish_mode(workspace: Workspace) -> Mode:
    """Return the mode for the pass that follows `run finish`."""
    return _NOW._replace(force_move=workspace.layout.finish_moves, asked=True)


def _status_to_set(run: RunContext, layout: Layout, status: str | None) -> str | None:
    """Return the status that finishing gives the run, or None if it keeps the one it has.

    Without a given status, an unfinished run that had failed before it was reopened has failed
    again, and any other is completed.
    """
    if run.state.life != "finished" or _rests_on_its_plan(run):
        return status or run.open_folder.metadata.get("reopened_from") or "completed"
    if status != run.state.status.lower() and (status != "completed" or has_failed(run, layout)):
        return status
    return None


def _rests_on_its_plan(run: RunContext) -> bool:
    """Return whether the run reads as finished, though no state file or marker says so yet."""
    return run.state.declared_at is None and run.state.progress is not None


def check_finish(workspace: Workspace, relative: str, status: str | None) -> None:
    """Raise what finishing the run would, and write nothing."""
    with open_run(workspace, relative, _LOOK) as run:
        _require_sound(run)
        wanted = _status_to_set(run, workspace.layout, status)
        if wanted or workspace.layout.finish_moves:
            workspace.layout.check_finish(run, wanted or "completed")


def mark_finished(run: RunContext, layout: Layout, status: str | None = None) -> None:
    """Mark a run finished, and backdate the state files that this changes, so it keeps its age."""
    wanted = _status_to_set(run, layout, status)
    has_open_work = bool(open_work(run, run.state))
    if wanted:
        layout.finish_as(run, wanted)
    elif layout.finish_moves:
        layout.finish(run)
    for path, stamp in scan(run.folder, None).files.items():
        is_new = stamp != (run.listing.files.get(path) or run.listing.ignored.get(path))
        if (
            is_new
            and layout.is_state(path)
            and not layout.is_event_log(path)
            and path != layout.plan_file
        ):
            replace.backdate(run.folder, path, run.last_change)
    run.remember(reopened_from=None, finished_by_hand=has_open_work or None)


def reopen(
    session: Session, workspace: Workspace, relative: str, reason: str | None = None
) -> tuple[str, str | None]:
    """Mark a run active and move it back. Return its path, and why it waits."""

    def edit(run: RunContext) -> None:
        if run.state.life != "active":
            failed_as = run.state.status.lower() if has_failed(run, workspace.layout) else None
            run.remember(reopened_from=failed_as, finished_by_hand=None)
            workspace.layout.reopen(run)
        if reason and workspace.layout.event_log(run):
            _append_notes(run, [], reason)

    return _change(
        session, workspace, relative, "marked it active", edit, _NOW._replace(force_move=True)
    )


def archive(
    session: Session,
    workspace: Workspace,
    relative: str,
    *,
    commit: bool,
    message: str | None = None,
) -> dict[str, Any]:
    """Close a run and write its bundle. With `commit`, commit the bundle alone."""
    repository = repositories.repository_of(workspace.path)
    bundles = []
    messages = []
    if commit and repository is None:
        raise RunclerkError(f"{workspace.path} is not in a git repository; leave out --commit")

    def edit(run: RunContext) -> None:
        operations.require_idle(run)
        bundles.append(workspace.layout.archive(run, repository and repository.head()))
        messages.append(message or workspace.layout.archive_message(run))

    path, waiting = _change(
        session, workspace, relative, "closed it", edit, _NOW._replace(asked=True)
    )
    bundle = workspace.top.path_of(bundles[0])
    for finding in workspace.findings():
        if finding.path == bundle:
            raise Problem(*finding)
    if not workspace.top.has_file(bundles[0]):
        raise RunclerkError(
            f"the run is closed, but {bundle} is not written yet; `runclerk doctor` says why"
        )
    committed = bool(commit and repository and repository.commit_alone(bundle, messages[0]))
    if committed and repository:
        record = partial(workspace.layout.note_archive_commit, commit=repository.head())
        path, waiting = _change(
            session, workspace, relative, "recorded its archive commit", record, _NOW
        )
    return {"path": path, "waiting": waiting, "bundle": bundle, "committed": committed}


def note(
    session: Session,
    workspace: Workspace,
    relative: str,
    notes: Sequence[tuple[str, str]],
    topic: str | None,
) -> int:
    """Append to the narrative as any agent would, and return the round's number."""
    settings = workspace.settings
    numbers = []
    named = ("ralph", "key-value", *settings.event_grammars)
    for line in (line.strip() for _, given in notes for line in given.splitlines()):
        both = f"{line}\n- {line}\n".encode(errors="surrogateescape")
        refused = workspace.layout.looks_like_event(line)
        if refused or grammars.machine_spans(both, named, settings.event_patterns, complete=True):
            raise UsageError(
                f'"{line}" has the form of a machine line; say in your own words what happened'
            )

    def edit(run: RunContext) -> None:
        if workspace.layout.event_log(run) is None:
            raise RunclerkError(
                f"runclerk adds no notes to runs in the {workspace.layout.shown_name} layout"
            )
        numbers.append(_append_notes(run, notes, topic))

    def edit_as_own_write(run: RunContext) -> None:
        edit(run)
        run.open_folder.remember(
            merged_sha=fingerprint(run.folder.read_bytes(run.narrative_name, NARRATIVE_LIMIT))
        )

    def attempt() -> None:
        place = place_now(workspace, relative)
        if workspace.layout.in_completed(place):
            # There, anyone else's write is `changed-after-finish`.
            _change(session, workspace, place, "added a note", edit_as_own_write, Mode())
            return
        with open_run(workspace, place, _NOW) as run:
            _require_sound(run)
            # Guarding the mtime needs the workspace's lock, which an append does not.
            run.guards_folder_mtime = False
            _perform_by_hand(run, "added a note", edit, run.narrative_name)
            log_activity(workspace, run.actions)

    deadline = time.monotonic() + _TIMEOUT
    while not numbers:
        try:
            attempt()
        except (Busy, FileNotFoundError):
            # The daemon is rewriting the narrative, or moving the run.
            if numbers or time.monotonic() > deadline:
                raise
            time.sleep(0.02)
    return numbers[0]


def _append_notes(run: RunContext, notes: Sequence[tuple[str, str]], topic: str | None) -> int:
    with journalled_notes.turn(run.open_folder, _TIMEOUT) as journal:
        number, addition = _round_and_text(run, notes, topic)
        journalled_notes.append(run.open_folder, journal, run.narrative_name, addition)
    return number


def _round_and_text(
    run: RunContext, notes: Sequence[tuple[str, str]], topic: str | None
) -> tuple[int, bytes]:
    narrative = run.folder.read_bytes(run.narrative_name, NARRATIVE_LIMIT)
    if decoding.is_wide(narrative):
        path = run.folder.path_of(run.narrative_name)
        raise Problem("bad-encoding", path, "it is in UTF-16, so no note is added", decoding.FIX)
    language = run.settings.language
    existing = rounds.parse(narrative)
    opening = b""
    number = existing[-1].number if existing else 0
    if topic is not None or not existing:
        number, opening = rounds.opening(
            narrative, topic or run.state.title or str(run.id), run.now, language
        )
    if topic and not opening:  # An empty round serves, and its heading is not rewritten.
        notes = [("goal", topic), *notes]
    addition = opening + rounds.entries(narrative + opening, notes, language)
    if narrative and not narrative.endswith(b"\n"):  # The append ends an open last line by itself.
        addition = addition.removeprefix(b"\r").removeprefix(b"\n")
    return number, addition

"""Takes the versions that no pass over a run takes.

These are of a workspace's own Markdown, and of files that have settled in a run that is still busy.
"""

import time
from collections.abc import Collection
from contextlib import suppress

from runclerk.engine.contexts import run_context
from runclerk.engine.outcomes import log_activity
from runclerk.engine.record import Record
from runclerk.engine.workspace import Workspace, no_checkpoint
from runclerk.handlers import overview
from runclerk.history.capture import MARKDOWN
from runclerk.model.context import RunContext
from runclerk.model.mode import Mode
from runclerk.model.state import RunState
from runclerk.schemas.errors import RunclerkError
from runclerk.storage.folder import CTIME_NS, Folder, joined
from runclerk.storage.listing import stamp_files

_UNREAD = RunState("", "broken")
"""With this state, the history leaves a run's status and title as they are."""


def _context(
    workspace: Workspace, folder: Folder, relative: str, paths: Collection[str], mode: Mode
) -> RunContext:
    """Return a context for a folder, of which only these files are listed."""
    listing = stamp_files(folder, [path for path in paths if not workspace.ignore.path(path)])
    open_folder = workspace.open_folder(folder, relative)
    run = run_context(workspace, open_folder, listing, [], mode, no_checkpoint)
    run.state = _UNREAD
    return run


def own_files(workspace: Workspace, mode: Mode) -> RunContext:
    """Return a context for the Markdown in the folders that hold the runs, and above them."""
    paths = {
        joined(folder, name)
        for folder in workspace.structure - workspace.table.runs.keys()
        for name in workspace.top.names(folder)
        if name.lower().endswith(MARKDOWN) and not workspace.run_file(joined(folder, name))
    }
    if workspace.settings.overview:
        place = workspace.layout.spec.overview_folder
        other = joined(place, overview.OTHER_NAME)
        paths.discard(other if other in paths else joined(place, overview.NAME))
    return _context(workspace, workspace.top, ".", paths, mode)


def keep_own_files(workspace: Workspace, mode: Mode) -> RunContext | None:
    """Store versions of the workspace's own Markdown. Return the context, if it has such files."""
    if workspace.layout.is_single_run or "." not in workspace.structure:
        return None
    with suppress(OSError, RunclerkError):  # Listing the runs reports such a folder.
        run = own_files(workspace, mode)
        workspace.history.keep(run)
        workspace.history.save()
        run.findings += workspace.history.take_failures().values()
        log_activity(workspace, run.actions, run.transitions)
        return run
    return None


def _is_no_run(record: Record | None) -> bool:
    return bool(record and record.identity and not record.summary)


def keep_files(workspace: Workspace, relative: str, paths: Collection[str], mode: Mode) -> None:
    """Store versions of some files of a run, whose pass has to wait for quiet."""
    if _is_no_run(workspace.table.records.get(relative)):
        return
    # The run's own pass reports what is wrong.
    with suppress(OSError, RunclerkError), workspace.run_folder(relative) as folder:
        run = _context(workspace, folder, relative, paths, mode)
        workspace.history.keep(run, run.listing.files)
        log_activity(workspace, [], run.transitions)


def keep_settled(workspace: Workspace, run: RunContext, previous: Record) -> None:
    """Store versions of the files that have stood long enough, in a pass that is put off.

    A new run has had no watch, so all its files are taken.
    """
    if _is_no_run(previous):
        return
    latest = (time.time() - run.settings.manifest_quiet) * 1e9
    settled = {path for path, stamp in run.listing.files.items() if stamp[CTIME_NS] <= latest}
    run.state = _UNREAD
    workspace.history.keep(run, settled if previous.summary else None)

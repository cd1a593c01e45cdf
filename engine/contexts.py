"""Makes the contexts that jobs and queries are given, for a workspace or for one of its runs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from runclerk.engine.run_state import read_state
from runclerk.engine.workspace import Workspace, no_checkpoint
from runclerk.model import manifest_format
from runclerk.model.context import PassContext, RunContext
from runclerk.model.mode import Mode
from runclerk.model.run import Run, measure_quiet
from runclerk.storage.digests import Checkpoint
from runclerk.storage.listing import Listing
from runclerk.storage.writes.journal import FolderView, JournaledFolder


def pass_context(
    workspace: Workspace, mode: Mode, checkpoint: Checkpoint = no_checkpoint
) -> PassContext:
    fields = _reader_fields(workspace, mode, checkpoint)
    return PassContext(
        open_folder=workspace.open_folder(workspace.top, "."),
        allowed_jobs=workspace.allowed_jobs,
        **fields,
    )


def run_context(
    workspace: Workspace,
    open_folder: JournaledFolder,
    listing: Listing,
    duplicates: list[str],
    mode: Mode,
    checkpoint: Checkpoint,
) -> RunContext:
    run = RunContext(
        allowed_jobs=workspace.allowed_jobs,
        guards_folder_mtime=workspace.layout.guards_folder_mtime,
        hasher=workspace.hasher,
        **_run_fields(workspace, open_folder, listing, duplicates),
        **_reader_fields(workspace, mode, checkpoint),
    )
    _prepare(workspace, run)
    return run


@contextmanager
def open_run(
    workspace: Workspace, relative: str, mode: Mode, *, may_be_absent: bool = False
) -> Iterator[RunContext]:
    """Yield a run with its state read, for a write that is not part of a pass.

    With `may_be_absent`, a run that is a single file need not be there.
    """
    with workspace.run_folder(relative, may_be_absent=may_be_absent) as folder:
        open_folder = workspace.open_folder(folder, relative)
        listing = workspace.scan_run(folder, relative)
        run = run_context(
            workspace, open_folder, listing, workspace.duplicates(relative), mode, no_checkpoint
        )
        _fill_in_state(workspace, run)
        yield run


@contextmanager
def read_run(workspace: Workspace, relative: str, mode: Mode) -> Iterator[Run]:
    """Yield a run with its state read, for a query.

    It has no `perform`, no journal, and metadata that can only be read.
    """
    with workspace.run_folder(relative) as folder:
        key = workspace.metadata_key(relative)
        lease = workspace.settings.lease
        view = FolderView(workspace.sidecar, folder, relative, key, lease=lease)
        run = Run(
            **_run_fields(
                workspace,
                view,
                workspace.scan_run(folder, relative),
                workspace.duplicates(relative),
            ),
            **_reader_fields(workspace, mode._replace(dry_run=True), no_checkpoint),
        )
        _prepare(workspace, run)
        _fill_in_state(workspace, run)
        yield run


def _prepare(workspace: Workspace, run: Run) -> None:
    run.narrative_name = run.spelled(run.narrative_name)
    measure_quiet(run, workspace.layout.is_event_log)


def _fill_in_state(workspace: Workspace, run: Run) -> None:
    with run.guard("read its state", reading=True):
        run.state = read_state(run, workspace.layout) or run.state


def _run_fields(
    workspace: Workspace, open_folder: FolderView, listing: Listing, duplicates: list[str]
) -> dict[str, Any]:
    file = workspace.run_file(open_folder.relative)
    has_other_name = manifest_format.OTHER_NAME in listing.files
    return {
        "open_folder": open_folder,
        "id": os.path.splitext(file)[0] if file else os.path.basename(open_folder.folder.path),
        "file": file,
        "relative": open_folder.relative,
        "listing": listing,
        "duplicates": duplicates,
        "narrative_name": file or workspace.layout.narrative,
        "manifest_name": manifest_format.OTHER_NAME if has_other_name else manifest_format.NAME,
    }


def _reader_fields(workspace: Workspace, mode: Mode, checkpoint: Checkpoint) -> dict[str, Any]:
    return {
        "top": workspace.top,
        "settings": workspace.settings,
        "checkout": workspace.checkout,
        "mode": mode,
        "now": workspace.clock(),
        "checkpoint": checkpoint,
    }

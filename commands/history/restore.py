"""`restore`: puts versions back.

Like every command that writes, it borrows the workspace from the daemon.
"""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

from runclerk.commands.history import file_versions
from runclerk.commands.history.stored_runs import opened, require_root
from runclerk.commands.session import Session
from runclerk.engine.contexts import open_run
from runclerk.engine.extra_versions import own_files
from runclerk.engine.outcomes import log_activity
from runclerk.engine.workspace import Workspace
from runclerk.history import deleted_runs
from runclerk.history.located import Located
from runclerk.history.run_finder import is_own_files
from runclerk.history.store import compaction, texts, versions
from runclerk.history.store.versions import Version
from runclerk.history.workspace_history import MOST_OTHER_FILES
from runclerk.model.context import RunContext
from runclerk.model.mode import Mode
from runclerk.schemas.errors import Busy, RunclerkError
from runclerk.storage import modes
from runclerk.storage.folder import NARRATIVE_LIMIT, Folder
from runclerk.storage.listing import SIDECAR
from runclerk.storage.system.leases import open_for_writing
from runclerk.storage.system.spelling import real_path
from runclerk.storage.writes import replace, rewrite
from runclerk.storage.writes.journal import JournaledFolder
from runclerk.storage.writes.observed_sidecar import passing_sidecar
from runclerk.storage.writes.sidecar import OwnedElsewhere, fingerprint

_BY_HAND = Mode(asked=True)


def restore(
    session: Session, located: Located, name: str | None, number: int | None
) -> list[dict[str, Any]]:
    """Restore a version of one file, or the last version of each file that has gone.

    Return what was written.
    """
    require_root(session, located)
    wanted = [
        (version, file_versions.content_of(session, version))
        for version in _choose(session, located, name, number)
    ]
    if not wanted:
        return []
    top = located.workspace.path
    if real_path(top) != top:
        raise RunclerkError(
            f"{top} now lies behind a link; use `runclerk cat RUN FILE --at N` to get each file"
        )
    _make_workspace(top, located.workspace.denied)
    restored = []
    with opened(session, located.workspace) as workspace, _owning(session, workspace):
        place = os.path.relpath(located.folder, top)
        _make_folder(workspace, place, file_versions.by_file(session, located, None))
        with (
            _open(workspace, located.run.relative) as run,
            _writable(workspace, run) as open_folder,
        ):
            try:
                for version, data in wanted:
                    if _put_back(
                        workspace, run, open_folder, version, data, may_replace=name is not None
                    ):
                        path = run.folder.path_of(version.file)
                        restored.append(
                            {"file": version.file, "version": version.number, "path": path}
                        )
            finally:
                log_activity(workspace, run.actions, run.transitions)
    return restored


def is_intact(session: Session, located: Located) -> bool:
    """Return whether a run that is a single file is there, and has not been overwritten."""
    file = located.run.name
    if not session.environment.history.exists() or _has_gone(located, file):
        return False
    with session.environment.history.reading() as database:
        last = versions.last_versions(database, located.run.id or 0, [file]).get(file)
    return not (last and last.overwrote)


def beyond_restoring(session: Session, located: Located) -> tuple[list[str], bool]:
    """Return the files that a run had, and that are neither on disk nor in the history.

    Also return whether there may be more, whose names were not stored.
    """
    if located.run.id is None:
        return [], False
    with session.environment.history.reading() as database:
        others = versions.other_files(database, located.run.id)
        names = {*others, *versions.last_versions(database, located.run.id)}
    missing = sorted(name for name in names if _has_gone(located, name))
    return missing, len(others) >= MOST_OTHER_FILES


def _has_gone(located: Located, file: str) -> bool:
    return not any(os.path.lexists(f"{located.folder}/{file}{ending}") for ending in ("", ".gz"))


def _make_workspace(path: str, denied: int) -> None:
    """Make a deleted workspace's folder again, closed to those whom it kept out."""
    parent = path
    while not os.path.isdir(parent):
        parent = os.path.dirname(parent)
    if parent != path:
        with (
            Folder.open(parent) as existing,
            existing.child(os.path.relpath(path, parent), create=True) as folder,
        ):
            modes.restrict(folder.descriptor, denied, existing)


def _make_folder(workspace: Workspace, relative: str, files: dict[str, list[Version]]) -> None:
    """Make a deleted run's folder again, closed to those who could read none of its files."""
    if workspace.top.has_folder(relative):
        return
    denied = modes.GROUP | modes.OTHERS
    for stored in files.values():
        denied &= modes.denied_by_mode(stored[-1].mode)
    with workspace.top.child(relative, create=True) as folder:
        modes.restrict(folder.descriptor, denied, workspace.top)


@contextmanager
def _owning(session: Session, workspace: Workspace) -> Iterator[None]:
    """Hold the workspace's lock, and leave no `.runclerk/` where there was none."""
    is_new = workspace.writes and not workspace.top.has_folder(SIDECAR)
    try:
        with session.owning(workspace):
            yield
    finally:
        if is_new:
            with suppress(OwnedElsewhere), passing_sidecar(workspace.top):
                pass


def _open(workspace: Workspace, relative: str) -> AbstractContextManager[RunContext]:
    if is_own_files(workspace.layout, relative):
        return nullcontext(own_files(workspace, _BY_HAND))
    return open_run(workspace, relative, _BY_HAND, may_be_absent=True)


def _choose(
    session: Session, located: Located, name: str | None, number: int | None
) -> list[Version]:
    """Return the versions to put back: the one asked for, or a finding's, or the one before."""
    files = file_versions.by_file(session, located, name)
    store = session.environment.history
    if name is None:
        best = deleted_runs.best_versions(store, located) if files else []
        return [version for version in best if _has_gone(located, version.file)]
    ((file, stored),) = files.items()
    if number is not None:
        return [file_versions.numbered(stored, number)]
    with store.reading() as database:
        last = versions.last_versions(database, located.run.id or 0, [file]).get(file)
    named = [each for each in stored if last and each.number == last.overwrote]
    if named:
        return named
    before = file_versions.version_before(stored, located.on_disk(file))
    if before:
        return [before]
    raise RunclerkError(f"{file} has no version before the one that is there")


@contextmanager
def _writable(workspace: Workspace, run: RunContext) -> Iterator[JournaledFolder]:
    """Yield the run's folder, open for writing.

    A file is staged on its own file system, so an observed workspace gets a `.runclerk/` for the
    moment.
    """
    if workspace.writes:
        yield run.open_folder
        return
    with passing_sidecar(workspace.top) as sidecar:
        yield JournaledFolder(
            sidecar, run.folder, run.relative, run.open_folder.key, lease=run.open_folder.lease
        )


def _keep_safe(workspace: Workspace, run: RunContext, file: str, data: bytes) -> None:
    """Store the content that is about to be replaced. Raise unless it is in the history on disk."""
    store = workspace.history.store
    path = run.folder.path_of(file)
    sha = fingerprint(data)
    fits = len(data) <= run.settings.history_max
    if fits and workspace.history.keep_file(run, file) != sha:
        raise Busy(f"{path} is being written by someone else; try again in a moment")
    compaction.checkpoint(store)
    with store.reading() as database:
        if texts.read(database, bytes.fromhex(sha)) is None:
            raise RunclerkError(
                f"the history cannot hold what is in {path} now; move it aside, "
                "or raise history_max"
            )


def _put_back(
    workspace: Workspace,
    run: RunContext,
    open_folder: JournaledFolder,
    version: Version,
    data: bytes,
    *,
    may_replace: bool,
) -> bool:
    file = version.file
    seen = run.folder.read(file, NARRATIVE_LIMIT)
    path = run.folder.path_of(file)
    if seen and (seen.data == data or not may_replace):
        return False
    if seen:
        if rewrite.is_unfinished(run.open_folder, file):
            raise Busy(f"{path} is in the middle of a rewrite; run `runclerk sync`, then try again")
        open_folder.require_visible_writers()
        if open_for_writing(run.folder, [file], lease=open_folder.lease):
            raise Busy(
                f"another process has {path} open for writing; try again once it has closed it"
            )
        _keep_safe(workspace, run, file, seen.data)

    def write() -> None:
        if seen:
            replace.replace(open_folder, file, seen, data)
        else:
            replace.create(open_folder, file, data, mode=version.mode)

    run.perform(
        "restore",
        f"restored version {version.number} of {file}",
        "a person asked",
        write,
        file,
        gate="none",
        even_if_observed=True,
    )
    with run.guard("keep a version of it", file):  # The file is back, whatever becomes of this.
        workspace.history.keep_file(run, file, restored=version.sha)
    return True

"""Finds runs in the history, including those that have gone, even with their whole workspace."""

import os
import shlex
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any, NamedTuple

from runclerk.commands.find_run import AmbiguousRunError, NoSuchRunError, ending_in, find_run
from runclerk.commands.session import Session
from runclerk.engine import copies
from runclerk.engine.config.config_file import absolute
from runclerk.engine.contexts import read_run
from runclerk.engine.run_listing import list_runs
from runclerk.engine.workspace import Workspace
from runclerk.history.store import texts, versions
from runclerk.history.store.versions import StoredRun, StoredWorkspace, Version
from runclerk.layouts import registry
from runclerk.layouts.base import Layout
from runclerk.model import manifest_format, markdown
from runclerk.model.mode import QUICK_LOOK
from runclerk.model.state import words
from runclerk.schemas.errors import RunclerkError
from runclerk.storage.folder import is_within
from runclerk.storage.listing import SIDECAR
from runclerk.storage.system.spelling import real_path

_OWN_ENTRIES = {manifest_format.NAME, manifest_format.OTHER_NAME, SIDECAR}


class Located(NamedTuple):
    """A run and its workspace, as the history records them."""

    run: StoredRun
    """Its `id` is None if it has no history."""
    workspace: StoredWorkspace

    @property
    def path(self) -> str:
        return os.path.normpath(f"{self.workspace.path}/{self.run.relative}")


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


def _all(session: Session) -> list[Located]:
    if not session.environment.history.exists():
        return []
    with session.environment.history.reading() as database:
        workspaces = {each.address: each for each in versions.workspaces(database)}
        return [Located(run, workspaces[run.address]) for run in versions.all_runs(database)]


def _is_empty(located: Located, run_files: tuple[str, ...]) -> bool:
    try:
        names = set(os.listdir(located.path))
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return names.isdisjoint(run_files) if run_files else names <= _OWN_ENTRIES


def _deleted(session: Session, candidates: list[Located]) -> list[Located]:
    """Return the candidates that have gone from the disk.

    A run that was renamed since the last pass has not gone.
    """
    layouts = registry.layouts(session.environment.config.custom)
    by_workspace: dict[StoredWorkspace, list[Located]] = {}
    for located in candidates:
        by_workspace.setdefault(located.workspace, []).append(located)
    found: list[Located] = []
    for stored, members in by_workspace.items():
        run_files = layouts[stored.layout]().spec.run_files if stored.layout in layouts else ()
        empty = [located for located in members if _is_empty(located, run_files)]
        if empty:
            with suppress(OSError), opened(session, stored) as workspace:
                place_of = workspace.history.finder.place_of
                empty = [
                    located
                    for located in empty
                    if place_of(located.run) in (None, located.run.relative)
                ]
        found += empty
    return found


def _named(session: Session, name: str) -> list[Located]:
    """Return the stored runs with this path, or else those whose path or key ends in `name`."""
    every = _all(session)
    path = real_path(absolute(name))
    layouts = {
        name: make() for name, make in registry.layouts(session.environment.config.custom).items()
    }

    def paths_of(each: Located) -> tuple[str, str]:
        layout = layouts.get(each.workspace.layout)
        key = layout.key(each.run.relative) if layout else each.run.relative
        return each.path, f"{each.workspace.path}/{key}"

    return [each for each in every if each.path == path] or ending_in(name, every, paths_of)


def deleted_namesakes(session: Session, name: str) -> list[Located]:
    """Return the deleted runs that `name` could mean."""
    return _deleted(session, _named(session, name))


def _nearest(candidates: list[Located]) -> list[Located]:
    """Return the candidates whose path has most in common with the current folder's.

    More than one is a tie.
    """
    here = copies.current_folder()
    shared = [len(os.path.commonpath([here, each.path])) for each in candidates]
    return [each for each, length in zip(candidates, shared, strict=True) if length == max(shared)]


def find_run_or_offer_restore(session: Session, name: str) -> tuple[Workspace, str]:
    """Call `find_run`. If the run was deleted, the error says how to get it back."""
    try:
        return find_run(session, name)
    except NoSuchRunError as error:
        gone: list[Located] = []
        # A store that cannot be read is not what the user asked about.
        with suppress(RunclerkError):
            gone = [each for each in deleted_namesakes(session, name) if versions_of(session, each)]
        if not gone:
            raise
        command = shlex.join(["runclerk", "restore", _nearest(gone)[0].path])
        raise RunclerkError(f'the run "{name}" was deleted; `{command}` brings it back') from error


def locate(session: Session, name: str) -> Located:
    """Return the run that `name` means, whether or not it is still there.

    A deleted run at this very path comes first, then a run that is there, then any other with a
    history.
    """
    named = _named(session, name)
    deleted = _deleted(session, named)
    if deleted and deleted[0].path == real_path(absolute(name)):
        return deleted[0]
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
        if not workspace.history.store.exists():
            return Located(workspace.history.finder.describe(run), workspace.history.entry)
        with workspace.history.store.reading() as database:
            return Located(
                workspace.history.finder.identify(database, run)[0], workspace.history.entry
            )


def run_with_versions_of(session: Session, path: str) -> Located | None:
    """Return the innermost run that has versions of the file at this path."""
    around = [each for each in _all(session) if is_within(os.path.dirname(path), each.path)]
    if os.path.isdir(path):
        return None
    for each in sorted(around, key=lambda each: len(each.path), reverse=True):
        file = os.path.relpath(path, each.path)
        if file in {version.file for version in versions_of(session, each)}:
            if each.workspace.address != each.workspace.path:
                # A run of a few files may share its folder with another, so its path would not
                # name it.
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


def deleted_runs(session: Session, root: str | None = None) -> list[dict[str, Any]]:
    """Return a row for each deleted run that has versions.

    `root` need not exist any more. A project's root includes its worktrees, wherever they were.
    """
    top = real_path(absolute(root)) if root else "/"
    wanted = [
        each
        for each in _all(session)
        if is_within(each.path, top) or is_within(each.workspace.project, top)
    ]
    layouts = registry.layouts(session.environment.config.custom)
    rows = []
    for located in _deleted(session, wanted):
        last = {version.file: version for version in versions_of(session, located)}.values()
        if last:
            layout = layouts.get(located.workspace.layout, layouts["plain"])()
            row = {
                "id": located.run.name,
                "path": located.path,
                "workspace": located.workspace.path,
                "project": located.workspace.project,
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

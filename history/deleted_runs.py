"""Finds the stored runs that have gone from the disk, and those of them whose text is lost."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from runclerk.git import index_file, repositories
from runclerk.history.run_finder import RunFinder
from runclerk.history.store import texts, versions
from runclerk.history.store.database import Database
from runclerk.history.store.versions import StoredRun, StoredWorkspace, Version
from runclerk.model import manifest_format
from runclerk.schemas.errors import RunclerkError
from runclerk.storage.folder import NARRATIVE_LIMIT, Folder, is_within, joined
from runclerk.storage.listing import SIDECAR

_OWN_ENTRIES = {manifest_format.NAME, manifest_format.OTHER_NAME, SIDECAR}
_ONE_DELETION = 60
"""Files that went within so many seconds of a run's last one went with the run."""


class Located(NamedTuple):
    """A run and its workspace, as the history records them."""

    run: StoredRun
    """Its `id` is None if it has no history."""
    workspace: StoredWorkspace

    @property
    def path(self) -> str:
        return os.path.normpath(f"{self.workspace.path}/{self.run.relative}")

    def lies_in(self, top: str) -> bool:
        """Return whether it lies below a folder. A project's worktrees do, wherever they are."""
        return is_within(self.path, top) or is_within(self.workspace.project, top)


def _is_empty(located: Located, run_files: tuple[str, ...]) -> bool:
    try:
        names = set(os.listdir(located.path))
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return names.isdisjoint(run_files) if run_files else names <= _OWN_ENTRIES


def gone(
    candidates: Iterable[Located],
    run_files: Mapping[str, tuple[str, ...]],
    away: Iterable[str],
    finder_of: Callable[[StoredWorkspace], RunFinder | None],
) -> list[Located]:
    """Return the candidates that have gone from the disk. `run_files` is by layout name.

    A run under a root that is away has not gone, nor has one that was renamed since the last pass.
    """
    by_workspace: dict[StoredWorkspace, list[Located]] = {}
    for located in candidates:
        by_workspace.setdefault(located.workspace, []).append(located)
    found: list[Located] = []
    for stored, members in by_workspace.items():
        if any(is_within(stored.path, root) for root in away):
            continue
        empty = [each for each in members if _is_empty(each, run_files.get(stored.layout, ()))]
        finder = finder_of(stored) if empty else None
        places = finder.places_of([each.run for each in empty]) if finder else {}
        found += (each for each in empty if places.get(each.run) in (None, each.run.relative))
    return found


def last_versions(store: Database, located: Located) -> list[Version]:
    """Return the newest version that the history has of each of a run's files."""
    with store.reading() as database:
        stored = versions.all_versions(database, located.run.id or 0)
    return list({version.file: version for version in stored}.values())


def lost(store: Database, deleted: Iterable[Located]) -> list[Located]:
    """Return the deleted runs with some text that is neither in git nor in another worktree."""
    with store.reading() as database:
        workspaces = {each.address: each for each in versions.workspaces(database)}
    blobs_at = cache(_blobs_at)

    def is_elsewhere(located: Located, namesakes: list[Located], version: Version) -> bool:
        with store.reading() as database:
            data = texts.read(database, version.sha)
        if data is None or any(_content(each, version.file) == data for each in namesakes):
            return True
        stored = located.workspace
        is_few_files = stored.address != stored.path
        path = f"{stored.path}/{version.file}" if is_few_files else stored.path
        held = blobs_at(stored.project, path)
        return bool(held and held & index_file.blob_names(data, next(iter(held))))

    found = []
    for located in deleted:
        with store.reading() as database:
            named = versions.runs_named(database, located.run.name)
        namesakes = [
            Located(run, workspaces[run.address])
            for run in named
            if run.address != located.run.address
            and run.address in workspaces
            and workspaces[run.address].project == located.workspace.project
        ]
        last = last_versions(store, located)
        end = max((version.ended or float("inf") for version in last), default=0)
        with_it = (each for each in last if (each.ended or end) >= end - _ONE_DELETION)
        if not all(is_elsewhere(located, namesakes, version) for version in with_it):
            found.append(located)
    return found


def _content(located: Located, file: str) -> bytes | None:
    with suppress(OSError, RunclerkError), Folder.open(located.workspace.path) as top:
        content = top.read(joined(located.run.relative, file), NARRATIVE_LIMIT)
        return content and content.data
    return None


def _blobs_at(project: str, path: str) -> set[str]:
    """Return what a project's repository holds at a path of one of its checkouts.

    That checkout may have gone, so each ending of the path is tried.
    """
    with suppress(OSError, RunclerkError):
        repository = repositories.repository_of(project) if os.path.isdir(project) else None
        if repository:
            parts = path.split("/")
            paths = [f"{project}/{'/'.join(parts[start:])}" for start in range(1, len(parts))]
            return index_file.blobs_held(repository, paths)
    return set()

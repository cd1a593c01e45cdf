"""Finds the stored runs that have gone from the disk, and those of them whose text is lost."""

import os
from collections.abc import Callable, Iterable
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


def _has_gone(located: Located) -> bool:
    """Return whether a run's folder is gone or empty; for a run of a few files, its first file."""
    if located.workspace.address != located.workspace.path:
        return not os.path.lexists(located.workspace.address)
    try:
        return set(os.listdir(located.path)) <= _OWN_ENTRIES
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)


def gone(
    candidates: Iterable[Located],
    away: Iterable[str],
    finder_of: Callable[[StoredWorkspace], RunFinder | None],
) -> list[Located]:
    """Return the candidates that have gone from the disk.

    A run under a root that is away has not gone, nor has one that was renamed since the last pass.
    """
    by_workspace: dict[StoredWorkspace, list[Located]] = {}
    for located in candidates:
        by_workspace.setdefault(located.workspace, []).append(located)
    found: list[Located] = []
    for stored, members in by_workspace.items():
        if any(is_within(stored.path, root) for root in away):
            continue
        empty = list(filter(_has_gone, members))
        finder = finder_of(stored) if empty else None
        places = finder.places_of([each.run for each in empty]) if finder else {}
        found += (each for each in empty if places.get(each.run) in (None, each.run.relative))
    return found


def best_versions(store: Database, located: Located) -> list[Version]:
    """Return each file's newest version, or the one before it was overwritten.

    Each has the time at which its file was deleted as `ended`.
    """
    with store.reading() as database:
        stored = versions.all_versions(database, located.run.id or 0)
        last = versions.last_versions(database, located.run.id or 0)
    best = {version.file: version for version in stored}
    best |= {
        each.file: each for each in stored if each.number == last.get(each.file, each).overwrote
    }
    return [each._replace(ended=last.get(file, each).ended) for file, each in sorted(best.items())]


def lost(store: Database, deleted: Iterable[Located], since: float = 0) -> list[Located]:
    """Return the deleted runs with some text that is neither in git nor in another worktree.

    Files that were deleted before `since` do not count.
    """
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
            if (run.address != located.run.address or run == located.run)
            and run.address in workspaces
            and workspaces[run.address].project == located.workspace.project
        ]
        best = best_versions(store, located)
        end = max((version.ended or 0 for version in best), default=0)
        start = max(since, end - _ONE_DELETION)
        with_it = (each for each in best if each.ended is None or each.ended >= start)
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

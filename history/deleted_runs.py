"""Finds the stored runs that have gone from the disk, and those of them whose text is lost."""

import os
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import cache

from runclerk.git import blobs, repositories
from runclerk.history.located import Located, with_workspaces
from runclerk.history.run_finder import RunFinder
from runclerk.history.store import texts, versions
from runclerk.history.store.database import Database
from runclerk.history.store.versions import StoredWorkspace, Version
from runclerk.model import manifest_format
from runclerk.schemas.errors import RunclerkError
from runclerk.storage.folder import is_within
from runclerk.storage.listing import SIDECAR
from runclerk.storage.system.spelling import exists_in_any_case

_OWN_ENTRIES = {manifest_format.NAME, manifest_format.OTHER_NAME, SIDECAR}
_ONE_DELETION = 60
"""Files that went within so many seconds of a run's last one went with the run."""


def _has_gone(located: Located) -> bool:
    """Return whether a run's folder is gone or empty; for a run of a few files, its first file."""
    if located.run.is_file:
        return not os.path.isfile(located.path)
    if located.workspace.is_few_files:
        return not exists_in_any_case(located.workspace.address)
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


def lost(store: Database, deleted: Collection[Located], since: float = 0) -> list[Located]:
    """Return the deleted runs with some text that is neither in git nor in another worktree.

    Files that were deleted before `since` do not count.
    """
    if not deleted:
        return []
    blobs_at = cache(_blobs_at)
    copies: dict[tuple[str, str], list[Located]] = {}
    with store.reading() as database:
        for each in with_workspaces(database, versions.all_runs(database)):
            copies.setdefault((each.workspace.project, each.run.name), []).append(each)

    def is_elsewhere(located: Located, version: Version) -> bool:
        stored = located.workspace
        with store.reading() as database:
            data = texts.read(database, version.sha)
        if data is None:  # It is damaged, so nothing shows that it is safe.
            return False
        for each in copies.get((stored.project, located.run.name), ()):
            may_have_it = each.run == located.run or each.run.address != located.run.address
            if may_have_it and each.if_readable(version.file) == data:
                return True
        if located.run.is_file and _was_renamed(store, located, version, data):
            return True
        path = f"{stored.path}/{version.file}" if stored.is_few_files else stored.path
        held = blobs_at(stored.project, path)
        return bool(held and held & blobs.blob_names(data, next(iter(held))))

    found = []
    for located in deleted:
        best = best_versions(store, located)
        end = max((version.ended or 0 for version in best), default=0)
        start = max(since, end - _ONE_DELETION)
        with_it = (each for each in best if each.ended is None or each.ended >= start)
        if not all(is_elsewhere(located, version) for version in with_it):
            found.append(located)
    return found


def is_renamed(store: Database, located: Located) -> bool:
    """Return whether a single file that has gone is there under another name."""
    last = best_versions(store, located)[0]
    with store.reading() as database:
        data = texts.read(database, last.sha)
    return data is not None and _was_renamed(store, located, last, data)


def _was_renamed(store: Database, located: Located, version: Version, data: bytes) -> bool:
    """Return whether another single file of its project has this text now."""
    with store.reading() as database:
        others = with_workspaces(database, versions.runs_with(database, version.sha))
    project = located.workspace.project
    files = (each for each in others if each.run.is_file and each.workspace.project == project)
    return any(each.if_readable(each.run.name) == data for each in files)


def _blobs_at(project: str, path: str) -> set[str]:
    """Return what a project's repository holds at a path of one of its checkouts.

    That checkout may have gone, so each ending of the path is tried.
    """
    with suppress(OSError, RunclerkError):
        repository = repositories.repository_of(project) if os.path.isdir(project) else None
        if repository:
            parts = path.split("/")
            paths = [f"{project}/{'/'.join(parts[start:])}" for start in range(1, len(parts))]
            return blobs.blobs_held(repository, paths)
    return set()

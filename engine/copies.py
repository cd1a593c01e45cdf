"""Finds which copies of a run are equal, and which run is nearest to the current folder.

Each worktree has a copy of every committed run.
"""

import hashlib
import marshal
import os
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress

from runclerk.engine.record import Record
from runclerk.engine.workspace import Workspace
from runclerk.model.generated import MANIFESTS
from runclerk.schemas.errors import Busy, Problem
from runclerk.storage.folder import SIZE, Stamp, is_within
from runclerk.storage.system.spelling import real_path

Place = tuple[Workspace, str]
"""A run: its workspace, and its path there."""


def same_runs(places: Iterable[Place], here: str | None = None) -> list[list[Place]]:
    """Group the runs into equal copies. Each group begins with the nearest copy or the main one."""
    by_name: dict[Hashable, list[Place]] = {}
    for workspace, relative in places:
        name = workspace.shared_name, workspace.layout.key(relative)
        by_name.setdefault(name, []).append((workspace, relative))
    here = here or current_folder()
    groups: list[list[Place]] = []
    for copies in by_name.values():
        if len(copies) == 1 or len({workspace.origin for workspace, _ in copies}) < len(copies):
            # Two folders with one id in one checkout are not copies.
            groups += ([copy] for copy in copies)
        else:
            copies.sort(
                key=lambda copy: (-_depth_around(copy, here), copy[0].origin.worktree or "")
            )
            groups += _by_content(copies)
    return groups


def _by_content(copies: list[Place]) -> Iterable[list[Place]]:
    """Group the copies of one run. Only those of equal size have to be read."""
    sizes = {copy: _size_of(*copy) for copy in copies}
    copies_of_size = Counter(sizes.values())
    groups: dict[Hashable, list[Place]] = {}
    for copy in copies:
        digest = content_digest(*copy) if copies_of_size[sizes[copy]] > 1 else None
        groups.setdefault(digest or copy, []).append(copy)
    return groups.values()


def nearest(matches: Sequence[Place]) -> list[Place]:
    """Return those of the matching runs that are nearest to the current folder.

    More than one is a tie.
    """
    here = current_folder()

    def closeness(place: Place) -> tuple[int, int]:
        path = place[0].top.path_of(place[1])
        return _depth_around(place, here), len(os.path.commonpath([here, path]))

    distinct = [group[0] for group in same_runs(matches)]
    best = max(map(closeness, distinct), default=None)
    return [place for place in distinct if closeness(place) == best]


def current_folder() -> str:
    """Return the real path of the current folder, or `/` if it has been deleted."""
    with suppress(OSError):  # It may have been deleted.
        return real_path(os.getcwd())
    return "/"


def _depth_around(place: Place, here: str) -> int:
    """Return the path length of the run's checkout if that holds `here`, or else 0.

    A worktree may lie inside its main checkout, so the deeper of two that hold the current folder
    is nearer.
    """
    origin = place[0].origin
    return max(
        (len(top) for top in (origin.checkout, origin.worktree) if top and is_within(here, top)),
        default=0,
    )


def _files_of(workspace: Workspace, relative: str) -> list[tuple[str, Stamp]]:
    """List the run's files apart from the manifest, which only some of the copies may have."""
    with suppress(OSError), workspace.run_folder(relative) as folder:
        files = workspace.scan_run(folder, relative).files
        return sorted((name, stamp) for name, stamp in files.items() if name not in MANIFESTS)
    return []


def _size_of(workspace: Workspace, relative: str) -> int:
    record = workspace.table.records.get(relative)
    if record and record.summary:
        return record.summary.size
    return sum(stamp[SIZE] for _, stamp in _files_of(workspace, relative))


def content_digest(workspace: Workspace, relative: str) -> bytes | None:
    """Return a digest of the run's file names and contents; None if they cannot be read.

    Two copies are the same run exactly when these are equal. The cache has the answer for as long
    as the run's signature, or failing that each file's stamp, stays the same.
    """
    cache = workspace.environment.cache
    key = workspace.path, "copy digests", f"{workspace.layout.name}/{relative}"
    signature = workspace.table.records.get(relative, Record()).signature
    known_signature, known_stamps, digest = cache.get(*key) or (None, None, None)
    if signature == known_signature and signature:
        return digest
    files = _files_of(workspace, relative)
    stamps = hashlib.sha256(marshal.dumps(files, 2)).digest()
    if stamps != known_stamps:
        digest = _read_digest(workspace, relative, files)
    if digest:
        cache.put(*key, marshal.dumps((signature, stamps, digest)))
    return digest


def _read_digest(
    workspace: Workspace, relative: str, files: list[tuple[str, Stamp]]
) -> bytes | None:
    digest = hashlib.sha256()
    with suppress(OSError, Problem, Busy), workspace.run_folder(relative) as folder:
        for name, stamp in files:
            digest.update(ascii((name, stamp[SIZE])).encode())
            for chunk in folder.chunks(name):
                digest.update(chunk)
        return digest.digest()
    return None

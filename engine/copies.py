"""Each worktree has a copy of every committed run. Tells which copies are the same, and which run is the nearest."""

import hashlib
import marshal
import os
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress

from runclerk.engine.workspace import Workspace
from runclerk.model import manifest_format
from runclerk.schemas.errors import Busy, Problem
from runclerk.storage.folder import Stamp, is_within
from runclerk.storage.listing import scan
from runclerk.storage.system.spelling import real_path

Place = tuple[Workspace, str]
"""A run: its workspace, and its path there."""


def same_runs(places: Iterable[Place]) -> list[list[Place]]:
    """The runs in groups of equal copies. Each begins with the copy around the current folder, or the main one."""
    here, by_name = current_folder(), dict[Hashable, list[Place]]()
    for workspace, relative in places:
        origin = workspace.origin
        within = (workspace.link or workspace.top.path).removeprefix(origin.checkout)
        name = origin.project, within, workspace.layout.name, workspace.layout.key(relative)
        by_name.setdefault(name, []).append((workspace, relative))
    groups: list[list[Place]] = []
    for copies in by_name.values():
        if len(copies) == 1 or len({workspace.origin for workspace, _ in copies}) < len(copies):
            groups += ([copy] for copy in copies)  # Two folders with one id in one checkout are no copies.
            continue
        copies.sort(key=lambda copy: (-_depth_around(copy, here), copy[0].origin.worktree or ""))
        files = {copy: _files_of(*copy) for copy in copies}
        sizes = {copy: tuple((name, stamp[0]) for name, stamp in files[copy]) for copy in copies}
        alike, by_content = Counter(sizes.values()), dict[Hashable, list[Place]]()
        for copy in copies:  # Only copies with equal names and sizes have to be read.
            digest = _digest(*copy, files[copy]) if alike[sizes[copy]] > 1 else None
            by_content.setdefault(digest or copy, []).append(copy)
        groups += by_content.values()
    return groups


def nearest(matches: Sequence[Place]) -> list[Place]:
    """Of the runs that a name may mean, those nearest to the current folder. More than one is a tie."""
    here = current_folder()

    def closeness(place: Place) -> tuple[int, int]:
        path = place[0].top.path_of(place[1])
        return _depth_around(place, here), len(os.path.commonpath([here, path]))

    distinct = [group[0] for group in same_runs(matches)]
    best = max(map(closeness, distinct), default=None)
    return [place for place in distinct if closeness(place) == best]


def current_folder() -> str:
    with suppress(OSError):  # It may have been deleted.
        return real_path(os.getcwd())
    return "/"


def _depth_around(place: Place, here: str) -> int:
    """A worktree may lie inside its main checkout, so the deeper of two that hold the current folder is nearer."""
    origin = place[0].origin
    return max((len(top) for top in (origin.checkout, origin.worktree) if top and is_within(here, top)), default=0)


def _files_of(workspace: Workspace, relative: str) -> list[tuple[str, Stamp]]:
    """Apart from the manifest, which only some of the copies may have."""
    with suppress(OSError), workspace.top.child(relative) as folder:
        files = scan(folder, workspace.ignore).files
        return sorted(
            item for item in files.items() if item[0] not in (manifest_format.NAME, manifest_format.OTHER_NAME)
        )
    return []


def _digest(workspace: Workspace, relative: str, files: list[tuple[str, Stamp]]) -> bytes | None:
    """Of the files' names and contents; None if they cannot be read."""
    cache, key = workspace.environment.cache, (workspace.path, "copies", f"{workspace.layout.name}/{relative}")
    version = hashlib.sha256(marshal.dumps(files, 2)).digest()
    if (cached := cache.get(*key)) and cached[0] == version:
        return bytes(cached[1])
    digest = hashlib.sha256()
    with suppress(OSError, Problem, Busy), workspace.top.child(relative) as folder:
        for name, stamp in files:
            digest.update(ascii((name, stamp[0])).encode())
            for chunk in folder.chunks(name):
                digest.update(chunk)
        cache.put(*key, marshal.dumps((version, digest.digest())))
        return digest.digest()
    return None

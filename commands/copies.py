"""Each worktree has a copy of every committed run. Tells which copies are the same, and which run is the nearest."""

import hashlib
import marshal
import os
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress

from runclerk.engine.workspace import Workspace
from runclerk.handlers import manifest
from runclerk.schemas.errors import Busy, Problem
from runclerk.storage.folder import is_within, stamp_of
from runclerk.storage.listing import scan
from runclerk.storage.spelling import real_path

Place = tuple[Workspace, str]
"""A run: its workspace, and its path there."""


def same_runs(places: Iterable[Place]) -> list[list[Place]]:
    """The runs in groups of equal copies. Each begins with the copy around the current folder, or the main one."""
    here, by_name = _current_folder(), dict[Hashable, list[Place]]()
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
        by_content: dict[Hashable, list[Place]] = {}
        for copy in sorted(copies, key=lambda copy: (-_depth_around(copy, here), copy[0].origin.worktree or "")):
            by_content.setdefault(_fingerprint(*copy), []).append(copy)
        groups += by_content.values()
    return groups


def nearest(matches: Sequence[Place]) -> list[Place]:
    """Of the runs that a name may mean, those nearest to the current folder. More than one is a tie."""
    here = _current_folder()

    def closeness(place: Place) -> tuple[int, int]:
        path = place[0].top.path_of(place[1])
        return _depth_around(place, here), len(os.path.commonpath([here, path]))

    distinct = [group[0] for group in same_runs(matches)]
    best = max(map(closeness, distinct), default=None)
    return [place for place in distinct if closeness(place) == best]


def _current_folder() -> str:
    with suppress(OSError):  # It may have been deleted.
        return real_path(os.getcwd())
    return "/"


def _depth_around(place: Place, here: str) -> int:
    """A worktree may lie inside its main checkout, so the deeper of two that hold the current folder is nearer."""
    origin = place[0].origin
    return max((len(top) for top in (origin.checkout, origin.worktree) if top and is_within(here, top)), default=0)


def _fingerprint(workspace: Workspace, relative: str) -> Hashable:
    """Of a run's names and contents, apart from its manifest. A run that cannot be read is like no other."""
    cache, path = workspace.environment.cache, workspace.top.path_of(relative)
    with suppress(OSError, Problem, Busy), workspace.top.child(relative) as folder:
        if own := workspace.layout.spec.run_files if relative == "." else ():
            stamps = {name: stamp_of(status) for name in own if (status := folder.stat(name))}
        else:
            stamps = scan(folder, workspace.ignore).files
        files = sorted(item for item in stamps.items() if item[0] not in (manifest.NAME, manifest.OTHER_NAME))
        version = hashlib.sha256(marshal.dumps(files, 2)).digest()
        key = workspace.top.path, "copies", f"{workspace.layout.name}/{relative}"
        if (cached := cache.get(*key)) and cached[0] == version:
            return bytes(cached[1])
        digest = hashlib.sha256()
        for name, stamp in files:
            digest.update(ascii((name, stamp[0])).encode())
            for chunk in folder.chunks(name):
                digest.update(chunk)
        cache.put(*key, marshal.dumps((version, digest.digest())))
        return digest.digest()
    return path

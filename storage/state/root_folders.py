"""Records which folder each root is, to tell a root that is away from one that was emptied.

A root is away while it is missing, or while its path shows only the mount point beneath it.
"""

import os
import time
from collections.abc import Iterable
from contextlib import suppress

from runclerk.storage.state.app_paths import AppPaths
from runclerk.storage.system import locks

_NAME = "root-folders"

_Noted = dict[str, list[float]]
"""By real path, the folder's inode, and when it was first seen there."""


def _noted(places: AppPaths) -> _Noted:
    return dict(places.read_state(_NAME).get("paths", {}))


def _is_away(path: str, noted: _Noted) -> bool:
    """Return whether the folder is missing, or is an empty one that lay under the noted one."""
    try:
        status = os.stat(path)
        inode, seen_at = noted.get(path, (status.st_ino, 0))
        return inode != status.st_ino and status.st_ctime < seen_at and not os.listdir(path)
    except OSError as error:
        return not isinstance(error, PermissionError)


def is_unmounted(places: AppPaths, path: str) -> bool:
    """Return whether a root's path leads to a bare mount point."""
    return os.path.isdir(path) and _is_away(path, _noted(places))


def away(places: AppPaths, configured: Iterable[str]) -> list[str]:
    """Return the roots that are away, among the noted and the configured ones."""
    noted = _noted(places)
    return sorted(path for path in {*noted, *configured} if _is_away(path, noted))


def first_seen(places: AppPaths) -> dict[str, float]:
    """Return since when each root has been known, by real path."""
    return {path: seen_at for path, (_, seen_at) in _noted(places).items()}


def note(places: AppPaths, path: str) -> None:
    """Record the folder that a root is now, unless the root is away."""
    noted = _noted(places)
    with suppress(OSError):
        inode = os.stat(path).st_ino
        if (path in noted and noted[path][0] == inode) or _is_away(path, noted):
            return
        with locks.exclusive(places.in_state(".")):
            places.write_state(_NAME, {"paths": {**_noted(places), path: [inode, time.time()]}})


def forget(places: AppPaths, path: str) -> None:
    """Record that a folder is no longer a root."""
    if path in _noted(places):
        with suppress(OSError), locks.exclusive(places.in_state(".")):
            rest = {other: folder for other, folder in _noted(places).items() if other != path}
            places.write_state(_NAME, {"paths": rest})

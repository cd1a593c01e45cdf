"""Distinguishes a file from one that took its place.

The inode number alone cannot: ext4 and XFS reuse it at once.
"""

import os
import struct
from collections.abc import Callable
from functools import cache

from runclerk.schemas.errors import RunclerkError
from runclerk.storage.folder import Folder

_AT_EMPTY_PATH = 0x1000
_STATX_BTIME = 0x800
_STATX_SIZE = 256
_BTIME_OFFSET = 80

Identity = list[int]
"""The inode number and the time of birth.

A list, so that it compares equal after a trip through JSON.
"""


@cache
def _birth_reader() -> Callable[[int], int]:
    import ctypes

    statx = getattr(ctypes.CDLL(None), "statx", None)

    def birth(descriptor: int) -> int:
        """Return the time of birth in nanoseconds, or 0 where it is not known.

        It is not known on macOS, whose file system does not reuse inode numbers.
        """
        result = ctypes.create_string_buffer(_STATX_SIZE)
        if statx is None or statx(descriptor, b"", _AT_EMPTY_PATH, _STATX_BTIME, result):
            return 0
        seconds, nanoseconds = struct.unpack_from("qI", result, _BTIME_OFFSET)
        has_birth = struct.unpack_from("I", result)[0] & _STATX_BTIME
        return int(seconds * 10**9 + nanoseconds) if has_birth else 0

    return birth


def identity_of(descriptor: int) -> Identity:
    return [os.fstat(descriptor).st_ino, _birth_reader()(descriptor)]


def birth_of(descriptor: int) -> float:
    """Return when an open file or folder was made, or 0 where that is not known."""
    return getattr(os.fstat(descriptor), "st_birthtime", 0) or _birth_reader()(descriptor) / 1e9


def born_at(folder: Folder, path: str) -> float:
    """Return when a file was made, or 0 where that is not known."""
    try:
        with folder.open_file(path) as descriptor:
            return birth_of(descriptor)
    except (OSError, RunclerkError):
        return 0

"""Getting a write past a power cut, and knowing a file that did not get past one."""

import errno
import fcntl
import os
import re
import stat
import sys
from contextlib import suppress

_BLANK = re.compile(rb"\0*+")


def flush(descriptor: int) -> None:
    """Put a file's content, or a folder's entries, on the disk."""
    full = getattr(fcntl, "F_FULLFSYNC", None)
    if full:  # On macOS, fsync leaves the data in the drive's cache.
        with suppress(OSError):  # Network shares do not know it.
            fcntl.fcntl(descriptor, full)
            return
    try:
        os.fsync(descriptor)
    except OSError as error:  # Some shares cannot sync a folder.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP) or not stat.S_ISDIR(
            os.fstat(descriptor).st_mode
        ):
            raise


def begin_flush(descriptor: int) -> None:
    """Have the disk start on a file that will not be read soon, so that a later `flush` waits less."""
    if sys.platform == "linux":
        with suppress(OSError):
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


def is_blank(data: bytes) -> bool:
    """Empty or all NULs, which is how a file comes back whose name reached the disk before its content."""
    return _BLANK.fullmatch(data) is not None

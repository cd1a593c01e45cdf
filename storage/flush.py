"""Makes a write survive a power cut, and recognises a file that did not survive one."""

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
    """Start writing a file to the disk, so that a later `flush` waits less.

    Use it only for a file that will not be read soon.
    """
    if sys.platform == "linux":
        with suppress(OSError):
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


def is_blank(data: bytes) -> bool:
    """Return whether `data` is empty or all NULs.

    A file comes back that way if its name reached the disk before its content.
    """
    return _BLANK.fullmatch(data) is not None

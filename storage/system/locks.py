"""Kernel locks that say who owns something. They end with their process, so none is ever stale."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager


def take(descriptor: int, timeout: float = 0) -> bool:
    """Try for up to `timeout` seconds to take an exclusive lock, and return whether that worked."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.02)
        else:
            return True


@contextmanager
def exclusive(folder: str) -> Iterator[None]:
    """Wait for sole use of one of runclerk's own folders, to read, change and replace a file in it.

    The lock is on the folder because a lock on the file would go with the replaced version.
    """
    os.makedirs(folder, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def sign(descriptor: int) -> None:
    """Write this daemon's pid in the lock file.

    One-off commands do not sign, so that they change nothing.
    """
    os.pwrite(descriptor, b"%-10d\n" % os.getpid(), 0)


def signer(descriptor: int) -> int | None:
    """Return the pid of the daemon that signed the lock, if it is another, living process."""
    try:
        pid = int(os.pread(descriptor, 10, 0))
        if pid <= 0 or pid == os.getpid():
            return None
        os.kill(pid, 0)
    except PermissionError:
        pass
    except (ValueError, OverflowError, ProcessLookupError):
        return None
    return pid

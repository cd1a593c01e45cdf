"""Kernel locks that say who owns something. They end with their process, so none is ever stale."""

import fcntl
import os
import time


def take(descriptor: int, timeout: float = 0) -> bool:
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


def sign(descriptor: int) -> None:
    """Leave this daemon's pid in the lock file. One-off commands do not, so that they change nothing."""
    os.pwrite(descriptor, b"%-10d\n" % os.getpid(), 0)


def signer(descriptor: int) -> int | None:
    """The daemon that signed the lock, if it still lives."""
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

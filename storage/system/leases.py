"""Finds out whether other processes have a file open, and keeps them out of it for a moment."""

import errno
import fcntl
import signal
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from runclerk.schemas.errors import Busy
from runclerk.storage.folder import Folder, changed_at
from runclerk.storage.system import processes

_IDLE_IN_GUEST = 3600


def _take(descriptor: int, kind: int) -> bool | None:
    """Try to take a lease, and return whether that worked.

    False means that another opener is in the way, and None that there are no leases here.
    """
    if sys.platform != "linux":
        return None
    try:
        # A waiting opener is announced by SIGIO, which kills. SIGURG is ignored by default.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, kind)
    except OSError as error:
        return False if error.errno == errno.EAGAIN else None
    return True


def _release(descriptor: int) -> None:
    if sys.platform == "linux":
        with suppress(OSError):  # The kernel revokes a lease that is held too long.
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)


@contextmanager
def sole_access(descriptor: int, name: str) -> Iterator[bool]:
    """Hold a write lease, so that every other opener waits.

    Yield False where there are no leases. Raise Busy if another process keeps the file open.
    """
    for _ in range(60):  # Writers that open, append and close leave short gaps.
        taken = _take(descriptor, fcntl.F_WRLCK)
        if taken is not False:
            break
        time.sleep(0.0005)
    else:
        raise Busy(f"another process has {name} open")
    try:
        yield bool(taken)
    finally:
        if taken:
            _release(descriptor)


def has_writer(descriptor: int) -> bool | None:
    """Return whether the file, opened here for reading, is open for writing anywhere.

    Return None where there are no leases.
    """
    taken = _take(descriptor, fcntl.F_RDLCK)
    if taken:
        _release(descriptor)
    return None if taken is None else not taken


def open_for_writing(
    folder: Folder, paths: Iterable[str], *, lease: bool, fresh: bool = False, moving: bool = False
) -> set[str]:
    """Return the paths that some process has open for writing.

    `fresh` is for files whose own ctime does not show that they were set aside. `moving` overlooks
    a virtual machine's hold on a file that has been quiet for an hour: it never lets go, and a
    descriptor survives a move.
    """
    held = set()
    unknown = {}
    for path in paths:
        answer = None
        try:
            if lease:
                with folder.open_file(path) as descriptor:
                    answer = has_writer(descriptor)
        except FileNotFoundError:
            continue
        except PermissionError:
            pass
        if answer is None:
            status = folder.stat(path)
            if status:
                unknown[path] = status
        elif answer:
            held.add(path)
    writers = processes.writers(unknown.values(), fresh=fresh) if unknown else {}
    for path, status in unknown.items():
        pids = writers.get(processes.file_id(status))
        if pids:
            is_idle = moving and time.time() - changed_at(status) > _IDLE_IN_GUEST
            if not (is_idle and all(map(processes.is_virtual_machine, pids))):
                held.add(path)
    return held

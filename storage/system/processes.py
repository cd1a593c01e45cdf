"""Finds what other processes have open for writing, and their working directories.

Only the processes that this user may inspect are seen.

Files are matched by device and inode. A path would miss a writer that came by another name: a bind
mount, a hard link, or `~/code` for `~/Code` on macOS.
"""

import os
import stat
import struct
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

FileId = tuple[int, int]
"""Device and inode."""

_MANY_DESCRIPTORS = 2000
_REUSE_FOR = 10
"""A listing of many descriptors is reused for this many times as long as it took.

It is never reused for more than a second.
"""
_OPEN_UNDER_WAY = 0.5
_VIRTUAL_MACHINES = (
    b"com.apple.Virtualization",
    b"com.docker.",
    b"OrbStack",
    b"qemu-system",
    b"virtiofsd",
)


def file_id(status: os.stat_result) -> FileId:
    return status.st_dev, status.st_ino


class _Procfs:
    """Inspects processes on Linux, through /proc."""

    def pids(self) -> set[int]:
        return {int(name) for name in os.listdir("/proc") if name.isdigit()}

    def descriptors(self, pid: int) -> Iterator[tuple[int, FileId | None]]:
        """Yield each descriptor, with its file if that is open for writing."""
        folder = os.open(f"/proc/{pid}/fd", os.O_RDONLY | os.O_DIRECTORY)
        try:
            for name in os.listdir(folder):
                try:  # The link's own mode is the mode that the file was opened in.
                    writes = os.lstat(name, dir_fd=folder).st_mode & stat.S_IWUSR
                    yield int(name), file_id(os.stat(name, dir_fd=folder)) if writes else None
                except OSError:
                    # Closed since, or on a dead mount. The process's other files still count.
                    continue
        finally:
            os.close(folder)

    def path(self, pid: int, descriptor: int) -> str:
        return os.readlink(f"/proc/{pid}/fd/{descriptor}")

    def working_folder(self, pid: int) -> FileId:
        return file_id(os.stat(f"/proc/{pid}/cwd"))

    def name(self, pid: int) -> bytes:
        return os.path.basename(os.readlink(b"/proc/%d/exe" % pid))


class Libproc:
    """Inspects processes on macOS. The numbers and offsets are those of <sys/proc_info.h>."""

    _LIST_FDS = 1
    _VNODE_PATHS = 9
    _FD_VNODE_INFO = 1
    _FD_VNODE_PATH = 2
    _VNODE = 1
    _FWRITE = 2
    _VNODE_FDINFO_SIZE = 176
    _VNODE_PATHS_SIZE = 2352

    def __init__(self, library: Any) -> None:
        self._library = library

    def _ask(self, function: str, size: int, *arguments: object) -> bytes:
        import ctypes

        answer = ctypes.create_string_buffer(size)
        length = getattr(self._library, function)(*arguments, answer, size)
        if length <= 0:
            raise ProcessLookupError(f"{function} gave no answer")
        return answer[:length]  # type: ignore[return-value]

    def _about(self, pid: int, flavor: int, size: int) -> bytes:
        import ctypes

        return self._ask("proc_pidinfo", size, pid, flavor, ctypes.c_uint64(0))

    def pids(self) -> set[int]:
        return {
            pid for (pid,) in struct.iter_unpack("i", self._ask("proc_listpids", 4 * 100_000, 1, 0))
        }

    def descriptors(self, pid: int) -> Iterator[tuple[int, FileId | None]]:
        size = 4096
        while len(table := self._about(pid, self._LIST_FDS, size)) == size:
            size *= 8
        for descriptor, kind in struct.iter_unpack("iI", table):
            if kind == self._VNODE:
                with suppress(OSError):
                    info = self._ask(
                        "proc_pidfdinfo",
                        self._VNODE_FDINFO_SIZE,
                        pid,
                        descriptor,
                        self._FD_VNODE_INFO,
                    )
                    flags, device, inode = struct.unpack_from("I20xi4xQ", info)
                    yield descriptor, (device, inode) if flags & self._FWRITE else None

    def path(self, pid: int, descriptor: int) -> str:
        info = self._ask(
            "proc_pidfdinfo", self._VNODE_FDINFO_SIZE + 1024, pid, descriptor, self._FD_VNODE_PATH
        )
        return os.fsdecode(info[self._VNODE_FDINFO_SIZE :].partition(b"\0")[0])

    def working_folder(self, pid: int) -> FileId:
        device, inode = struct.unpack_from(
            "i4xQ", self._about(pid, self._VNODE_PATHS, self._VNODE_PATHS_SIZE)
        )
        return device, inode

    def name(self, pid: int) -> bytes:
        return self._ask("proc_name", 256, pid)


@cache
def _system() -> _Procfs | Libproc:
    if os.uname().sysname != "Darwin":
        return _Procfs()
    import ctypes

    return Libproc(ctypes.CDLL(None))


def _each_process(visit: Callable[[int], None]) -> None:
    seen = {os.getpid()}
    # A process may hand a descriptor to a new child, and end before its own turn.
    for _ in range(3):
        new = _system().pids() - seen
        for pid in new:
            with suppress(OSError):
                visit(pid)
        if not new:
            return
        seen |= new


class _Listing(NamedTuple):
    writers: dict[FileId, set[int]]
    began: float
    expires: float

    def covers(self, status: os.stat_result) -> bool:
        """Return whether the file was neither written nor renamed since just before this listing.

        Nobody can open a file that has been set aside, so for such a file an older listing is still
        exact. FAT, known by its coarse times, does not stamp a rename.
        """
        return (
            status.st_ctime + _OPEN_UNDER_WAY < self.began and status.st_ctime_ns % 10_000_000 != 0
        )


_latest = _Listing({}, 0, 0)


def _list_writers() -> _Listing:
    found: dict[FileId, set[int]] = {}
    began = time.time()
    start = time.monotonic()
    count = 0

    def visit(pid: int) -> None:
        nonlocal count
        for _, file in _system().descriptors(pid):
            count += 1
            if file:
                found.setdefault(file, set()).add(pid)

    _each_process(visit)
    end = time.monotonic()
    expires = end + min(1, _REUSE_FOR * (end - start)) if count > _MANY_DESCRIPTORS else 0
    return _Listing(found, began, expires)


def writers(files: Collection[os.stat_result], *, fresh: bool = False) -> dict[FileId, set[int]]:
    """Return the pids that have each file open for writing, leaving out files that have none."""
    global _latest
    listing = _latest
    if fresh or time.monotonic() >= listing.expires or not all(map(listing.covers, files)):
        listing = _latest = _list_writers()
    return {file: listing.writers[file] for file in map(file_id, files) if file in listing.writers}


def written_paths() -> set[str]:
    """Return the paths of the files that are open for writing, as the disk spells them.

    Use them only as hints: a file may have other names.
    """
    found: set[str] = set()

    def visit(pid: int) -> None:
        for descriptor, file in _system().descriptors(pid):
            if file:
                with suppress(OSError):
                    found.add(_system().path(pid, descriptor))

    _each_process(visit)
    return found


def working_folders() -> dict[FileId, int]:
    """Return each folder that is another process's working directory, with one such pid."""
    found: dict[FileId, int] = {}
    _each_process(lambda pid: found.update({_system().working_folder(pid): pid}))
    return found


def is_virtual_machine(pid: int) -> bool:
    """Return whether the process shares folders with a guest.

    Such a process keeps files open long after the guest has closed them.
    """
    try:
        return _system().name(pid).startswith(_VIRTUAL_MACHINES)
    except OSError:
        return False

"""Just enough inotify to wait for a manifest without spinning, and to see what another process
opens.
"""

import ctypes
import os
import select
import struct
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from programs import Failed, check

_CLOSE_WRITE, _OPEN, _MOVED_TO, _CREATE, _OVERFLOW, _IS_FOLDER = (
    0x8,
    0x20,
    0x80,
    0x100,
    0x4000,
    0x40000000,
)
PUT_IN_PLACE = _CLOSE_WRITE | _MOVED_TO | _CREATE
_HEADER = struct.Struct("iIII")
_libc = ctypes.CDLL(None, use_errno=True)


class Notifier:
    def __init__(self) -> None:
        self._descriptor = _libc.inotify_init1(os.O_CLOEXEC)
        check(
            self._descriptor >= 0,
            "no inotify instance is left; raise fs.inotify.max_user_instances",
        )
        self._folders: dict[int, str] = {}
        self.overflowed = False

    def close(self) -> None:
        os.close(self._descriptor)

    def watch(self, folder: str | Path, mask: int) -> None:
        number = _libc.inotify_add_watch(self._descriptor, os.fsencode(folder), mask)
        if number < 0:
            raise Failed(
                f"cannot watch {folder}: {os.strerror(ctypes.get_errno())}; see "
                "fs.inotify.max_user_watches"
            )
        self._folders[number] = str(folder)

    def read(self, timeout: float) -> list[str]:
        """The paths of the next events. Those of folders end in a slash."""
        if not select.select([self._descriptor], [], [], max(0, timeout))[0]:
            return []
        data, offset, paths = os.read(self._descriptor, 1 << 16), 0, []
        while offset < len(data):
            number, mask, _, length = _HEADER.unpack_from(data, offset)
            offset += _HEADER.size + length
            name = os.fsdecode(data[offset - length : offset].rstrip(b"\0"))
            if mask & _OVERFLOW:
                self.overflowed = True
            else:
                paths.append(
                    f"{self._folders[number]}/{name}{'/' if name and mask & _IS_FOLDER else ''}"
                )
        return paths


@contextmanager
def recording_opens(folders: Iterable[str | Path]) -> Iterator[set[str]]:
    """Gathers what any process opens in the folders. The set is complete once the block ends."""
    opened: set[str] = set()
    done = threading.Event()
    with closing(Notifier()) as notifier:
        for folder in folders:
            notifier.watch(folder, _OPEN)

        def drain() -> None:
            while not done.is_set():
                opened.update(notifier.read(0.1))

        reader = threading.Thread(target=drain)
        reader.start()
        try:
            yield opened
        finally:
            done.set()
            reader.join()
        while paths := notifier.read(0):
            opened.update(paths)
        check(not notifier.overflowed, "so much was opened that inotify lost count")

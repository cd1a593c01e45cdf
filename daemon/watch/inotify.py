"""The Linux watcher: watchdog's inotify reader, with the book-keeping of watches replaced.

Stock watchdog tracks folders by path, so renames leave some unwatched, and it recovers from an
overflow by removing every watch, which overflows again. Here a scan watches each folder through its
open descriptor just before it lists it, and an event only names the run to scan. So whatever a scan
has seen is watched, and recovery from anything is another scan.

This uses watchdog's private API, so its minor version is pinned.
"""

import ctypes
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from watchdog.observers import inotify_c
from watchdog.observers.inotify_c import InotifyConstants as Flags
from watchdog.observers.inotify_c import InotifyFD, WatchDescriptor

from runclerk.daemon.watch.protocol import Listener
from runclerk.storage.listing import Watch

_WRITING = Flags.IN_CREATE | Flags.IN_MODIFY
_ITSELF = Flags.IN_DELETE_SELF | Flags.IN_MOVE_SELF | Flags.IN_UNMOUNT
_MASK = (
    _WRITING | Flags.IN_CLOSE_WRITE | Flags.IN_ATTRIB | Flags.IN_MOVE | Flags.IN_DELETE
    | Flags.IN_DELETE_SELF | Flags.IN_MOVE_SELF | Flags.IN_ONLYDIR | Flags.IN_EXCL_UNLINK
)  # fmt: skip
_MASK_ADD = 0x20000000
_ENTRIES = (
    Flags.IN_CREATE | Flags.IN_MOVE | Flags.IN_DELETE
    | Flags.IN_DELETE_SELF | Flags.IN_MOVE_SELF | Flags.IN_ONLYDIR
    | _MASK_ADD  # The folder may be a workspace's too, whose watch must stay as wide.
)  # fmt: skip
_REPEATS_BEFORE_NAP = 20
_NAP = 0.02

Owner = tuple[Listener, str | None]


class InotifyWatcher(InotifyFD):
    """A `Watcher` with one inotify watch for each folder, read on a thread of its own."""

    def __init__(self) -> None:
        super().__init__()
        self._watches_lock = threading.Lock()
        self._listeners: set[Listener] = set()
        self._owners: dict[int, dict[Owner, str]] = {}
        """The owners of each watch, with the folder's prefix in each owner's run.

        While a folder moves between runs, both own it, and neither can end the other's watch.
        """
        self._watches: dict[Owner, tuple[int, ...]] = {}
        self.name = "watcher"
        self.start()

    def add(self, listener: Listener) -> None:
        self._listeners.add(listener)

    def remove(self, listener: Listener) -> None:
        with self._watches_lock:
            self._listeners.discard(listener)
            for owner in [owner for owner in self._watches if owner[0] is listener]:
                self._keep_only(owner, {})

    @contextmanager
    def scanning(self, listener: Listener, run: str | None) -> Iterator[Watch | None]:
        owner: Owner = listener, run
        seen: dict[int, None] = {}

        def watch(descriptor: int, prefix: str) -> None:
            with self._watches_lock:
                if self._closed or listener not in self._listeners:
                    return
                number = inotify_c.inotify_add_watch(
                    self._inotify_fd, b"/proc/self/fd/%d" % descriptor, _MASK
                )
                code = ctypes.get_errno()
                if number >= 0:
                    self._owners.setdefault(number, {})[owner] = prefix
                    seen[number] = None
                    return
            listener.on_watch_failure(OSError(code, os.strerror(code)))

        try:
            yield watch
        finally:
            with self._watches_lock:
                if seen:
                    self._keep_only(owner, seen)
                if listener not in self._listeners:
                    self._keep_only(owner, {})

    def watch_entries(self, listener: Listener, path: str) -> bool:
        with self._watches_lock:
            if self._closed:
                number = -1
            else:
                number = inotify_c.inotify_add_watch(self._inotify_fd, os.fsencode(path), _ENTRIES)
            code = ctypes.get_errno()
            if number >= 0:
                self._listeners.add(listener)
                self._owners.setdefault(number, {})[listener, path] = ""
                self._keep_only((listener, path), {number: None})
                return True
        listener.on_watch_failure(OSError(code, os.strerror(code)))
        return False

    def forget(self, listener: Listener, run: str) -> None:
        with self._watches_lock:
            self._keep_only((listener, run), {})

    def _keep_only(self, owner: Owner, wanted: dict[int, None]) -> None:
        """Give up the owner's watches that are not `wanted`, and remove those with no owner."""
        for number in self._watches.pop(owner, ()):
            owners = self._owners.get(number)
            if number in wanted or not owners:
                continue
            was_owner = owners.pop(owner, None) is not None
            if was_owner and not owners:
                del self._owners[number]
                if not self._closed:
                    inotify_c.inotify_rm_watch(self._inotify_fd, WatchDescriptor(number))
        if wanted:
            self._watches[owner] = tuple(wanted)

    def run(self) -> None:
        """Read and deliver events until the watcher is closed.

        A fault ends this thread, and the daemon then replaces the watcher.
        """
        repeats = 0
        while not self._closed:
            buffer = self._read_event_buffer(inotify_c.DEFAULT_EVENT_BUFFER_SIZE)
            events: dict[tuple[int, bytes], int] = {}
            for number, mask, _, name in self._parse_event_buffer(buffer):
                events[number, name] = events.get((number, name), 0) | mask
            mattered = [
                self._deliver(number, os.fsdecode(name), mask)
                for (number, name), mask in events.items()
            ]
            # A busy log would wake this thread for every line. Letting its events pile up costs far
            # less.
            repeats = 0 if any(mattered) else repeats + 1
            if repeats >= _REPEATS_BEFORE_NAP:
                time.sleep(_NAP)

    def _deliver(self, number: int, name: str, mask: int) -> bool:
        """Pass an event to the owners of its watch. Return whether any found it urgent."""
        if mask & Flags.IN_Q_OVERFLOW:
            for listener in list(self._listeners):
                listener.on_events_lost()
            return True
        with self._watches_lock:
            owners = list(self._owners.get(number, {}).items())
            if mask & Flags.IN_IGNORED:
                self._owners.pop(number, None)
        is_folder = bool(mask & Flags.IN_ISDIR)
        mattered = False
        for (listener, run), prefix in owners:
            if run is not None:
                partial = not mask & ~_WRITING
                # A folder's times change with each of runclerk's own writes, which must not cost a
                # whole scan.
                is_about_folder = is_folder or not name
                came_or_went = is_about_folder and bool(mask & ~(Flags.IN_ATTRIB | Flags.IN_ISDIR))
                mattered |= listener.on_run_event(
                    run, prefix, name, is_folder=came_or_went, partial=partial
                )
            elif name or mask & _ITSELF:
                mattered |= listener.on_structure_event(prefix, name, is_folder=is_folder)
        return mattered

"""The watcher for systems without inotify, and the choice between the two."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from runclerk.daemon.watch.held_files import HeldFiles
from runclerk.daemon.watch.protocol import Listener, Watcher
from runclerk.storage.folder import is_within
from runclerk.storage.listing import Watch

MOST_STREAMS = 32
"""FSEvents allows about 500 streams to a process, and each one takes a thread."""
_REFUSED = "the system gives no more streams of events"


class TreeWatcher:
    """Watches whole trees through watchdog's observer: FSEvents on macOS.

    A few workspaces get a stream each, since a folder above them may be far busier. Many share the
    streams of folders above them.
    """

    def __init__(self) -> None:
        from watchdog.observers import Observer

        self._observer = _fsevents_observer() if sys.platform == "darwin" else Observer()
        self._lock = threading.RLock()
        self._listeners: dict[str, tuple[Listener, ...]] = {}
        """By folder. Several layouts may have their workspaces in one."""
        self._streams: dict[str, Any] = {}
        """By the folder that each one watches."""
        self._observer.start()
        self._held = HeldFiles(lambda: self._listeners_within("/"))
        if sys.platform == "darwin":
            self._held.start()

    def _listeners_within(self, top: str) -> list[Listener]:
        return [
            listener
            for path, listeners in list(self._listeners.items())
            if is_within(path, top)
            for listener in listeners
        ]

    def add(self, listener: Listener) -> None:
        path = listener.path
        with self._lock:
            self._listeners[path] = tuple({*self._listeners.get(path, ()), listener})
            if any(is_within(path, top) for top in self._streams):
                return
            top = path
            error = self._open_stream(path) if len(self._streams) < MOST_STREAMS else None
            if self._streams and path not in self._streams and not isinstance(error, OSError):
                top = max((os.path.commonpath([path, other]) for other in self._streams), key=len)
                error = self._open_stream(top)
            affected = self._listeners_within(top)
        for each in affected:
            if error:
                each.on_watch_failure(error if isinstance(error, OSError) else OSError(0, _REFUSED))
            elif each is not listener:
                each.on_events_lost()

    def _open_stream(self, top: str) -> Exception | None:
        """Watch a folder in place of the streams below it. Return the error if that fails."""
        from watchdog import events

        watcher = self

        class Handler(events.FileSystemEventHandler):
            def dispatch(self, event: events.FileSystemEvent) -> None:
                if isinstance(event, events.EventsLostEvent):
                    for listener in watcher._listeners_within(top):
                        listener.on_events_lost()
                    return
                for path in filter(None, (event.src_path, event.dest_path)):
                    watcher._deliver(os.fsdecode(path), is_folder=event.is_directory)

        # Naming the events one by one leaves out runclerk's own reads, and still includes the
        # notice of lost events.
        changes = ("Created", "Deleted", "Moved", "Attrib")
        wanted = [
            getattr(events, f"{kind}{change}Event")
            for kind in ("File", "Dir")
            for change in changes
        ]
        wanted += [events.FileModifiedEvent, events.EventsLostEvent]
        for below in [path for path in self._streams if is_within(path, top)]:
            self._close_stream(below)
        try:
            self._streams[top] = self._observer.schedule(
                Handler(), top, recursive=True, event_filter=wanted
            )
        except (OSError, SystemError, RuntimeError) as error:  # FSEvents, or no more threads.
            return error
        return None

    def _close_stream(self, top: str) -> None:
        with suppress(KeyError):  # A stopped observer has none.
            self._observer.unschedule(self._streams.pop(top))

    def _deliver(self, path: str, *, is_folder: bool) -> None:
        """Pass an event to the listeners of every folder that the path lies in."""
        folder = path
        while folder:
            for listener in self._listeners.get(folder, ()):
                listener.on_path_event(path[len(folder) + 1 :] or ".", is_folder=is_folder)
            folder = folder.rpartition("/")[0]

    def remove(self, listener: Listener) -> None:
        path = listener.path
        with self._lock:
            others = tuple(each for each in self._listeners.get(path, ()) if each is not listener)
            if others:
                self._listeners[path] = others
                return
            self._listeners.pop(path, None)
            for top in [top for top in self._streams if is_within(path, top)]:
                if not any(is_within(other, top) for other in self._listeners):
                    self._close_stream(top)

    @contextmanager
    def scanning(self, listener: Listener, run: str | None) -> Iterator[Watch | None]:
        yield None

    def watch_entries(self, listener: Listener, path: str) -> bool:
        # Each watch here takes a thread, and FSEvents reports a whole tree. Polling costs less.
        return False

    def forget(self, listener: Listener, run: str) -> None:
        """Do nothing: the workspace's one watch covers whatever is there."""

    def is_alive(self) -> bool:
        return self._observer.is_alive() and all(
            emitter.is_alive() for emitter in list(self._observer.emitters)
        )

    def close(self) -> None:
        self._held.stop()
        self._observer.stop()


def _fsevents_observer() -> Any:
    """Return an FSEvents observer that reports lost events.

    Stock watchdog ignores the flags by which FSEvents says that it dropped events.
    """
    from watchdog.events import EventsLostEvent
    from watchdog.observers import api, fsevents

    must_rescan = 0x1 | 0x2 | 0x4  # MustScanSubDirs, UserDropped, KernelDropped

    class Emitter(fsevents.FSEventsEmitter):
        def queue_events(self, timeout: Any, events: Any) -> None:  # type: ignore[override]
            if any(event.flags & must_rescan for event in events):
                self.queue_event(EventsLostEvent(self.watch.path))
            super().queue_events(timeout, events)
            self._fs_view.clear()  # It would remember every inode that it has ever seen.

    return api.BaseObserver(Emitter)


def best_watcher() -> Watcher:
    """Start and return the watcher that suits this system."""
    if sys.platform == "linux":
        from runclerk.daemon.watch.inotify import InotifyWatcher

        return InotifyWatcher()
    return TreeWatcher()

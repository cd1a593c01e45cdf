"""The watcher for systems without inotify, and the choice between the two."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from runclerk.daemon.watch.held_files import HeldFiles
from runclerk.daemon.watch.protocol import Listener, Watcher
from runclerk.storage.listing import Watch


class TreeWatcher:
    """One recursive watch for each workspace, through watchdog's observer: FSEvents on macOS."""

    def __init__(self) -> None:
        from watchdog.observers import Observer

        self._observer = _fsevents_observer() if sys.platform == "darwin" else Observer()
        self._watches: dict[Listener, Any] = {}
        self._observer.start()
        self._held = HeldFiles(lambda: list(self._watches))
        if sys.platform == "darwin":
            self._held.start()

    def add(self, listener: Listener) -> None:
        from watchdog import events

        class Handler(events.FileSystemEventHandler):
            def dispatch(self, event: events.FileSystemEvent) -> None:
                if isinstance(event, events.EventsLostEvent):
                    listener.on_events_lost()
                    return
                for path in filter(None, (event.src_path, event.dest_path)):
                    relative = os.path.relpath(os.fsdecode(path), listener.path)
                    listener.on_path_event(relative, is_folder=event.is_directory)

        # Naming the events one by one leaves out runclerk's own reads, and still includes the
        # notice of lost events.
        changes = ("Created", "Deleted", "Moved", "Attrib")
        wanted = [
            getattr(events, f"{kind}{change}Event")
            for kind in ("File", "Dir")
            for change in changes
        ]
        wanted += [events.FileModifiedEvent, events.EventsLostEvent]
        try:
            self._watches[listener] = self._observer.schedule(
                Handler(), listener.path, recursive=True, event_filter=wanted
            )
        except OSError as error:
            listener.on_watch_failure(error)

    def remove(self, listener: Listener) -> None:
        with suppress(KeyError):
            self._observer.unschedule(self._watches.pop(listener))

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

    return api.BaseObserver(Emitter)


def best_watcher() -> Watcher:
    """Start and return the watcher that suits this system."""
    if sys.platform == "linux":
        from runclerk.daemon.watch.inotify import InotifyWatcher

        return InotifyWatcher()
    return TreeWatcher()

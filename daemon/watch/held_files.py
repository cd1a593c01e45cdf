"""Makes events for files that grow while they are held open.

FSEvents says nothing about such files until they are closed.
"""

import os
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from runclerk.daemon.watch.protocol import Listener
from runclerk.storage.folder import Stamp, is_within, stamp_of
from runclerk.storage.system import processes

_CHECK_EVERY = 1.0
_SEARCH_EVERY = 10.0
_REST_FACTOR = 1000
"""The pause after a search is at least this many times its CPU time."""


class HeldFiles:
    """Searches the processes for open files now and then, and checks those found every second."""

    def __init__(self, listeners: Callable[[], Iterable[Listener]]) -> None:
        self._listeners = listeners
        self._stamps: dict[tuple[Listener, str], Stamp | None] = {}
        self._stopped = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._run, name="held-files", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _run(self) -> None:
        search_at = 0.0
        while not self._stopped.wait(
            _CHECK_EVERY if self._stamps else max(_CHECK_EVERY, search_at - time.monotonic())
        ):
            if time.monotonic() >= search_at:
                began = time.thread_time()
                with suppress(OSError):
                    self.search()
                rest = max(_SEARCH_EVERY, _REST_FACTOR * (time.thread_time() - began))
                search_at = time.monotonic() + rest
            self.check()

    def search(self) -> None:
        """Find the files in watched workspaces that a process has open for writing."""
        paths = processes.written_paths()
        listeners = list(self._listeners())
        found = (
            (listener, path)
            for listener in listeners
            for path in paths
            if is_within(path, listener.path)
        )
        self._stamps = {key: self._stamps.get(key) for key in found}

    def check(self) -> None:
        """Send an event for each held file that has changed since the last check."""
        for (listener, path), before in self._stamps.items():
            with suppress(OSError):  # A rename or a deletion has an event of its own.
                stamp = stamp_of(os.lstat(path))
                if stamp != before and listener in self._listeners():
                    self._stamps[listener, path] = stamp
                    listener.on_path_event(os.path.relpath(path, listener.path), is_folder=False)

"""What the daemon needs of a file watcher, and what a watcher tells it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from runclerk.storage.listing import Watch


class Listener(Protocol):
    """A watched workspace. These are called on the watcher's thread, and only mark work as due."""

    path: str

    def on_run_event(
        self, run: str, prefix: str, name: str, *, is_folder: bool, partial: bool
    ) -> bool:
        """`partial` means that the file is still being written. False if the event is not urgent."""

    def on_structure_event(self, folder: str, name: str, *, is_folder: bool) -> bool:
        """An entry outside any run changed; with no name, the folder did. False if that is not urgent."""

    def on_path_event(self, relative: str, *, is_folder: bool) -> None: ...

    def on_events_lost(self) -> None: ...

    def on_watch_failure(self, error: OSError) -> None: ...


class Watcher(Protocol):
    def add(self, listener: Listener) -> None: ...

    def remove(self, listener: Listener) -> None: ...

    @contextmanager
    def scanning(self, listener: Listener, run: str | None) -> Iterator[Watch | None]:
        """Around a scan of a run, or with None of the structure. Afterwards just its folders are watched.

        If nothing was scanned, the watches stay as they were.
        """

    def watch_entries(self, listener: Listener, path: str) -> bool:
        """Report what comes and goes in one folder, as events of a run named `path`. False if that cannot be done."""

    def forget(self, listener: Listener, run: str) -> None:
        """Stop watching a run that has gone."""

    def is_alive(self) -> bool: ...

    def close(self) -> None: ...

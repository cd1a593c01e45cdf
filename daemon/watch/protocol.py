"""What the daemon needs of a file watcher, and what a watcher reports to it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from runclerk.storage.listing import Watch


class Listener(Protocol):
    """Receives the events of a watched workspace or root.

    The methods are called on the watcher's thread, and only mark work as due.
    """

    path: str

    def on_run_event(
        self, run: str, prefix: str, name: str, *, is_folder: bool, partial: bool
    ) -> bool:
        """Handle a change in a run, and return whether it is urgent.

        `partial` means that the file is still being written.
        """

    def on_structure_event(self, folder: str, name: str, *, is_folder: bool) -> bool:
        """Handle a change to an entry outside any run, and return whether it is urgent.

        An empty `name` means that the folder itself changed.
        """

    def on_path_event(self, relative: str, *, is_folder: bool) -> None:
        """Handle a change of which the watcher knows only the path."""

    def on_events_lost(self) -> None: ...

    def on_watch_failure(self, error: OSError) -> None: ...


class Watcher(Protocol):
    """Watches folders, and reports their changes to listeners."""

    def add(self, listener: Listener) -> None: ...

    def remove(self, listener: Listener) -> None: ...

    @contextmanager
    def scanning(self, listener: Listener, run: str | None) -> Iterator[Watch | None]:
        """Wrap a scan of a run, or of the workspace's own folders if `run` is None.

        Afterwards just the scanned folders are watched for it. If nothing was scanned, the watches
        stay as they were.
        """

    def watch_entries(self, listener: Listener, path: str) -> bool:
        """Report what comes and goes in one folder, as events of a run named `path`.

        Return False if that cannot be done.
        """

    def forget(self, listener: Listener, run: str) -> None:
        """Stop watching a run that has gone."""

    def is_alive(self) -> bool: ...

    def close(self) -> None: ...

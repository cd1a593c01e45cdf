"""A SQLite file of runclerk's own. It holds no user data, so a damaged one can be begun anew."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from runclerk.storage.system import mounts

ERRORS = (sqlite3.Error, OSError, UnicodeDecodeError)


def set_journal_mode(connection: sqlite3.Connection, path: str) -> None:
    """Use a write-ahead log on a local disk, and a rollback journal on a network or VM share.

    The log needs memory that all users of the file share, which such a mount does not give.
    """
    if mounts.hides_writers(mounts.kind_at(os.path.dirname(path))):
        connection.executescript("PRAGMA journal_mode = DELETE; PRAGMA synchronous = FULL")
    else:
        connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")


class Store:
    """A SQLite file that is opened on first use. Threads share one connection."""

    def __init__(
        self, path: str, setup: str, timeout: float = 5, *, logs_ahead: bool = False
    ) -> None:
        self._logs_ahead = logs_ahead
        self._path = path
        self._setup = setup
        self._timeout = timeout
        self._connection: sqlite3.Connection | None = None
        self._lock = threading.RLock()

    def close(self) -> None:
        """Close the connection. Later use reopens it.

        Call this before a fork, which a connection does not survive.
        """
        with self._lock:
            if self._connection:
                with suppress(sqlite3.Error):
                    self._connection.close()
                self._connection = None

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Yield the connection for one transaction, or raise one of `ERRORS`.

        A file that proves damaged is deleted first, so a second try may succeed.
        """
        with self._lock:
            try:
                if self._connection is None or not os.path.exists(self._path):
                    self.close()
                    os.makedirs(os.path.dirname(self._path), mode=0o700, exist_ok=True)
                    self._connection = sqlite3.connect(
                        self._path, self._timeout, check_same_thread=False
                    )
                    if self._logs_ahead:
                        set_journal_mode(self._connection, self._path)
                    self._connection.executescript(self._setup)
                with self._connection:
                    yield self._connection
            except ERRORS as error:
                self.close()
                if self._is_damage(getattr(error, "sqlite_errorname", "")):
                    for ending in ("", "-wal", "-shm", "-journal"):
                        with suppress(OSError):
                            os.unlink(self._path + ending)
                raise

    def _is_damage(self, error_name: str) -> bool:
        return error_name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))

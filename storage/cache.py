"""The SQLite cache of digests and run summaries. Whatever goes wrong with it costs only time."""

import marshal
import os
import sqlite3
import sys
import threading
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from runclerk.schemas import VERSION

Result = TypeVar("Result")
_FORMAT = 2
# Values are marshalled, so another release or interpreter starts afresh.
_SALT = zlib.crc32(f"{_FORMAT} {VERSION} {sys.version_info[:2]}".encode())
_SETUP = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA cache_size = -512;
CREATE TABLE IF NOT EXISTS entries (
    workspace BLOB, kind TEXT, name BLOB, checksum INTEGER, value BLOB, PRIMARY KEY (workspace, kind, name)
);
"""


class Cache:
    """Values by workspace, kind and name. Writes wait in memory for `flush`."""

    def __init__(self, folder: str) -> None:
        self._path = f"{folder}/cache.sqlite3"
        self._connection: sqlite3.Connection | None = None
        self._pending: dict[tuple[str, str, str], bytes | None] = {}
        self._lock = threading.RLock()

    @property
    def unsaved(self) -> int:
        return len(self._pending)

    def get(self, workspace: str, kind: str, name: str) -> Any:
        with self._lock:
            if (workspace, kind, name) in self._pending:
                value = self._pending[workspace, kind, name]
                return value and marshal.loads(value)
            query = "SELECT checksum, value FROM entries WHERE workspace = ? AND kind = ? AND name = ?"
            key = os.fsencode(workspace), kind, os.fsencode(name)
            row = self._use(lambda database: database.execute(query, key).fetchone())
        return row and _unpack(*row)

    def all(self, workspace: str, kind: str) -> dict[str, Any]:
        query = "SELECT name, checksum, value FROM entries WHERE workspace = ? AND kind = ?"
        with self._lock:
            self.flush()
            rows = self._use(lambda database: database.execute(query, (os.fsencode(workspace), kind)).fetchall())
        values = ((name, _unpack(checksum, value)) for name, checksum, value in rows or ())
        return {os.fsdecode(name): value for name, value in values if value is not None and isinstance(name, bytes)}

    def put(self, workspace: str, kind: str, name: str, packed: bytes | None) -> None:
        """Store a marshalled value; None deletes it."""
        with self._lock:
            self._pending[workspace, kind, name] = packed

    def forget(self, workspace: str) -> None:
        def delete(database: sqlite3.Connection) -> None:
            with database:
                database.execute("DELETE FROM entries WHERE workspace = ?", (os.fsencode(workspace),))

        with self._lock:
            self.flush()
            self._use(delete)

    def flush(self) -> None:
        def write(database: sqlite3.Connection) -> bool:
            with database:
                for (workspace, kind, name), value in self._pending.items():
                    key = os.fsencode(workspace), kind, os.fsencode(name)
                    if value is None:
                        database.execute("DELETE FROM entries WHERE workspace = ? AND kind = ? AND name = ?", key)
                    else:
                        row = *key, zlib.crc32(value, _SALT), value
                        database.execute("INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?, ?)", row)
            return True

        with self._lock:
            if self._pending:
                if not os.path.exists(self._path):
                    self.close()
                _ = self._use(write) or self._use(write)  # The second try is on a rebuilt file.
                self._pending.clear()

    def close(self) -> None:
        """Also needed before a fork, which a connection does not survive. Later use reopens it."""
        with self._lock:
            if self._connection:
                with suppress(sqlite3.Error):
                    self._connection.close()
                self._connection = None

    def _use(self, work: Callable[[sqlite3.Connection], Result]) -> Result | None:
        try:
            if self._connection is None:
                os.makedirs(os.path.dirname(self._path), mode=0o700, exist_ok=True)
                self._connection = sqlite3.connect(self._path, timeout=2, check_same_thread=False)
                self._connection.executescript(_SETUP)
            return work(self._connection)
        except (sqlite3.Error, OSError, UnicodeDecodeError) as error:
            self.close()
            if not getattr(error, "sqlite_errorname", "").startswith(("SQLITE_BUSY", "SQLITE_FULL")):
                for ending in ("", "-wal", "-shm"):
                    with suppress(OSError):
                        os.unlink(self._path + ending)
            return None


def _unpack(checksum: object, value: object) -> Any:
    """SQLite does not notice damage inside a value, and a wrong digest must never come out of here."""
    return marshal.loads(value) if isinstance(value, bytes) and zlib.crc32(value, _SALT) == checksum else None

"""The SQLite cache of digests and run summaries. Whatever goes wrong with it costs only time."""

import marshal
import os
import sys
import zlib
from contextlib import suppress
from typing import Any

from runclerk.schemas import VERSION
from runclerk.storage.state.sqlite_file import ERRORS, Store

_FORMAT = 2
# Values are marshalled, so another release or interpreter starts afresh.
_SALT = zlib.crc32(f"{_FORMAT} {VERSION} {sys.version_info[:2]}".encode())
_SETUP = """
PRAGMA cache_size = -512;
CREATE TABLE IF NOT EXISTS entries (
    workspace BLOB, kind TEXT, name BLOB, checksum INTEGER, value BLOB,\
 PRIMARY KEY (workspace, kind, name)
);
"""


class Cache(Store):
    """Values by workspace, kind and name. Writes wait in memory for `flush`."""

    def __init__(self, folder: str) -> None:
        super().__init__(f"{folder}/cache.sqlite3", _SETUP, timeout=2, logs_ahead=True)
        self._pending: dict[tuple[str, str, str], bytes | None] = {}

    @property
    def unsaved(self) -> int:
        """Return the number of writes that wait for `flush`."""
        return len(self._pending)

    def get(self, workspace: str, kind: str, name: str) -> Any:
        """Return a stored value, or None if it is absent or damaged."""
        with self._lock:
            if (workspace, kind, name) in self._pending:
                value = self._pending[workspace, kind, name]
                return value and marshal.loads(value)
            query = (
                "SELECT checksum, value FROM entries WHERE workspace = ? AND kind = ? AND name = ?"
            )
            rows = self._rows(query, os.fsencode(workspace), kind, os.fsencode(name))
        return _unpack(*rows[0]) if rows else None

    def all(self, workspace: str, kind: str) -> dict[str, Any]:
        """Return a workspace's undamaged values of one kind, by name."""
        query = "SELECT name, checksum, value FROM entries WHERE workspace = ? AND kind = ?"
        with self._lock:
            self.flush()
            rows = self._rows(query, os.fsencode(workspace), kind)
        values = ((name, _unpack(checksum, value)) for name, checksum, value in rows)
        return {
            os.fsdecode(name): value
            for name, value in values
            if value is not None and isinstance(name, bytes)
        }

    def put(self, workspace: str, kind: str, name: str, packed: bytes | None) -> None:
        """Store a marshalled value; None deletes it."""
        with self._lock:
            self._pending[workspace, kind, name] = packed

    def forget(self, workspace: str) -> None:
        """Delete all of a workspace's values."""
        with self._lock:
            self.flush()
            self._rows("DELETE FROM entries WHERE workspace = ?", os.fsencode(workspace))

    def erase_leftovers(self) -> None:
        """Leave no byte of a deleted or replaced value in the cache's files."""
        with self._lock:
            self.flush()
            self._rows("VACUUM")
            self._rows("PRAGMA wal_checkpoint(TRUNCATE)")

    def flush(self) -> None:
        """Save the pending writes, or drop them if they cannot be saved."""
        with self._lock:
            if self._pending:
                if not self._write():
                    self._write()  # The second try is on a rebuilt file.
                self._pending.clear()

    def _write(self) -> bool:
        with suppress(*ERRORS):
            with self.transaction() as database:
                for (workspace, kind, name), value in self._pending.items():
                    key = os.fsencode(workspace), kind, os.fsencode(name)
                    if value is None:
                        database.execute(
                            "DELETE FROM entries WHERE workspace = ? AND kind = ? AND name = ?", key
                        )
                    else:
                        row = *key, zlib.crc32(value, _SALT), value
                        database.execute(
                            "INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?, ?)", row
                        )
            return True
        return False

    def _rows(self, query: str, *values: object) -> list[Any]:
        with suppress(*ERRORS), self.transaction() as database:
            return database.execute(query, values).fetchall()
        return []

    def _is_damage(self, error_name: str) -> bool:
        return not error_name.startswith(("SQLITE_BUSY", "SQLITE_FULL"))


def _unpack(checksum: object, value: object) -> Any:
    """Return the unmarshalled value, or None if its checksum is wrong.

    SQLite does not notice damage inside a value, and the cache must never give a wrong digest.
    """
    if isinstance(value, bytes) and zlib.crc32(value, _SALT) == checksum:
        return marshal.loads(value)
    return None

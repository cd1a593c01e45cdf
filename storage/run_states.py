"""The last known place and stage of every run, in the state folder, so that each transition is told once.

If this file is lost, runs are simply seen for the first time again.
"""

import os
import sqlite3
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import NamedTuple

from runclerk.schemas.transition import Stage
from runclerk.storage.app_paths import AppPaths

RUN_STATES_VERSION = 1
_NAME = "runs.sqlite3"
_SETUP = f"""
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA cache_size = -256;
CREATE TABLE IF NOT EXISTS runs_v{RUN_STATES_VERSION} (
    workspace BLOB, relative BLOB, identity TEXT, stage TEXT, gone_at REAL, PRIMARY KEY (workspace, relative)
) WITHOUT ROWID;
"""
_TABLE = f"runs_v{RUN_STATES_VERSION}"


class KnownRun(NamedTuple):
    identity: str
    """Of its folder: the same after a rename, and different in a copy."""
    stage: Stage
    gone_at: float | None = None


class RunStates:
    """Rows are by workspace and relative path. Only a workspace's owner writes its rows."""

    def __init__(self, places: AppPaths) -> None:
        self._places = places
        self._connection: sqlite3.Connection | None = None
        self._lock = threading.RLock()

    def load(self, workspace: str) -> dict[str, KnownRun]:
        query = f"SELECT relative, identity, stage, gone_at FROM {_TABLE} WHERE workspace = ?"
        with suppress(sqlite3.Error, OSError), self._database() as database:
            rows = database.execute(query, (os.fsencode(workspace),))
            return {os.fsdecode(relative): KnownRun(*values) for relative, *values in rows}
        return {}

    def save(self, workspace: str, changes: Mapping[str, KnownRun | None]) -> None:
        """None forgets a run. A failure is dropped, since a full disk must not stop the jobs."""
        place = os.fsencode(workspace)
        kept = [(place, os.fsencode(relative), *run) for relative, run in changes.items() if run]
        dropped = [(place, os.fsencode(relative)) for relative, run in changes.items() if not run]
        with suppress(sqlite3.Error, OSError), self._database() as database, database:
            database.executemany(f"INSERT OR REPLACE INTO {_TABLE} VALUES (?, ?, ?, ?, ?)", kept)
            database.executemany(f"DELETE FROM {_TABLE} WHERE workspace = ? AND relative = ?", dropped)

    def close(self) -> None:
        """Also needed before a fork. Later use reopens it."""
        with self._lock:
            if self._connection:
                self._connection.close()
                self._connection = None

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        path = f"{self._places.state}/{_NAME}"
        with self._lock:
            try:
                if self._connection is None or not os.path.exists(path):
                    self.close()
                    self._connection = sqlite3.connect(self._places.in_state(_NAME), check_same_thread=False)
                    self._connection.executescript(_SETUP)
                yield self._connection
            except sqlite3.Error as error:
                self.close()
                if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
                    os.unlink(path)
                raise

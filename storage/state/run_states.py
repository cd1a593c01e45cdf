"""Stores the last known place and stage of every run, so that each transition is reported once.

The file is in the state folder. If it is lost, runs are simply seen for the first time again.
"""

import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import NamedTuple

from runclerk.schemas.transition import Stage
from runclerk.storage.state.app_paths import AppPaths
from runclerk.storage.state.sqlite_file import ERRORS, Store

RUN_STATES_VERSION = 1
_NAME = "runs.sqlite3"
_SETUP = f"""
PRAGMA cache_size = -256;
CREATE TABLE IF NOT EXISTS runs_v{RUN_STATES_VERSION} (
    workspace BLOB, relative BLOB, identity TEXT, stage TEXT, gone_at REAL,\
 PRIMARY KEY (workspace, relative)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS gone_runs ON runs_v{RUN_STATES_VERSION} (workspace, identity)
    WHERE gone_at IS NOT NULL;
CREATE INDEX IF NOT EXISTS runs_by_end ON runs_v{RUN_STATES_VERSION} (gone_at)
    WHERE gone_at IS NOT NULL;
"""
_TABLE = f"runs_v{RUN_STATES_VERSION}"
_STORE = f"INSERT OR REPLACE INTO {_TABLE} VALUES (?, ?, ?, ?, ?)"
_DROP = f"DELETE FROM {_TABLE} WHERE workspace = ? AND relative = ?"
_DROP_GONE = f"DELETE FROM {_TABLE} WHERE gone_at IS NOT NULL AND gone_at < ?"
LONG_GONE = 30 * 86400
"""A run that has gone is forgotten only after this many seconds.

A branch that is checked out again may bring it back.
"""


class KnownRun(NamedTuple):
    """A run as it was last seen."""

    identity: str
    """The folder's identity: the same after a rename, and different in a copy."""
    stage: Stage
    gone_at: float | None = None


class RunStates(Store):
    """The known runs, by workspace and relative path. Only a workspace's owner writes its rows."""

    def __init__(self, places: AppPaths) -> None:
        super().__init__(f"{places.state}/{_NAME}", _SETUP, logs_ahead=True)
        self._unsaved: dict[tuple[bytes, bytes], KnownRun | None] = {}

    def _runs(self, condition: str, *values: object, table: str = _TABLE) -> dict[str, KnownRun]:
        """Return the runs that meet a condition, or none if they cannot be read."""
        query = f"SELECT relative, identity, stage, gone_at FROM {table} WHERE {condition}"
        self.flush()
        with suppress(*ERRORS), self.transaction() as database:
            rows = database.execute(query, values)
            return {os.fsdecode(relative): KnownRun(*values) for relative, *values in rows}
        return {}

    def knows(self, workspace: str) -> bool:
        """Return whether anything is stored of a workspace."""
        return bool(self._runs("workspace = ? LIMIT 1", os.fsencode(workspace)))

    def present(self, workspace: str) -> dict[str, KnownRun]:
        """Return the runs of a workspace that were there when last seen, by relative path."""
        return self._runs("workspace = ? AND gone_at IS NULL", os.fsencode(workspace))

    def gone(self, workspace: str, places: Collection[str], identity: str) -> dict[str, KnownRun]:
        """Return the runs that have gone from one of these places, or had this identity."""
        gone = "workspace = ? AND gone_at IS NOT NULL"
        marks = ", ".join("?" * len(places))
        paths = [os.fsencode(path) for path in (workspace, *places)]
        by_place = self._runs(f"{gone} AND relative IN ({marks})", *paths)
        indexed = f"{_TABLE} INDEXED BY gone_runs"
        return self._runs(f"{gone} AND identity = ?", paths[0], identity, table=indexed) | by_place

    def save(self, workspace: str, changes: Mapping[str, KnownRun | None]) -> None:
        """Store the changed runs, and forget those that map to None."""
        with self._lock:
            for relative, run in changes.items():
                self._unsaved[os.fsencode(workspace), os.fsencode(relative)] = run
            self.flush()

    def flush(self) -> None:
        """Write what has not been stored yet. On a full disk it waits, and no job is stopped."""
        with self._lock, suppress(*ERRORS):
            if not self._unsaved:
                return
            stored = [(*key, *run) for key, run in self._unsaved.items() if run]
            dropped = [key for key, run in self._unsaved.items() if not run]
            latest = max((run.gone_at or 0 for run in self._unsaved.values() if run), default=0)
            with self.transaction() as database:
                database.executemany(_STORE, stored)
                database.executemany(_DROP, dropped)
                database.execute(_DROP_GONE, (latest - LONG_GONE,))
            self._unsaved = {}

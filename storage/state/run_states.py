"""Stores the last known place and stage of every run, so that each transition is reported once.

The file is in the state folder. If it is lost, runs are simply seen for the first time again.
"""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from runclerk.schemas.transition import Stage
from runclerk.storage.state.app_paths import AppPaths
from runclerk.storage.state.sqlite_file import ERRORS, Store

RUN_STATES_VERSION = 1
_NAME = "runs.sqlite3"
_SETUP = f"""
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA cache_size = -256;
CREATE TABLE IF NOT EXISTS runs_v{RUN_STATES_VERSION} (
    workspace BLOB, relative BLOB, identity TEXT, stage TEXT, gone_at REAL,\
 PRIMARY KEY (workspace, relative)
) WITHOUT ROWID;
"""
_TABLE = f"runs_v{RUN_STATES_VERSION}"


class KnownRun(NamedTuple):
    """A run as it was last seen."""

    identity: str
    """The folder's identity: the same after a rename, and different in a copy."""
    stage: Stage
    gone_at: float | None = None


class RunStates(Store):
    """The known runs, by workspace and relative path. Only a workspace's owner writes its rows."""

    def __init__(self, places: AppPaths) -> None:
        super().__init__(f"{places.state}/{_NAME}", _SETUP)

    def load(self, workspace: str) -> dict[str, KnownRun]:
        """Return a workspace's known runs by relative path, or {} if they cannot be read."""
        query = f"SELECT relative, identity, stage, gone_at FROM {_TABLE} WHERE workspace = ?"
        with suppress(*ERRORS), self.transaction() as database:
            rows = database.execute(query, (os.fsencode(workspace),))
            return {os.fsdecode(relative): KnownRun(*values) for relative, *values in rows}
        return {}

    def save(self, workspace: str, changes: Mapping[str, KnownRun | None]) -> None:
        """Store the changed runs, and forget those that map to None.

        A failure is ignored, since a full disk must not stop the jobs.
        """
        place = os.fsencode(workspace)
        stored = [(place, os.fsencode(relative), *run) for relative, run in changes.items() if run]
        dropped = [(place, os.fsencode(relative)) for relative, run in changes.items() if not run]
        with suppress(*ERRORS), self.transaction() as database:
            database.executemany(f"INSERT OR REPLACE INTO {_TABLE} VALUES (?, ?, ?, ?, ?)", stored)
            database.executemany(
                f"DELETE FROM {_TABLE} WHERE workspace = ? AND relative = ?", dropped
            )

"""The hook calls that are yet to be made, the events of the last day, and the hooks that failed.

All are in the state folder, so that a call outlives the command that asked for it.
"""

import json
import os
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any, NamedTuple

from runclerk.schemas.hook import Hook
from runclerk.storage.state.app_paths import AppPaths
from runclerk.storage.state.sqlite_file import Store

HOOK_QUEUE_VERSION = 1
LOCK_NAME = "hooks.lock"
"""Held by the one process that makes the calls."""
FROM_QUEUE = "queue"
FROM_PIPE = "pipe"
"""Where a runner gets its calls. They come through a pipe when the disk is too full to queue."""
_NAME = f"hooks-v{HOOK_QUEUE_VERSION}.sqlite3"
_FAILURES = "hook_failures"
_KEEP = 86400
_SETUP = """
PRAGMA synchronous = OFF;
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS events (run TEXT, event TEXT, workspace BLOB, likeness TEXT, time REAL);
CREATE INDEX IF NOT EXISTS events_of_run ON events (run, event);
CREATE TABLE IF NOT EXISTS calls (
    id INTEGER PRIMARY KEY AUTOINCREMENT, held_for TEXT, due REAL, command TEXT, \
timeout REAL, facts TEXT
);
"""


class Event(NamedTuple):
    """A hook event that has happened, stored so that repeats and copies can be recognised."""

    run: str
    """The run's name, which its copies in other worktrees share."""
    event: str
    workspace: str
    likeness: str
    time: float


class Call(NamedTuple):
    """One call of a hook, with the facts that it is given."""

    command: tuple[str, ...]
    timeout: float
    facts: dict[str, str | None]


class HookQueue:
    """The stored calls and events, within one transaction."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def events(self, run: str, event: str, since: float = 0) -> list[Event]:
        """Return a run's events of one kind that came after `since`."""
        query = (
            "SELECT workspace, likeness, time FROM events WHERE run = ? AND event = ? AND time > ?"
        )
        rows = self._database.execute(query, (run, event, since))
        return [Event(run, event, os.fsdecode(workspace), *rest) for workspace, *rest in rows]

    def note(self, event: Event) -> None:
        """Store an event, and delete those that are more than a day older."""
        self._database.execute("DELETE FROM events WHERE time < ?", (event.time - _KEEP,))
        row = *event[:2], os.fsencode(event.workspace), *event[3:]
        self._database.execute("INSERT INTO events VALUES (?, ?, ?, ?, ?)", row)

    def add(self, call: Call, due: float = 0, held_for: str | None = None) -> None:
        """Queue a call. Until it is made, a call that is `held_for` a run can be withdrawn."""
        row = held_for, due, json.dumps(call.command), call.timeout, json.dumps(call.facts)
        self._database.execute("INSERT INTO calls VALUES (NULL, ?, ?, ?, ?, ?)", row)

    def withdraw(self, held_for: str) -> None:
        self._database.execute("DELETE FROM calls WHERE held_for = ?", (held_for,))

    def erase_titles(self, paths: Collection[str]) -> None:
        """Blank the title in the queued calls for the runs at these paths."""
        for number, text in self._database.execute("SELECT id, facts FROM calls").fetchall():
            facts = json.loads(text)
            if facts.get("path") in paths:
                blank = json.dumps({**facts, "title": ""})
                self._database.execute("UPDATE calls SET facts = ? WHERE id = ?", (blank, number))

    def commands(self) -> list[tuple[str, ...]]:
        """Return the distinct commands of the queued calls."""
        return [
            tuple(json.loads(text))
            for (text,) in self._database.execute("SELECT DISTINCT command FROM calls")
        ]

    def keep_only(self, hooks: Collection[Hook]) -> None:
        """Delete the queued calls that none of these hooks asks for."""
        wanted = {(json.dumps(hook.run), event) for hook in hooks for event in hook.on}
        rows = self._database.execute("SELECT id, command, facts FROM calls").fetchall()
        for number, command, facts in rows:
            if (command, json.loads(facts)["event"]) not in wanted:
                self._database.execute("DELETE FROM calls WHERE id = ?", (number,))

    def take(self, command: tuple[str, ...], now: float, most: int) -> list[Call]:
        """Remove and return the oldest due calls of one hook.

        A crash after this loses a call rather than repeats it.
        """
        query = (
            "SELECT id, timeout, facts FROM calls "
            "WHERE command = ? AND due <= ? ORDER BY id LIMIT ?"
        )
        rows = self._database.execute(query, (json.dumps(command), now, most)).fetchall()
        self._database.executemany("DELETE FROM calls WHERE id = ?", [row[:1] for row in rows])
        return [Call(command, timeout, json.loads(facts)) for _, timeout, facts in rows]


def exists(places: AppPaths) -> bool:
    return os.path.exists(f"{places.state}/{_NAME}")


@contextmanager
def transaction(places: AppPaths) -> Iterator[HookQueue]:
    """Open the queue for one transaction.

    Any database error is raised as OSError. A damaged file is replaced.
    """
    try:
        with closing(Store(f"{places.state}/{_NAME}", _SETUP)) as store:
            # Opening a damaged file deletes it.
            with suppress(sqlite3.DatabaseError), store.transaction():
                pass
            with store.transaction() as database:
                database.execute("BEGIN IMMEDIATE")
                yield HookQueue(database)
    except sqlite3.Error as error:
        raise OSError(str(error)) from error


def hook_key(command: tuple[str, ...]) -> str:
    """Return a key for a hook that does not give away its arguments, which may hold a token."""
    from hashlib import sha256

    return sha256(json.dumps(command).encode()).hexdigest()[:16]


def failures(places: AppPaths) -> dict[str, Any]:
    """Return the `time` and `message` of each hook's last failure, by `hook_key`."""
    return dict(places.read_state(_FAILURES).get("hooks", {}))


def save_failures(places: AppPaths, failed: dict[str, Any]) -> None:
    with suppress(OSError):
        places.write_state(_FAILURES, {"hooks": failed})

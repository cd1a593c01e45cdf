"""Drops versions: those past `history_keep`, those over `history_max`, and those that a person wants forgotten."""

import os
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from sqlite3 import Connection

from runclerk.storage.history import texts
from runclerk.storage.history.database import LOG_PAGES, PAGE, Database

_EMPTY_PAGES = 12
"""What the tables take with nothing in them."""
_ROW_SIZE = 300
_TRIM_TO = 0.9
"""Of the limit, so that a full store is not trimmed again for each version."""
_JOINED = "versions JOIN runs ON runs.id = run"
_EXPIRED = f"""
    SELECT run, is_last, file, number FROM {_JOINED} JOIN workspaces USING (address)
    WHERE ended < ?1 - (SELECT min(keep) FROM workspaces) AND ended < ?1 - keep * ?2"""
_SLACK = 1.001
"""Versions expire in lots, since each lot costs a walk over the whole index."""


def expire(store: Database, now: float) -> None:
    """A version that is still on disk has not ended, and never expires."""
    with store.reading(renew=True) as database:
        if not database.execute(f"{_EXPIRED} LIMIT 1", (now, _SLACK)).fetchone():
            return
    with store.writing() as database:
        _drop(database, database.execute(_EXPIRED, (now, 1)).fetchall())
    compact(store)


def shrink(store: Database, limit: int, now: float, address: str | None = None) -> None:
    """Keep the store, or one workspace's part of it, within a limit. The last versions of files go last."""
    with store.reading(renew=True) as database:
        if _used(database, None) <= limit or _used(database, address) <= limit:
            return
    oldest_first = f"""
        SELECT run, is_last, file, number, address, length(data) FROM {_JOINED} LEFT JOIN texts USING (sha)
        WHERE ?1 IS NULL OR address = ?1 ORDER BY is_last, coalesce(ended, time), number"""
    with store.writing() as database:
        rows = deque(database.execute(oldest_first, (address and os.fsencode(address),)))
        while rows and (excess := _used(database, address) - limit * _TRIM_TO) > 0:
            lot, is_last = [], rows[0][1]
            while rows and excess > 0 and rows[0][1] == is_last:
                lot.append(rows.popleft())
                excess -= (lot[-1][5] or 0) + _ROW_SIZE
            _drop(database, [row[:4] for row in lot])
            overflowed = "UPDATE workspaces SET overflowed_at = ?, overflowed_max = ? WHERE address = ?"
            database.executemany(overflowed, {(now, limit, row[4]) for row in lot if row[1]})
    compact(store)


def forget(store: Database, run: int, file: str | None) -> int:
    """Leave no byte of these versions in the store's files. Returns how many there were."""
    query = "SELECT run, is_last, file, number FROM versions WHERE run = ?1 AND (?2 IS NULL OR file = ?2)"
    with store.writing() as database:
        _drop(database, keys := database.execute(query, (run, file and os.fsencode(file))).fetchall())
    with store.connected() as database:
        database.execute("VACUUM")  # Rows that once moved between pages may have left copies behind.
    compact(store)
    return len(keys)


def compact(store: Database) -> None:
    """Give the free pages and the write-ahead log back to the disk."""
    with store.connected(renew=True) as database:
        database.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE)")


def empty_long_log(store: Database) -> None:
    """The first versions of many runs leave a long log, which SQLite cuts only at a later write."""
    with suppress(FileNotFoundError):
        if os.path.getsize(f"{store.path}-wal") > 4 * LOG_PAGES * PAGE:
            compact(store)


def _drop(database: Connection, keys: Sequence[Sequence[object]]) -> None:
    database.executemany("DELETE FROM versions WHERE run = ? AND is_last = ? AND file = ? AND number = ?", keys)
    database.execute("DELETE FROM runs WHERE NOT EXISTS (SELECT 1 FROM versions WHERE run = id)")
    database.execute("DELETE FROM workspaces WHERE token IS NULL AND address NOT IN (SELECT address FROM runs)")
    texts.drop_unused(database)


def _used(database: Connection, address: str | None) -> int:
    if address is None:
        pages = "SELECT page_count - freelist_count FROM pragma_page_count, pragma_freelist_count"
        return int(database.execute(pages).fetchone()[0] - _EMPTY_PAGES) * PAGE
    share = f"SELECT total(length(data) + ?) FROM texts WHERE sha IN (SELECT sha FROM {_JOINED} WHERE address = ?)"
    return int(database.execute(share, (_ROW_SIZE, os.fsencode(address))).fetchone()[0])

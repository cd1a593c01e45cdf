"""Drops versions that are past `history_keep` or over `history_max`, or on a person's request."""

import os
from collections import deque
from collections.abc import Sequence
from sqlite3 import Connection

from runclerk.history.store import bulk_files, texts
from runclerk.history.store.database import LOG_PAGES, PAGE, Database
from runclerk.schemas.errors import Problem

_EMPTY_PAGES = 14
"""What the tables take with nothing in them."""
_ROW_SIZE = 300
_TRIM_TO = 0.9
"""The share of the limit to trim to, so that a full store is not trimmed for each version."""
_TEXT_SIZE = "coalesce(length(data), bulk_size)"
_JOINED = "versions JOIN runs ON runs.id = run"
_EXPIRED = f"""
    SELECT run, is_last, file, number FROM {_JOINED} JOIN workspaces USING (address)
    WHERE ended < ?1 - (SELECT min(keep) FROM workspaces) AND ended < ?1 - keep * ?2"""
_SLACK = 1.001
"""Versions expire in lots, since each lot costs a walk over the whole index."""


def expire(store: Database, now: float) -> None:
    """Drop the versions that ended more than `history_keep` ago.

    A version that is still on disk has not ended, and never expires.
    """
    with store.reading(renew=True) as database:
        if not database.execute(f"{_EXPIRED} LIMIT 1", (now, _SLACK)).fetchone():
            return
    with store.writing() as database:
        _drop(database, database.execute(_EXPIRED, (now, 1)).fetchall())
    compact(store)


def shrink(store: Database, limit: int, now: float, address: str | None = None) -> None:
    """Drop old versions until the store, or one workspace's part of it, is within a limit.

    The last versions of files go last.
    """
    # A text may take more room once it has left its bulk file.
    while _is_over(store, limit, address) and _drop_oldest(store, limit, now, address):
        compact(store)


def _is_over(store: Database, limit: int, address: str | None) -> bool:
    with store.reading(renew=True) as database:
        return _used(database, None) > limit and _used(database, address) > limit


def _drop_oldest(store: Database, limit: int, now: float, address: str | None) -> bool:
    oldest_first = f"""
        SELECT run, is_last, file, number, address, {_TEXT_SIZE}\
 FROM {_JOINED} LEFT JOIN texts USING (sha)
        WHERE ?1 IS NULL OR address = ?1 ORDER BY is_last, coalesce(ended, time), number"""
    with store.writing() as database:
        rows = deque(database.execute(oldest_first, (address and os.fsencode(address),)))
        count = len(rows)
        while rows and (excess := _used(database, address) - limit * _TRIM_TO) > 0:
            lot = []
            is_last = rows[0][1]
            while rows and excess > 0 and rows[0][1] == is_last:
                lot.append(rows.popleft())
                excess -= (lot[-1][5] or 0) + _ROW_SIZE
            _drop(database, [row[:4] for row in lot])
            overflowed = (
                "UPDATE workspaces SET overflowed_at = ?, overflowed_max = ? WHERE address = ?"
            )
            database.executemany(overflowed, {(now, limit, row[4]) for row in lot if row[1]})
    return len(rows) < count


def forget(store: Database, run: int, file: str | None) -> int:
    """Erase the versions of a run, or of one of its files, and return how many there were.

    No byte of them is left in the store's files, unless another version has the same text.
    """
    query = (
        "SELECT run, is_last, file, number FROM versions "
        "WHERE run = ?1 AND (?2 IS NULL OR file = ?2)"
    )
    _compact_fully(store)  # Before anything is dropped, so that a refused command can be repeated.
    with store.writing() as database:
        keys = database.execute(query, (run, file and os.fsencode(file))).fetchall()
        _drop(database, keys)
    _empty_bulk_files(store)
    with store.connected() as database:
        # Rows that once moved between pages may have left copies behind.
        database.execute("VACUUM")
    _compact_fully(store)
    return len(keys)


def _compact_fully(store: Database) -> None:
    if not compact(store):
        message = (
            "another program is reading the history, "
            "so dropped text cannot be erased from its files"
        )
        raise Problem("history-failed", store.folder, message, "Close that program, and try again.")


def compact(store: Database) -> bool:
    """Give back to the disk the free pages, the write-ahead log, and dropped texts in bulk files.

    Return False if a reader still needs some of that.
    """
    _empty_bulk_files(store)
    return _delete_unlisted(store)


def compact_if_due(store: Database) -> None:
    """Compact the store if its log is long, or a bulk file holds text that is not needed.

    The first versions of many runs leave a long log, and a stopped process may have left a bulk
    file.
    """
    with store.reading(renew=True) as database:
        is_log_long = os.path.getsize(f"{store.path}-wal") > 4 * LOG_PAGES * PAGE
        is_due = (
            is_log_long or bulk_files.with_dropped_texts(database) or bulk_files.unlisted(database)
        )
    if is_due:
        compact(store)


def _empty_bulk_files(store: Database) -> None:
    """Empty and delete the bulk files that hold dropped texts.

    They go one at a time, so that this needs little room and holds the lock briefly.
    """
    with store.reading(renew=True) as database:
        numbers = bulk_files.with_dropped_texts(database)
    for number in numbers:
        with store.writing(bulk=True) as database:
            texts.empty_bulk_file(database, number)
        _delete_unlisted(store)


def _delete_unlisted(store: Database) -> bool:
    """Checkpoint the log and, if that finishes, delete unlisted bulk files and return True.

    A finished checkpoint says that every commit is on the disk, and that no reader has an older
    view.
    """
    with store.writing() as database:
        unlisted = bulk_files.unlisted(database)
    with store.connected(renew=True) as database:
        database.executescript("PRAGMA incremental_vacuum")
        is_unfinished = database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
        if not is_unfinished:
            bulk_files.delete(unlisted)
    return not is_unfinished


def _drop(database: Connection, keys: Sequence[Sequence[object]]) -> None:
    database.executemany(
        "DELETE FROM versions WHERE run = ? AND is_last = ? AND file = ? AND number = ?", keys
    )
    database.execute("DELETE FROM runs WHERE NOT EXISTS (SELECT 1 FROM versions WHERE run = id)")
    database.execute(
        "DELETE FROM workspaces WHERE token IS NULL AND address NOT IN (SELECT address FROM runs)"
    )
    texts.drop_unused(database)


def _used(database: Connection, address: str | None) -> int:
    if address is None:
        pages = "SELECT page_count - freelist_count FROM pragma_page_count, pragma_freelist_count"
        (in_bulk,) = database.execute("SELECT total(used) FROM bulk_files").fetchone()
        return int((database.execute(pages).fetchone()[0] - _EMPTY_PAGES) * PAGE + in_bulk)
    share = (
        f"SELECT total({_TEXT_SIZE} + ?) FROM texts WHERE sha IN (SELECT sha FROM {_JOINED} "
        "WHERE address = ?)"
    )
    return int(database.execute(share, (_ROW_SIZE, os.fsencode(address))).fetchone()[0])

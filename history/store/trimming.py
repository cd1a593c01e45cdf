"""Drops versions: those that `eviction` chooses, and those that a person wants forgotten.

Trimming goes in short steps. Its functions yield after each, so that the caller can rest or stop.
"""

import os
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from sqlite3 import Connection

from runclerk.history.store import compaction, eviction, texts
from runclerk.history.store.database import Database
from runclerk.history.store.eviction import Row
from runclerk.schemas.errors import Problem
from runclerk.storage.system import locks

_KEY = "run = ? AND is_last = ? AND file = ? AND number = ?"
_READER_TIMEOUT = 5.0


def trim(
    store: Database, now: float, limits: Mapping[str | None, int], spared: Collection[str] = ()
) -> Iterator[None]:
    """Expire and thin old versions, meet the limits, and give the room back.

    `limits` has a size for each workspace's address, and under None for the whole store. Nothing
    expires in a `spared` workspace.
    """
    stages = (
        compaction.empty_bulk_files(store),
        _drop_lots(store, lambda database: eviction.expired(database, now, spared)),
        _drop_lots(store, lambda database: eviction.too_frequent(database, now)),
        *(shrink(store, limit, now, address) for address, limit in limits.items()),
        compaction.free_pages(store),
    )
    has_changed = False
    for stage in stages:
        for _ in stage:
            has_changed = True
            yield
    if has_changed or compaction.is_checkpoint_due(store):
        compaction.checkpoint(store)


def shrink(store: Database, limit: int, now: float, address: str | None = None) -> Iterator[None]:
    """Drop versions if the store, or one workspace's part of it, is over a limit."""

    def note_loss(database: Connection, lot: list[Row]) -> None:
        query = "UPDATE workspaces SET overflowed_at = ?, overflowed_max = ? WHERE address = ?"
        addresses = {row.address for row in lot if row.is_last or row.is_named}
        database.executemany(query, ((now, limit, each) for each in addresses))

    with store.reading(renew=True) as database:
        if not eviction.is_over(database, limit, address):
            return
    yield from _drop_lots(
        store, lambda database: eviction.over_limit(database, limit, address, now), note_loss
    )


def _drop_lots(
    store: Database,
    choose: Callable[[Connection], list[Row]],
    note: Callable[[Connection, list[Row]], None] = lambda database, lot: None,
) -> Iterator[None]:
    """Drop one lot after another, until `choose` finds none."""
    with store.reading(renew=True) as database:
        if not choose(database):  # That is the usual case, and needs no write lock.
            return
    while True:
        with store.writing(bulk=True) as database:
            lot = choose(database)
            if not lot:
                return
            note(database, lot)
            _drop(database, lot)
        yield
        yield from compaction.empty_bulk_files(store)


def _drop(database: Connection, lot: list[Row]) -> None:
    """Drop the versions, and their texts.

    The copy of a file on disk loses only its text. Its row then says that the file need not be read
    again until it changes.
    """
    copies = {row for row in lot if row.ended is None and row.sha}
    database.executemany(f"UPDATE versions SET sha = x'' WHERE {_KEY}", (row[:4] for row in copies))
    rest = (row[:4] for row in lot if row not in copies)
    database.executemany(f"DELETE FROM versions WHERE {_KEY}", rest)
    _drop_empty(database, {row.run for row in lot})
    texts.drop_unused(database, (row.sha for row in lot))


def _drop_empty(database: Connection, runs: Iterable[int]) -> None:
    """Drop those of these runs that have no version, and gone workspaces that have no run."""
    for run in runs:
        if not database.execute("SELECT 1 FROM versions WHERE run = ?", (run,)).fetchone():
            database.execute("DELETE FROM runs WHERE id = ?", (run,))
            database.execute("DELETE FROM other_files WHERE run = ?", (run,))
    database.execute(
        "DELETE FROM workspaces WHERE token IS NULL AND address NOT IN (SELECT address FROM runs)"
    )


def read_copies_again(database: Connection, address: str) -> None:
    """Have a workspace's files whose copies were dropped for room count as changed."""
    query = """
        UPDATE versions SET stamp = '' WHERE is_last = 1 AND sha = x''
        AND run IN (SELECT id FROM runs WHERE address = ?)"""
    database.execute(query, (os.fsencode(address),))


def forget(store: Database, run: int, file: str | None) -> int:
    """Erase the versions of a run, or of one of its files, and return how many there were.

    No byte of them is left in the store's files, unless another version has the same text. The
    run's title goes too, as it may have come from them.
    """
    chosen = "FROM versions WHERE run = ?1 AND (?2 IS NULL OR file = ?2)"
    values = run, file and os.fsencode(file)
    with locks.exclusive(f"{store.folder}.turn"):
        _erase_log(store, "Close that program, and try again.")
        with store.writing() as database:
            query = f"SELECT count(*) {chosen} AND sha != x''"
            (count,) = database.execute(query, values).fetchone()
            database.execute(f"DELETE {chosen}", values)
            database.execute("UPDATE runs SET title = x'' WHERE id = ?", (run,))
            _drop_empty(database, [run])
            unused = database.execute("SELECT sha FROM texts EXCEPT SELECT sha FROM versions")
            texts.drop_unused(database, (sha for (sha,) in unused))
        list(compaction.empty_bulk_files(store))
        with store.connected() as database:
            # Rows that once moved between pages may have left copies behind.
            database.executescript("PRAGMA temp_store = FILE; VACUUM")
        _erase_log(store, "The versions are dropped. Close that program, and run `runclerk sync`.")
    return int(count)


def _erase_log(store: Database, fix: str) -> None:
    """Empty the write-ahead log. Raise if another program goes on needing it."""
    deadline = time.monotonic() + _READER_TIMEOUT
    while not compaction.checkpoint(store):
        if time.monotonic() > deadline:
            message = (
                "another program is reading the history, "
                "so dropped text cannot be erased from its files"
            )
            raise Problem("history-failed", store.folder, message, fix)
        time.sleep(0.05)

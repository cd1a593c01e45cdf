"""Gives back to the disk the room that dropped versions took, and leaves none of their bytes."""

import os
from collections.abc import Iterator

from runclerk.history.store import bulk_files, texts
from runclerk.history.store.database import LOG_PAGES, Database
from runclerk.history.store.schema import PAGE

_PAGES_A_STEP = 256


def empty_bulk_files(store: Database) -> Iterator[None]:
    """Empty and delete the bulk files that hold dropped texts, and yield after each."""
    with store.reading(renew=True) as database:
        numbers = bulk_files.with_dropped_texts(database)
    for number in numbers:
        with store.writing(bulk=True) as database:
            texts.empty_bulk_file(database, number)
        checkpoint(store)
        yield


def free_pages(store: Database) -> Iterator[None]:
    """Cut the free pages off the database, and yield after each few."""
    while True:
        with store.connected(renew=True) as database:
            if not database.execute("PRAGMA freelist_count").fetchone()[0]:
                return
            database.executescript(f"PRAGMA incremental_vacuum({_PAGES_A_STEP})")
        yield


def checkpoint(store: Database) -> bool:
    """Empty the write-ahead log and, if that finishes, delete unlisted bulk files and return True.

    A finished checkpoint says that every commit is on the disk, and that no reader has an older
    view.
    """
    with store.writing() as database:
        unlisted = bulk_files.unlisted(database)
    with store.connected(renew=True) as database:
        is_unfinished = database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
        if not is_unfinished:
            bulk_files.delete(unlisted)
    return not is_unfinished


def is_checkpoint_due(store: Database) -> bool:
    """Return whether the log is long, or a bulk file is not needed.

    The first versions of many runs leave a long log, and a stopped process may have left a bulk
    file.
    """
    with store.reading(renew=True) as database:
        log = f"{store.path}-wal"
        is_log_long = os.path.exists(log) and os.path.getsize(log) > 4 * LOG_PAGES * PAGE
        return is_log_long or bool(bulk_files.unlisted(database))

"""The bytes of versions, each stored once under its sha256.

A text is stored whole, or as a change to a base: so many bytes of the base's head, new bytes, and
so many of its tail. An append or a ticked box then costs a few bytes. Whole texts that come in many
at a time lie in a bulk file.
"""

import hashlib
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import accumulate, repeat
from sqlite3 import Connection

from runclerk.history.store import bulk_files, schema
from runclerk.storage.folder import MIB

_LINK_COST = 256
"""What each change in a chain adds to the work of reading it, counted in bytes."""
_COMPARED_WHOLE = 8 * MIB
"""A larger base is not read back. Only an append to it is recognised, by its digest."""
_WORTH_PACKING = 512
_WORTH_A_BULK_FILE = MIB // 2
_MOST_NAMED = 500
_CHAIN = """
WITH RECURSIVE chain (step, base, head, tail, packed, data, bulk_file, bulk_start, bulk_size) AS (
    SELECT 0, base, head, tail, packed, data, bulk_file, bulk_start, bulk_size\
 FROM texts WHERE sha = ?
    UNION ALL
    SELECT step + 1, t.base, t.head, t.tail, t.packed, t.data,\
 t.bulk_file, t.bulk_start, t.bulk_size
    FROM chain JOIN texts AS t ON t.sha = chain.base
    LIMIT 1000000
) SELECT head, tail, packed, data, bulk_file, bulk_start, bulk_size FROM chain
"""
_INSERT = "INSERT OR IGNORE INTO texts VALUES (?, ?, ?, ?, ?, ?, ?, NULL, NULL, NULL)"
_INSERT_IN_BULK = "INSERT INTO texts VALUES (?, NULL, 0, 0, 0, 0, NULL, ?, ?, ?)"


def read(database: Connection, sha: bytes) -> bytes | None:
    """Return the text with this digest, or None if it is absent or damaged.

    The digest is checked because SQLite does not notice damage inside a value.
    """
    text = bytearray()
    try:
        chain = database.execute(_CHAIN, (sha,)).fetchall()
        for head, tail, packed, stored, *place in reversed(chain):
            data = bulk_files.read(database, *place) if stored is None else stored
            text[head : len(text) - tail] = zlib.decompress(data) if packed else data
    except (zlib.error, TypeError, ValueError):
        return None
    return bytes(text) if hashlib.sha256(text).digest() == sha else None


@contextmanager
def adding_first(database: Connection, texts: Mapping[bytes, bytes]) -> Iterator[None]:
    """Store the first versions of files, given by digest.

    Only large ones are packed: packing all would double the time of a first `sync`. Commit only
    after the block: a bulk file is on the disk when that ends.
    """
    new = _absent(database, sorted(texts))  # In order, each page of the index is visited once.
    small = [sha for sha in new if len(texts[sha]) <= MIB]
    sizes = [len(texts[sha]) for sha in small]
    database.executemany(
        _INSERT,
        ((sha, None, 0, 0, 0, *_packed(texts[sha])) for sha in new if len(texts[sha]) > MIB),
    )
    if sum(sizes) < _WORTH_A_BULK_FILE:
        database.executemany(_INSERT, ((sha, None, 0, 0, 0, False, texts[sha]) for sha in small))
        yield
        return
    with bulk_files.writing(database, [texts[sha] for sha in small]) as number:
        database.executemany(
            _INSERT_IN_BULK, zip(small, repeat(number), accumulate(sizes, initial=0), sizes)
        )
        yield


def _absent(database: Connection, shas: list[bytes]) -> list[bytes]:
    present: set[bytes] = set()
    for start in range(0, len(shas), _MOST_NAMED):
        some = shas[start : start + _MOST_NAMED]
        query = f"SELECT sha FROM texts WHERE sha IN ({', '.join('?' * len(some))})"
        present.update(sha for (sha,) in database.execute(query, some))
    return [sha for sha in shas if sha not in present]


def add(database: Connection, sha: bytes, data: bytes, base: bytes, base_size: int) -> None:
    """Store a later version of a file.

    It is stored as a change to `base` if that is short and keeps the chain quick to read.
    """
    if _chain_of(database, sha) is not None:
        return
    chain = _chain_of(database, base)
    if chain is not None:
        head, tail = _shared_with(database, data, base, base_size)
        added = len(data) - head - tail
        chain += added + _LINK_COST + tail // 64
        if added < len(data) / 2 and chain <= max(len(data), 16 * _LINK_COST):
            database.execute(
                _INSERT, (sha, base, head, tail, chain, *_packed(data[head : head + added]))
            )
            return
    database.execute(_INSERT, (sha, None, 0, 0, 0, *_packed(data)))


def drop_unused(database: Connection, shas: Iterable[bytes]) -> None:
    """Drop those of these texts that no version has.

    Texts that were changes to them are made whole first.
    """
    in_use = f"SELECT 1 FROM versions WHERE {schema.has_sha('?1')}"
    # In order, each page of an index is visited once.
    unused = [(sha,) for sha in sorted(set(shas))]
    unused = [key for key in unused if not database.execute(in_use, key).fetchone()]
    changes = {
        change
        for key in unused
        for change in database.execute("SELECT sha FROM texts WHERE base = ?", key)
    }
    made_whole = """
        UPDATE texts SET base = NULL, head = 0, tail = 0, chain = 0, packed = ?, data = ?
        WHERE sha = ?"""
    for (sha,) in sorted(changes - set(unused)):
        data = read(database, sha)
        if data is not None:
            database.execute(made_whole, (*_packed(data), sha))
    freed = """
        UPDATE bulk_files SET used = used - (SELECT bulk_size FROM texts WHERE sha = ?1)
        WHERE number = (SELECT bulk_file FROM texts WHERE sha = ?1 AND data IS NULL)"""
    database.executemany(freed, unused)
    database.executemany("DELETE FROM texts WHERE sha = ?", unused)


def is_stored_as_append(database: Connection, sha: bytes, base: bytes, base_size: int) -> bool:
    """Return whether a text is stored as all of `base`, with more after it."""
    query = "SELECT 1 FROM texts WHERE sha = ? AND base = ? AND head = ?"
    return database.execute(query, (sha, base, base_size)).fetchone() is not None


def empty_bulk_file(database: Connection, number: int) -> None:
    """Move the texts that a bulk file still holds into the database."""
    content = bulk_files.read(database, number)
    places = database.execute(
        "SELECT sha, bulk_start, bulk_size FROM texts WHERE bulk_file = ?", (number,)
    ).fetchall()
    moved = (
        "UPDATE texts SET packed = ?, data = ?, bulk_file = NULL, bulk_start = NULL, "
        "bulk_size = NULL WHERE sha = ?"
    )
    database.executemany(
        moved, ((*_packed(content[start : start + size]), sha) for sha, start, size in places)
    )
    database.execute("DELETE FROM bulk_files WHERE number = ?", (number,))


def is_extended(sha: bytes, size: int, data: bytes) -> bool:
    """Return whether `data` begins with the text of this digest and size."""
    return len(data) >= size and hashlib.sha256(memoryview(data)[:size]).digest() == sha


def common_ends(old: bytes, new: bytes) -> tuple[int, int]:
    """Return how many bytes two texts share at their start, and how many more at their end."""
    view = memoryview(old)
    shortest = min(len(old), len(new))
    head = _longest(shortest, lambda low, high: new.startswith(view[low:high], low))
    tail = _longest(
        shortest - head,
        lambda low, high: new.endswith(view[len(old) - high : len(old) - low], 0, len(new) - low),
    )
    return head, tail


def _longest(most: int, is_same: Callable[[int, int], bool]) -> int:
    """Return the greatest length, up to `most`, over which `is_same` holds, by bisection."""
    low = 0
    high = most
    while low < high:
        middle = (low + high + 1) // 2
        if is_same(low, middle):
            low = middle
        else:
            high = middle - 1
    return low


def _shared_with(database: Connection, data: bytes, base: bytes, base_size: int) -> tuple[int, int]:
    if base_size > _COMPARED_WHOLE:
        head = base_size if is_extended(base, base_size, data) else 0
        return head, 0
    return common_ends(read(database, base) or b"", data)


def _chain_of(database: Connection, sha: bytes) -> int | None:
    row = database.execute("SELECT chain FROM texts WHERE sha = ?", (sha,)).fetchone()
    return row[0] if row else None


def _packed(data: bytes) -> tuple[bool, bytes]:
    if len(data) < _WORTH_PACKING:
        return False, data
    from zlib_ng import zlib_ng

    packed = zlib_ng.compress(data, 2)
    return (True, packed) if len(packed) < len(data) else (False, data)

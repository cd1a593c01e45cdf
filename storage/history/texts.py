"""The bytes of versions, each stored once under its sha256.

A text is stored whole, or as a change to a base: so many bytes of the base's head, new bytes, and so many of its
tail. An append or a ticked box then costs a few bytes.
"""

import hashlib
import zlib
from collections.abc import Callable, Iterable
from sqlite3 import Connection

from runclerk.storage.folder import MIB

_LINK_COST = 256
"""What each change in a chain adds to the work of reading it, counted in bytes."""
_COMPARED_WHOLE = 8 * MIB
"""A larger base is not read back. Only an append to it is recognised, by its digest."""
_WORTH_PACKING = 512
_CHAIN = """
WITH RECURSIVE chain (step, base, head, tail, packed, data) AS (
    SELECT 0, base, head, tail, packed, data FROM texts WHERE sha = ?
    UNION ALL
    SELECT step + 1, t.base, t.head, t.tail, t.packed, t.data FROM chain JOIN texts AS t ON t.sha = chain.base
    LIMIT 1000000
) SELECT head, tail, packed, data FROM chain
"""
_INSERT = "INSERT OR IGNORE INTO texts VALUES (?, ?, ?, ?, ?, ?, ?)"


def read(database: Connection, sha: bytes) -> bytes | None:
    """None if it is absent or damaged. SQLite does not notice damage inside a value."""
    text = bytearray()
    try:
        for head, tail, packed, data in reversed(database.execute(_CHAIN, (sha,)).fetchall()):
            text[head : len(text) - tail] = zlib.decompress(data) if packed else data
    except (zlib.error, TypeError):
        return None
    return bytes(text) if hashlib.sha256(text).digest() == sha else None


def add_first(database: Connection, texts: Iterable[tuple[bytes, bytes]]) -> None:
    """The first versions of files, by digest. Packing them would double the time of a first `sync`."""
    rows = ((sha, None, 0, 0, 0, *(_packed(data) if len(data) > MIB else (False, data))) for sha, data in texts)
    database.executemany(_INSERT, rows)


def add(database: Connection, sha: bytes, data: bytes, base: bytes, base_size: int) -> None:
    """A later version, as a change to the one before if that is short and keeps the chain quick to read."""
    if _chain_of(database, sha) is not None:
        return
    if (chain := _chain_of(database, base)) is not None:
        head, tail = _shared_with(database, data, base, base_size)
        added = len(data) - head - tail
        chain += added + _LINK_COST + tail // 64
        if added < len(data) / 2 and chain <= max(len(data), 16 * _LINK_COST):
            database.execute(_INSERT, (sha, base, head, tail, chain, *_packed(data[head : head + added])))
            return
    database.execute(_INSERT, (sha, None, 0, 0, 0, *_packed(data)))


def drop_unused(database: Connection) -> None:
    """Nothing stays of a text that no version has. Those that were changes to it are stored whole first."""
    unused = database.execute("SELECT sha FROM texts EXCEPT SELECT sha FROM versions").fetchall()
    doomed = {sha for (sha,) in unused}
    for sha, base in database.execute("SELECT sha, base FROM texts WHERE base IS NOT NULL").fetchall():
        if base in doomed and sha not in doomed and (data := read(database, sha)) is not None:
            whole = "UPDATE texts SET base = NULL, head = 0, tail = 0, chain = 0, packed = ?, data = ? WHERE sha = ?"
            database.execute(whole, (*_packed(data), sha))
    database.executemany("DELETE FROM texts WHERE sha = ?", unused)


def is_extended(sha: bytes, size: int, data: bytes) -> bool:
    """Whether `data` begins with the text of this digest and size."""
    return len(data) >= size and hashlib.sha256(memoryview(data)[:size]).digest() == sha


def common_ends(old: bytes, new: bytes) -> tuple[int, int]:
    """How many bytes two texts share at their start, and how many more at their end."""
    view, shortest = memoryview(old), min(len(old), len(new))
    head = _longest(shortest, lambda low, high: new.startswith(view[low:high], low))
    return head, _longest(
        shortest - head, lambda low, high: new.endswith(view[len(old) - high : len(old) - low], 0, len(new) - low)
    )


def _longest(most: int, is_same: Callable[[int, int], bool]) -> int:
    low, high = 0, most
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if is_same(low, middle) else (low, middle - 1)
    return low


def _shared_with(database: Connection, data: bytes, base: bytes, base_size: int) -> tuple[int, int]:
    if base_size > _COMPARED_WHOLE:
        return base_size if is_extended(base, base_size, data) else 0, 0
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

"""Chooses the versions that leave the store next.

When it is full, the largest share goes first. A share is either one run's earlier versions, or one
workspace's copies of what is still on disk. What cannot be had again goes only when no share is
left: the last versions of deleted files, and then the versions that open findings name.
"""

import os
from collections.abc import Collection, Iterable, Iterator
from sqlite3 import Connection
from typing import NamedTuple

from runclerk.history.store import schema, versions
from runclerk.storage.folder import MIB, stamp_of

LOT_ROWS = 250
_LOT_BYTES = 4 * MIB
"""A lot is one transaction, and nothing else can use the store meanwhile."""
_TRIM_TO = 0.9
"""The share of the limit to trim to, so that a full store is not trimmed for each version."""
_DAY = 86400


class Row(NamedTuple):
    """A version that is to be dropped."""

    run: int
    is_last: bool
    file: bytes
    number: int
    sha: bytes
    ended: float | None
    size: int
    stamp: str
    address: bytes
    path: bytes
    relative: bytes
    cost: int
    is_named: bool
    """Whether an open finding names it."""


_IS_NAMED = """EXISTS (
    SELECT 1 FROM versions AS last WHERE last.run = versions.run AND last.is_last = 1
    AND last.file = versions.file AND last.overwrote = versions.number)"""
_COLUMNS = f"""
    run, is_last, file, number, sha, ended, size, stamp, address, path, relative,
    {schema.cost("versions")}, {_IS_NAMED}"""
_BY_RUN = "runs JOIN workspaces USING (address) CROSS JOIN versions ON run = id"
_IN_SCOPE = "(:address IS NULL OR address = :address)"


def _rows(database: Connection, tables: str, rest: str, **values: object) -> Iterator[Row]:
    query = f"SELECT {_COLUMNS} FROM {tables} WHERE {rest} LIMIT {LOT_ROWS}"
    return map(Row._make, database.execute(query, values))


def _by_index(index: str) -> str:
    return (
        f"versions INDEXED BY {index} CROSS JOIN runs ON id = run JOIN workspaces USING (address)"
    )


def _first(rows: Iterable[Row], wanted: float = _LOT_BYTES) -> list[Row]:
    """Return as many of the rows as it takes to free the wanted bytes, within one lot."""
    lot = []
    left = min(wanted, _LOT_BYTES)
    for row in rows:
        lot.append(row)
        left -= row.cost
        if left <= 0:
            break
    return lot


def expired(database: Connection, now: float, spared: Collection[str]) -> list[Row]:
    """Return a lot of versions that ended over `history_keep` ago, outside the spared workspaces.

    A version that is still on disk has not ended, and never expires.
    """
    addresses = {f"spared{index}": os.fsencode(each) for index, each in enumerate(spared)}
    names = ", ".join(f":{name}" for name in addresses)
    condition = f"""
        ended < :now - (SELECT min(keep) FROM workspaces) AND ended < :now - keep
        AND address NOT IN ({names}) AND NOT {_IS_NAMED}"""
    return _first(_rows(database, _by_index("versions_by_end"), condition, now=now, **addresses))


def too_frequent(database: Connection, now: float) -> list[Row]:
    """Return a lot of versions of files such as a heartbeat, which are thinned as they age."""
    for name, (period, age) in schema.THINNING.items():
        condition = f"{schema.is_brief(period)} AND ended < :before AND NOT {_IS_NAMED}"
        tables = _by_index(f"versions_within_{name}")
        lot = _first(_rows(database, tables, condition, before=now - age))
        if lot:
            return lot
    return []


def used(database: Connection, address: str | None = None) -> int:
    """Return the bytes that the store takes, or that one workspace's versions take in it."""
    if address is not None:
        query = "SELECT total(bytes) FROM usage JOIN runs ON id = run WHERE address = ?"
        return int(database.execute(query, (os.fsencode(address),)).fetchone()[0])
    query = "SELECT page_count - freelist_count FROM pragma_page_count, pragma_freelist_count"
    (pages,) = database.execute(query).fetchone()
    (in_bulk,) = database.execute("SELECT total(used) FROM bulk_files").fetchone()
    return int((pages - schema.EMPTY_PAGES) * schema.PAGE + in_bulk)


def is_over(database: Connection, limit: int, address: str | None) -> bool:
    return used(database) > limit and used(database, address) > limit


def over_limit(database: Connection, limit: int, address: str | None, now: float) -> list[Row]:
    """Return the next lot that a full store, or a workspace's full part of it, has to give up."""
    scope = os.fsencode(address) if address else None
    total = used(database, address)
    if total <= limit * _TRIM_TO:
        return []
    lot = _from_largest_share(database, scope, total - limit * _TRIM_TO, now)
    if lot or total <= limit:
        return lot
    last_resorts = (
        f"{schema.PRESENT} AND sha = x'' AND overwrote IS NULL",
        "is_last = 1 AND ended IS NOT NULL AND overwrote IS NULL ORDER BY "
        "(SELECT bytes FROM usage WHERE usage.run = id AND kind = 'deleted') DESC, ended",
        f"{schema.PRESENT} AND sha != x'' ORDER BY size DESC, time",
    )
    for condition in last_resorts:
        rows = _rows(database, _BY_RUN, f"{_IN_SCOPE} AND {condition}", address=scope)
        lot = _first(rows, total - limit)
        if lot:
            return lot
    condition = f"{_IN_SCOPE} AND is_last = 0 AND {_IS_NAMED} ORDER BY size DESC"
    named = list(_rows(database, _BY_RUN, condition, address=scope))
    return named[:1] if sum(row.cost for row in named) > limit else []


def _from_largest_share(
    database: Connection, scope: bytes | None, wanted: float, now: float
) -> list[Row]:
    """Return up to half of the largest share that has anything to give."""
    query = f"""
        SELECT kind, address, run, total(bytes) FROM usage JOIN runs ON id = run
        WHERE kind != 'deleted' AND {_IN_SCOPE}
        GROUP BY CASE kind WHEN 'present' THEN address ELSE run END ORDER BY 4 DESC"""
    for kind, address, run, size in database.execute(query, {"address": scope}).fetchall():
        if kind == "present":
            lot = _first(_copies_on_disk(database, address, now), min(wanted, size / 2))
        else:
            lot = _earlier_versions(database, run, wanted)
        if lot:
            return lot
    return []


def _earlier_versions(database: Connection, run: int, wanted: float) -> list[Row]:
    """Return the oldest versions of the file that takes the most room in a run."""
    query = "SELECT file, bytes FROM usage WHERE run = ? AND kind = 'earlier' ORDER BY bytes DESC"
    condition = f"id = :run AND is_last = 0 AND file = :file AND NOT {_IS_NAMED} ORDER BY number"
    for file, size in database.execute(query, (run,)).fetchall():
        rows = _rows(database, _BY_RUN, condition, run=run, file=file)
        lot = _first(rows, min(wanted, size / 2))
        if lot:
            return lot
    return []


def _copies_on_disk(database: Connection, address: bytes, now: float) -> Iterator[Row]:
    """Yield a workspace's copies of files that are on disk, the large and long unchanged first."""
    order = f"size * (max(0, :now - time) + {_DAY}) DESC"
    condition = f"address = :address AND {schema.PRESENT} AND sha != x'' ORDER BY {order}"
    return filter(_is_on_disk, _rows(database, _BY_RUN, condition, address=address, now=now))


def _is_on_disk(row: Row) -> bool:
    """Return whether the file is still as it was read. No pass may have seen its loss yet."""
    try:
        run = os.fsdecode(os.path.join(row.path, row.relative))
        status = os.lstat(versions.path_of_file(run, os.fsdecode(row.file)))
    except OSError:
        return False
    if not row.stamp:
        return status.st_size == row.size
    return versions.stamp_text(stamp_of(status)) == row.stamp


def have_copies_room(database: Connection, address: str, limit: int, scope: str | None) -> bool:
    """Return whether all the copies that a workspace had to give up would fit again."""
    query = (
        f"SELECT total(size) FROM {_BY_RUN} WHERE address = ? AND {schema.PRESENT} AND sha = x''"
    )
    (dropped,) = database.execute(query, (os.fsencode(address),)).fetchone()
    return bool(dropped and used(database, scope) + dropped < limit * _TRIM_TO)

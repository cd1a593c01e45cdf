"""Finds the machine lines that a stale copy of the narrative brought back.

A record has come back if it has a time, and the event log holds the same text, in the same order. A
record without a time may be a new event that reads alike, so it is always logged.
"""

import re
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

from runclerk.layouts.base import EventLog
from runclerk.model.context import RunContext
from runclerk.model.grammars import Span
from runclerk.schemas.metadata import Metadata
from runclerk.storage.system.identity import identity_of
from runclerk.storage.writes.sidecar import fingerprint

_TIME = re.compile(rb"\d{4}-\d\d-\d\d[Tt ]\d\d:\d\d:\d\d(?:\.\d+)?(?:[Zz]|[+-]\d\d:\d\d)?")
_MOST_COMPARED = 50_000
_MOVES_REMEMBERED = 100
_SAME_MOMENT = 2.0


def lines_of(records: bytes) -> list[bytes]:
    """Split at newlines only, and end the last line if it is open."""
    return [line + b"\n" for line in records.removesuffix(b"\n").split(b"\n")] if records else []


def _timed_records(data: bytes, spans: Sequence[Span]) -> dict[int, bytes]:
    records = enumerate(data[start:end] for start, end in spans[:_MOST_COMPARED])
    return {index: record for index, record in records if _TIME.search(record)}


def _mark(record: bytes) -> str:
    return fingerprint(record.strip().splitlines()[0])[:12]


def find_returned(
    run: RunContext, log: EventLog, data: bytes, spans: Sequence[Span]
) -> tuple[set[int], Metadata]:
    """Return the positions in `spans` of records that came back, and the metadata for this move."""
    records = _timed_records(data, spans)
    metadata: Metadata = {"lines_moved_at": run.now} if spans else {}
    if not records:
        return set(), metadata
    first = next(iter(records.values()))
    earlier = [
        mark for mark in run.open_folder.metadata.get("first_lines", []) if mark != _mark(first)
    ]
    metadata["first_lines"] = [*earlier, _mark(first)][-_MOVES_REMEMBERED:]
    if not run.folder.has_file(log.path) or _is_plain_append(run, first):
        return set(), metadata
    return _logged(run, log, records), metadata


def _is_plain_append(run: RunContext, first: bytes) -> bool:
    """Return whether the narrative is as the last move left it, with new events after that.

    A stale copy that is saved in place can look like that too, but then begins with the record that
    an earlier move began with. That record is still taken for a new event if it comes alone, or in
    the very second of the last move.
    """
    metadata = run.open_folder.metadata
    text = run.text()
    left = metadata.get("written", {}).get(run.narrative_name)
    if (
        not (left and "first_lines" in metadata)
        or fingerprint(memoryview(text)[: left["size"]]) != left["sha"]
    ):
        return False
    with suppress(FileNotFoundError), run.folder.open_file(run.narrative_name) as descriptor:
        if identity_of(descriptor) != left["identity"]:
            return False
    if _mark(first) not in metadata["first_lines"] or not text[left["size"] :].replace(first, b""):
        return True
    return abs(_time_of(first) - metadata["lines_moved_at"]) < _SAME_MOMENT


def _time_of(record: bytes) -> float:
    try:
        return datetime.fromisoformat(_TIME.findall(record)[0].decode().upper()).timestamp()
    except (ValueError, OverflowError):
        return 0


def _logged(run: RunContext, log: EventLog, records: dict[int, bytes]) -> set[int]:
    """Return the keys of the records that the log already holds.

    Records are matched with rows from the top down. Each row stands for one record only.
    """
    wanted = {index: _rows(log, record) for index, record in records.items()}
    places: dict[bytes, list[int]] = {row: [] for rows in wanted.values() for row in rows}
    with (
        run.folder.open_file(log.path) as descriptor,
        open(descriptor, "rb", closefd=False) as file,
    ):
        for number, line in enumerate(file):
            row = line.rstrip(b"\r\n")
            if row in places:
                places[row].append(number)
    logged = set()
    reached = -1
    for index, rows in wanted.items():
        # An ordered log is sorted by time, whatever the narrative's order was.
        place = -1 if log.ordered else reached
        for row in rows:
            position = bisect_right(places[row], place)
            if position == len(places[row]):
                break
            place = places[row].pop(position)
        else:
            logged.add(index)
            reached = place
    return logged


def _rows(log: EventLog, record: bytes) -> list[bytes]:
    return [row.rstrip(b"\r\n") for row in log.encode(lines_of(record.lstrip(b"\r\n")))]

"""Tells machine lines that an editor's stale copy brought back from new, identical ones.

A file that is the last cleaned version plus appended bytes holds only new events. In any other file, a
record has returned if the file repeats an earlier version up to it, or has it before the same next line.
It must also be in the event log already. In every other case it is logged, as it is while two runs have
one id: they share a memo, so it may describe the other's file.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from runclerk.layouts.base import EventLog
from runclerk.model.context import RunContext
from runclerk.model.grammars import Span, find_spans
from runclerk.schemas.errors import Busy
from runclerk.storage.identity import Identity, identity_of
from runclerk.storage.sidecar import fingerprint

_REMEMBERED = 1000
_NEXT_LINE = re.compile(rb"\s*([^\n]*)")

Marks = tuple[str, str]
"""Short digests of the file up to a record's end, and of the record with the line after it."""


def lines_of(records: bytes) -> list[bytes]:
    """Split at newlines only, and end the last line if it is open."""
    return [line + b"\n" for line in records.removesuffix(b"\n").split(b"\n")] if records else []


def _marks(data: bytes, spans: Sequence[Span]) -> Iterator[Marks]:
    prefix, position, view = hashlib.sha256(), 0, memoryview(data)
    for start, end in spans:
        prefix.update(view[position:end])
        position = end
        record, following = data[start:end].strip(), _NEXT_LINE.match(data, end)
        line = following[1].strip() if following else b""
        neighbours = fingerprint(record + b"\n" + line)[:16] if line and line != record else ""
        yield prefix.hexdigest()[:16], neighbours


def _identity(run: RunContext) -> Identity:
    try:
        with run.folder.open_file(run.narrative_name) as descriptor:
            return identity_of(descriptor)
    except FileNotFoundError:
        raise Busy(f"{run.narrative_name} is being replaced") from None


def sort_out(run: RunContext, log: EventLog, data: bytes, spans: Sequence[Span]) -> tuple[set[int], list[Marks]]:
    """The positions in `spans` of records that have returned, and what to remember for next time."""
    # In a copy of the folder every file has a new inode, which would make any append look like a save.
    moved = run.site.memo.get("moved", ()) if run.site.memo.get("moved_in") == run.site.identity else ()
    remembered: list[Marks] = [(prefix, neighbours) for prefix, neighbours in moved]
    last = run.site.memo.get("written", {}).get(run.narrative_name)
    returned: set[int] = set()
    if remembered and last and not run.twins:
        on_disk = run.text()  # `data` may have late bytes in its middle, which are no edit.
        extends = fingerprint(memoryview(on_disk)[: last["size"]]) == last["sha"]
        if not extends or last["identity"] != _identity(run):
            returned = _repeats(data, spans, remembered, by_neighbour=not extends)
    if returned:
        returned = _logged(run, log, data, spans, returned)
    marks = dict.fromkeys([*remembered, *_marks(data, spans[-_REMEMBERED:])])
    return returned, list(marks)[-_REMEMBERED:]


def expect_return(run: RunContext, data: bytes) -> None:
    """An earlier version is about to be restored. Its records have returned, however long ago they were logged."""
    spans = find_spans(data, run.policy.event_grammars, run.policy.event_patterns, complete=True)
    if spans:
        memo, name = run.site.memo, run.narrative_name
        earlier = memo.get("moved", []) if memo.get("moved_in") == run.site.identity else []
        marks = [*earlier, *map(list, _marks(data, spans[-_REMEMBERED:]))][-_REMEMBERED:]
        written = {name: {"sha": "", "size": 0, "identity": []}, **memo.get("written", {})}
        run.remember(moved=marks, moved_in=run.site.identity, written=written)


def _repeats(data: bytes, spans: Sequence[Span], remembered: list[Marks], *, by_neighbour: bool) -> set[int]:
    prefixes, neighbours = map(set, zip(*remembered, strict=True))
    covered, returned = -1, set()
    for index, (prefix, neighbour) in enumerate(_marks(data, spans)):
        covered = index if prefix in prefixes else covered
        if by_neighbour and neighbour and neighbour in neighbours:
            returned.add(index)
            if index + 1 < len(spans) and not data[spans[index][1] : spans[index + 1][0]].strip():
                returned.add(index + 1)  # That next line is a record too.
    return returned.union(range(covered + 1))


def _logged(run: RunContext, log: EventLog, data: bytes, spans: Sequence[Span], candidates: set[int]) -> set[int]:
    """Those that the log really holds. It may have been deleted, or be a new run's of the same name."""
    if not run.folder.has_file(log.path):
        return set()
    wanted = {
        index: [row.rstrip(b"\r\n") for row in log.encode(lines_of(data[spans[index][0] : spans[index][1]]))]
        for index in sorted(candidates)
    }
    sought = {row for rows in wanted.values() for row in rows}
    with run.folder.open_file(log.path) as descriptor, open(descriptor, "rb", closefd=False) as file:
        available = Counter(row for row in (line.rstrip(b"\r\n") for line in file) if row in sought)
    logged = set()
    for index, rows in wanted.items():
        if all(available[row] > 0 for row in rows):
            available.subtract(rows)
            logged.add(index)
    return logged


def note_clean_version(run: RunContext) -> None:
    """After an edit, what is appended to the edited file is new, like an append to the cleaned one."""
    written = run.site.memo.get("written", {})
    last, stamp, data = written.get(run.narrative_name), run.listing.files.get(run.narrative_name), run.text()
    if not last or not stamp or run.twins:
        return
    identity = _identity(run)
    if last["identity"] == identity and fingerprint(data[: last["size"]]) == last["sha"]:
        return
    # An editor that saves in place passes through shorter states, which must not become the base.
    if run.has_waited(run.mtime_of(run.narrative_name) or 0, min(run.policy.progress_quiet, 1)):
        version = {"sha": fingerprint(data), "size": len(data), "identity": identity, "foreign": True}
        run.remember(written={**written, run.narrative_name: version})

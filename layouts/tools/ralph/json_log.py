"""The event log of Ralph's flat dialect, which jj-flow appends to as well."""

import heapq
import io
import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any

from runclerk.layouts.base import EventLog
from runclerk.model import grammars
from runclerk.storage import documents

_TIMESTAMPED = re.compile(f"- ({grammars.TIMESTAMP}) (.*)", re.DOTALL)


def _fields(row: bytes) -> dict[str, Any]:
    try:
        fields = json.loads(row.decode(errors="replace"))
    except (ValueError, RecursionError):
        return {}
    return fields if isinstance(fields, dict) else {}


def _time_of(fields: dict[str, Any], otherwise: float) -> float:
    try:
        return datetime.fromisoformat(str(fields.get("ts")).upper()).timestamp()
    except (ValueError, OverflowError):
        return otherwise


def _timed(rows: Iterable[bytes], offset: int) -> Iterator[tuple[bool, float, bytes]]:
    """Yield (moved, time, row) for each whole row. A moved row is a note from `offset` on."""
    end = 0
    for row in rows:
        end += len(row)
        if row.endswith(b"\n"):
            fields = _fields(row)
            moved = end > offset + 1 and fields.get("type") == "note"
            # With no time, a moved row stays put.
            yield moved, _time_of(fields, math.inf if moved else 0), row


class JsonEventLog(EventLog):
    """An event log of JSON rows. jj's metrics are computed from these rows, in their order."""

    path = ".state/events.jsonl"
    ordered = True

    def encode(self, lines: Sequence[bytes]) -> list[bytes]:
        rows = []
        when = None
        for raw in lines:
            line = raw.rstrip(b"\r\n").decode(errors="surrogateescape")
            match = _TIMESTAMPED.fullmatch(line)
            when, message = match.groups() if match else (when, line.removeprefix("- "))
            row = {"ts": when, "type": "note", "message": message, "line": line}
            rows.append(
                documents.encode(json.dumps(row, ensure_ascii=False, separators=(",", ":")) + "\n")
            )
        return rows

    def is_in_order(self, rows: Iterable[bytes], offset: int) -> bool:
        latest = {False: -math.inf, True: -math.inf}
        for moved, when, _ in _timed(rows, offset):
            if moved and when < latest[False]:
                return False
            if not moved and when <= latest[True]:
                return False
            latest[moved] = max(latest[moved], when)
        return True

    def merge(self, log: bytes, offset: int) -> bytes:
        """Merge the moved rows and jj's rows by time, keeping the order within each.

        jj may have appended rows among the moved ones.
        """
        others = ((when, row) for moved, when, row in _timed(io.BytesIO(log), offset) if not moved)
        late = ((when, row) for moved, when, row in _timed(io.BytesIO(log), offset) if moved)
        merged = io.BytesIO()
        merged.writelines(row for _, row in heapq.merge(others, late, key=lambda pair: pair[0]))
        merged.write(log[log.rfind(b"\n") + 1 :])
        return merged.getvalue()

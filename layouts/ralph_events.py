"""The event log of Ralph's flat dialect, which jj-flow appends to as well."""

import heapq
import json
import math
import re
from collections.abc import Sequence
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


def _time_of(row: bytes, otherwise: float) -> float:
    try:
        return datetime.fromisoformat(str(_fields(row).get("ts")).upper()).timestamp()
    except (ValueError, OverflowError):
        return otherwise


class JsonEventLog(EventLog):
    """jj's metrics are computed from these rows, in their order."""

    path = ".state/events.jsonl"
    ordered = True

    def encode(self, lines: Sequence[bytes]) -> list[bytes]:
        rows, when = [], None
        for raw in lines:
            line = raw.rstrip(b"\r\n").decode(errors="surrogateescape")
            match = _TIMESTAMPED.fullmatch(line)
            when, message = match.groups() if match else (when, line.removeprefix("- "))
            row = {"ts": when, "type": "note", "message": message, "line": line}
            rows.append(documents.encode(json.dumps(row, ensure_ascii=False, separators=(",", ":")) + "\n"))
        return rows

    def merge(self, log: bytes, offset: int) -> bytes:
        """By time, keeping the order of jj's rows and that of the moved ones. jj may have appended among those."""
        cut, end = log.rfind(b"\n", 0, offset + 1) + 1, log.rfind(b"\n") + 1
        settled = [(_time_of(row, 0), row) for row in log[:cut].splitlines(keepends=True)]
        moved = []
        for row in log[cut:end].splitlines(keepends=True):
            if _fields(row).get("type") == "note":
                moved.append((_time_of(row, math.inf), row))  # With no time, a row stays where it was put.
            else:
                settled.append((_time_of(row, 0), row))
        return b"".join(row for _, row in heapq.merge(settled, moved, key=lambda pair: pair[0])) + log[end:]

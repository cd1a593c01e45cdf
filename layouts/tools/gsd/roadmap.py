"""Reads which phases GSD's roadmap has closed."""

import re
from collections.abc import Iterable

from runclerk.layouts.progress import tasks

_NUMBER = r"(?:[A-Z]+-)?(\d+[A-Za-z]?(?:\.\d+)*)"
_BOX = re.compile(rf"\s*[-*+]\s+\[([^\]])\]\W*phase\s+{_NUMBER}\b", re.IGNORECASE)
_NAMED = re.compile(rf"[\Wx]*phase\s+{_NUMBER}\b", re.IGNORECASE)
_TABLE_ROW = re.compile(rf"\|\W*(?:phase\s+)?{_NUMBER}[.:]?\s[^|]*(\|.*)", re.IGNORECASE)
_COMPLETE_CELL = re.compile(r"\|\W*(?:completed?|done|shipped)\W*\|", re.IGNORECASE)


def _plain(number: str) -> str:
    """Return a phase's number without leading zeros, since folders have them and roadmaps not."""
    return re.sub(r"\b0+(?=\d)", "", number).lower()


def number_of(folder: str) -> str | None:
    """Return the number of the phase that has this folder."""
    match = re.match(rf"{_NUMBER}(?:-|$)", folder)
    return match and _plain(match[1])


def closed_phases(roadmap: bytes, shipped: Iterable[bytes]) -> frozenset[str]:
    """Return the phases that the roadmap has closed, or that of a milestone which was shipped.

    A later milestone may use a number again, so the roadmap decides for each phase that it names.
    """
    lines = list(tasks.lines_of(roadmap, fenced=False))
    matches = (_NAMED.match(line) or _TABLE_ROW.match(line) for line in lines)
    named = {_plain(match[1]) for match in matches if match}
    earlier = {number for each in shipped for number in _closed_in(each)}
    return _closed_in(roadmap) | (earlier - named)


def _closed_in(roadmap: bytes) -> frozenset[str]:
    """Return the phases with a ticked box, or with no box and a table row that says complete."""
    boxes: dict[str, bool] = {}
    rows = set()
    for line in tasks.lines_of(roadmap, fenced=False):
        box = _BOX.match(line)
        row = _TABLE_ROW.match(line)
        if box:
            number = _plain(box[2])
            boxes[number] = boxes.get(number, True) and box[1] in "xX"
        elif row and _COMPLETE_CELL.search(row[2]):
            rows.add(_plain(row[1]))
    return frozenset(number for number in {*boxes, *rows} if boxes.get(number, True))

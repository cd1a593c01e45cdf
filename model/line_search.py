"""Finds the lines that match a regular expression in a stream of bytes."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from re import _constants as ops  # type: ignore[attr-defined]
from re import _parser  # type: ignore[attr-defined]
from typing import Any

_LONGEST_LINE = 8 << 20
"""A longer line is searched in pieces, which keeps memory bounded."""
_SHORTEST_NEEDLE = 3


class LineSearch:
    def __init__(self, pattern: str, *, ignore_case: bool) -> None:
        """Compile the pattern. Raise re.error if it is not valid."""
        self._regex = re.compile(pattern, re.MULTILINE | (re.IGNORECASE if ignore_case else 0))
        self._folds_case = bool(self._regex.flags & re.IGNORECASE)
        needles = _needles(_parser.parse(pattern))
        self._needles = [(each.lower() if self._folds_case else each).encode() for each in needles]

    def matches(self, chunks: Iterable[bytes]) -> Iterator[tuple[int, str]]:
        """Yield each matching line with its number.

        The search stops at a chunk with a NUL byte, which marks a binary file.
        """
        number = 1
        rest = b""
        for chunk in chunks:
            if b"\0" in chunk:
                return
            data = rest + chunk
            end = data.rfind(b"\n") + 1
            if not end and len(data) > _LONGEST_LINE:
                end = len(data)
            lines = data[:end]
            rest = data[end:]
            yield from self._in_lines(lines, number)
            number += lines.count(b"\n")
        yield from self._in_lines(rest, number)

    def _in_lines(self, data: bytes, number: int) -> Iterator[tuple[int, str]]:
        if self._needles:
            candidates = self._with_a_needle(data, number)
        else:
            lines = data.removesuffix(b"\n").split(b"\n") if data else []
            candidates = enumerate(lines, number)
        for number, raw in candidates:
            encoding = "utf-8-sig" if number == 1 else "utf-8"
            line = raw.decode(encoding, "surrogateescape").removesuffix("\r")
            if self._regex.search(line):
                yield number, line

    def _with_a_needle(self, data: bytes, number: int) -> Iterator[tuple[int, bytes]]:
        """Yield the lines that contain a needle, with their numbers.

        Looking for fixed text is many times faster than trying the expression on each line.
        """
        haystack = data.lower() if self._folds_case else data
        spans = {}
        for needle in self._needles:
            end = 0
            while (found := haystack.find(needle, end)) >= 0:
                end = haystack.find(b"\n", found) + 1 or len(data)
                spans[haystack.rfind(b"\n", 0, found) + 1] = end
        counted = 0
        for start in sorted(spans):
            number = number + data.count(b"\n", counted, start)
            counted = start
            yield number, data[start : spans[start]].removesuffix(b"\n")


def _needles(parsed: Iterable[tuple[Any, Any]]) -> list[str]:
    """Return pieces of ASCII text, one of which is in every match.

    The list is empty if the expression has no such pieces.
    """
    choices: list[list[str]] = []
    for is_text, items in groupby(parsed, lambda item: item[0] is ops.LITERAL and item[1] < 128):
        if is_text:
            choices.append(["".join(chr(code) for _, code in items)])
            continue
        for kind, value in items:
            if kind is ops.SUBPATTERN and not value[1]:  # A group that sets no flags.
                choices.append(_needles(value[3]))
            elif kind is ops.BRANCH:
                branches = [_needles(branch) for branch in value[1]]
                if all(branches):
                    choices.append([needle for branch in branches for needle in branch])
    usable = [choice for choice in choices if choice and min(map(len, choice)) >= _SHORTEST_NEEDLE]
    return max(usable, key=lambda choice: min(map(len, choice)), default=[])

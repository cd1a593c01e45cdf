"""Finds the lines that match a regular expression in a stream of bytes."""

import codecs
import re
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from re import _constants as ops  # type: ignore[attr-defined]
from re import _parser  # type: ignore[attr-defined]
from typing import Any

from runclerk.schemas.errors import RunclerkError

_LONGEST_LINE = 8 << 20
"""A longer line is searched in pieces, which keeps memory bounded."""
_OVERLAP = 1 << 20
"""How many characters two such pieces share. A match of up to half of that lies whole in one."""
_AROUND_MATCH = 200
"""Of a line that is that long or holds a NUL, so many characters are shown around the match."""
_LOOKS_AHEAD = re.compile(r"\$|\\[ZbB]|\(\?[=!]")
_SHORTEST_NEEDLE = 3
_SAMPLE = 16384


class LineTooLong(RunclerkError):
    """A line may hold a match that is longer than the pieces in which it was searched."""


class LineSearch:
    def __init__(self, pattern: str, *, ignore_case: bool) -> None:
        """Compile the pattern. Raise re.error if it is not valid."""
        self._regex = re.compile(pattern, re.MULTILINE | (re.IGNORECASE if ignore_case else 0))
        self._folds_case = bool(self._regex.flags & re.IGNORECASE)
        parsed = _parser.parse(pattern)
        self._choices = [
            [(each.lower() if self._folds_case else each).encode() for each in choice]
            for choice in _needle_choices(parsed)
        ]
        self._needles = self._choices[0] if self._choices else []
        self._looks_ahead = bool(_LOOKS_AHEAD.search(pattern))
        self._may_span_pieces = parsed.getwidth()[1] > _OVERLAP // 2

    def matches(self, chunks: Iterable[bytes]) -> Iterator[tuple[int, str]]:
        """Yield each matching line with its number.

        At the end, raise LineTooLong if some line could not be judged.
        """
        number = 1
        rest = b""
        doubtful = None
        stream = iter(chunks)
        for chunk in stream:
            data = rest + chunk
            if len(data) > _LONGEST_LINE and b"\n" not in data:
                line = _LongLine(data, stream)
                excerpt, is_sure = self._in_long_line(line)
                if excerpt is not None:
                    yield number, excerpt
                elif not is_sure:
                    doubtful = doubtful or number
                number += 1
                data = line.remainder
            end = data.rfind(b"\n") + 1
            lines = data[:end]
            rest = data[end:]
            yield from self._in_lines(lines, number)
            number += len(lines) - len(lines.replace(b"\n", b""))  # Twice as fast as `count`.
        yield from self._in_lines(rest, number)
        if doubtful:
            raise LineTooLong(f"line {doubtful} is too long to be sure that it has no match")

    def _in_long_line(self, line: "_LongLine") -> tuple[str | None, bool]:
        """Return the text around the line's first match, if any, and whether that is sure."""
        excerpt = None
        has_needle = not self._needles
        text = ""
        start = 0
        for piece, is_last in line.pieces():
            if excerpt is not None:
                continue
            if len(text) > _OVERLAP:
                # The start of the overlap is only there to look back at, so `^` cannot match.
                text = text[-_OVERLAP:]
                start = _OVERLAP // 4
            text += piece
            haystack = text.lower() if self._folds_case else text
            has_needle = has_needle or any(each.decode() in haystack for each in self._needles)
            match = self._regex.search(text, start) if has_needle else None
            # Near a piece's end, `$` and the like would take that for the line's end.
            is_cut = self._looks_ahead and not is_last
            if match and not (is_cut and match.end() > len(text) - _OVERLAP // 4):
                excerpt = _excerpt(match)
        return excerpt, not (has_needle and self._may_span_pieces)

    def _in_lines(self, data: bytes, number: int) -> Iterator[tuple[int, str]]:
        if self._needles:
            candidates = self._with_a_needle(data, number)
        else:
            lines = data.removesuffix(b"\n").split(b"\n") if data else []
            candidates = enumerate(lines, number)
        for number, raw in candidates:
            encoding = "utf-8-sig" if number == 1 else "utf-8"
            line = raw.decode(encoding, "surrogateescape").removesuffix("\r")
            match = self._regex.search(line)
            if match:
                yield number, _excerpt(match) if "\0" in line else line

    def _with_a_needle(self, data: bytes, number: int) -> Iterator[tuple[int, bytes]]:
        """Yield the lines that contain a needle, with their numbers.

        Looking for fixed text is many times faster than trying the expression on each line.
        """
        needles = self._needles
        if len(self._choices) > 1:
            sample = data[:_SAMPLE].lower() if self._folds_case else data[:_SAMPLE]
            needles = min(self._choices, key=lambda choice: sum(map(sample.count, choice)))
        has_letters = any(needle != needle.upper() for needle in needles)
        haystack = data.lower() if self._folds_case and has_letters else data
        spans = {}
        for needle in needles:
            end = 0
            while (found := haystack.find(needle, end)) >= 0:
                end = haystack.find(b"\n", found) + 1 or len(data)
                spans[haystack.rfind(b"\n", 0, found) + 1] = end
        counted = 0
        for start in sorted(spans):
            number = number + data.count(b"\n", counted, start)
            counted = start
            yield number, data[start : spans[start]].removesuffix(b"\n")


class _LongLine:
    """One line of a stream, read a piece at a time."""

    def __init__(self, start: bytes, stream: Iterator[bytes]) -> None:
        self._chunks = chain([start], stream)
        self.remainder = b""
        """What came after the line in its last chunk."""

    def pieces(self) -> Iterator[tuple[str, bool]]:
        """Yield the line's text in pieces, each with whether it is the last."""
        decoder = codecs.getincrementaldecoder("utf-8-sig")("surrogateescape")
        text = ""
        for chunk in self._chunks:
            piece, line_end, self.remainder = chunk.partition(b"\n")
            text += decoder.decode(piece)
            if line_end:
                break
            yield text[:-1], False  # The last character may be the CR of a CRLF.
            text = text[-1:]
        yield (text + decoder.decode(b"", final=True)).removesuffix("\r"), True


def _excerpt(match: re.Match[str]) -> str:
    """Return the start of a match with the text around it, up to any NUL on either side."""
    text = match.string
    end = min(match.end(), match.start() + _AROUND_MATCH)
    before = text[max(0, match.start() - _AROUND_MATCH) : match.start()].rpartition("\0")[2]
    after = text[end : end + _AROUND_MATCH].partition("\0")[0]
    return before + text[match.start() : end] + after


def _needle_choices(parsed: Iterable[tuple[Any, Any]]) -> list[list[str]]:
    """Return lists of ASCII text. Of each list, some piece is in every match.

    Those with the longest pieces come first. Which is the rarest depends on what is searched.
    """
    choices: list[list[str]] = []
    for is_text, items in groupby(parsed, lambda item: item[0] is ops.LITERAL and item[1] < 128):
        if is_text:
            choices.append(["".join(chr(code) for _, code in items)])
            continue
        for kind, value in items:
            if kind is ops.SUBPATTERN and not value[1]:  # A group that sets no flags.
                choices += _needle_choices(value[3])
            elif kind is ops.BRANCH:
                branches = [_needle_choices(branch) for branch in value[1]]
                if all(branches):
                    choices.append([needle for branch in branches for needle in branch[0]])
    usable = [choice for choice in choices if min(map(len, choice)) >= _SHORTEST_NEEDLE]
    return sorted(usable, key=lambda choice: -min(map(len, choice)))

"""Adds the lines around each match, for `grep -C`."""

from collections.abc import Callable, Iterable, Iterator

Line = tuple[int, str, bool]
"""Its number, its text, and whether it matched."""
_LONGEST_SHOWN = 2000


class _Lines:
    """Reads chosen lines from a stream, in rising order."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._data = b""
        self._position = 0
        self._number = 1

    def _read_line(self) -> bytes | None:
        """Return the start of the next line, or None at the end."""
        line = b""
        while (end := self._data.find(b"\n", self._position)) < 0:
            line = (line + self._data[self._position :])[:_LONGEST_SHOWN]
            self._data = next(self._chunks, b"")
            self._position = 0
            if not self._data:
                return line or None
        line += self._data[self._position : end]
        self._position = end + 1
        return line[:_LONGEST_SHOWN]

    def between(self, first: int, last: int) -> Iterator[Line]:
        """Yield the lines from `first` to `last`, apart from any that have been passed."""
        while self._number <= last:
            line = self._read_line()
            if line is None:
                return
            self._number += 1
            if self._number > first:
                text = line.decode("utf-8-sig", "surrogateescape").removesuffix("\r")
                yield self._number - 1, text, False


def with_context(
    matches: Iterable[tuple[int, str]], count: int, read_again: Callable[[], Iterator[bytes]]
) -> Iterator[Line]:
    """Yield each match with up to `count` lines on either side, and no line twice."""
    lines = None
    last = 0
    for number, text in matches:
        if count:
            lines = lines or _Lines(read_again())
            if last:
                yield from lines.between(last + 1, min(last + count, number - 1))
            yield from lines.between(max(last + 1, number - count), number - 1)
        yield number, text, True
        last = number
    if lines:
        yield from lines.between(last + 1, last + count)

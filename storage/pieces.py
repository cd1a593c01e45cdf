"""Bytes that are written, compared or hashed a piece at a time, so that no second copy of them is in memory."""

import hashlib
import os
from collections.abc import Callable, Iterator
from itertools import chain

PIECE = 1 << 20


class Pieces:
    """They can be gone through more than once."""

    def __init__(self, size: int, each: Callable[[], Iterator[bytes | memoryview]]) -> None:
        self._size = size
        self.each = each

    def __len__(self) -> int:
        return self._size


Data = bytes | memoryview | Pieces


def each(data: Data) -> Iterator[bytes | memoryview]:
    return data.each() if isinstance(data, Pieces) else iter((data,))


def concatenated(*parts: Data) -> Data:
    """What is small becomes plain bytes, which take one write."""
    whole = Pieces(sum(map(len, parts)), lambda: chain.from_iterable(map(each, parts)))
    return whole if len(whole) > PIECE else b"".join(whole.each())


def spaces(count: int) -> Data:
    return (
        concatenated(*[b" " * PIECE] * (count // PIECE), b" " * (count % PIECE))
        if count > PIECE
        else b" " * count
    )


def lines_in(descriptor: int, size: int) -> Pieces:
    """The start of a file, cut at line ends: another appender may get in between two pieces."""

    def read() -> Iterator[bytes]:
        offset = 0
        while piece := os.pread(descriptor, min(PIECE, size - offset), offset):
            piece = piece[: piece.rfind(b"\n") + 1] or piece
            offset += len(piece)
            yield piece

    return Pieces(size, read)


def sha_of(data: Data) -> str:
    digest = hashlib.sha256()
    for piece in each(data):
        digest.update(piece)
    return digest.hexdigest()


def count_same(descriptor: int, offset: int, data: Data) -> int:
    """How much of `data` the file holds from `offset` on: all of it, as much as the file has, or -1 if they differ."""
    same = 0
    for piece in each(data):
        for start in range(0, len(piece), PIECE):
            wanted = bytes(piece[start : start + PIECE])
            found = os.pread(descriptor, len(wanted), offset + same)
            if not wanted.startswith(found):
                return -1
            same += len(found)
            if len(found) < len(wanted):
                return same
    return same

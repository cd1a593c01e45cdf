"""Writes, compares and hashes bytes a piece at a time, to avoid a second copy in memory."""

import hashlib
import os
from collections.abc import Callable, Iterator
from itertools import chain

PIECE = 1 << 20


class Pieces:
    """Bytes of a known size that come in pieces, and can be iterated more than once."""

    def __init__(self, size: int, each: Callable[[], Iterator[bytes | memoryview]]) -> None:
        self._size = size
        self.each = each

    def __len__(self) -> int:
        return self._size


Data = bytes | memoryview | Pieces


def each(data: Data) -> Iterator[bytes | memoryview]:
    """Iterate over the pieces of `data`. Plain bytes are one piece."""
    return data.each() if isinstance(data, Pieces) else iter((data,))


def concatenated(*parts: Data) -> Data:
    """Join the parts without copying them. A small result is plain bytes, which take one write."""
    whole = Pieces(sum(map(len, parts)), lambda: chain.from_iterable(map(each, parts)))
    return whole if len(whole) > PIECE else b"".join(whole.each())


def spaces(count: int) -> Data:
    """Return `count` spaces, in pieces if they are many."""
    if count > PIECE:
        whole_pieces = [b" " * PIECE] * (count // PIECE)
        return concatenated(*whole_pieces, b" " * (count % PIECE))
    return b" " * count


def lines_in(descriptor: int, size: int) -> Pieces:
    """Return the first `size` bytes of a file, in pieces that are cut at line ends.

    When the pieces are appended elsewhere, another appender may get in between two of them.
    """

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
    """Return how many bytes of `data` the file holds from `offset` on, or -1 if they differ.

    The count is less than `len(data)` if the file ends first.
    """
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

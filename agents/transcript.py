"""Follows a transcript in JSON lines. It may be many gigabytes, so only its ends are read."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Any, BinaryIO

from runclerk.agents.edits import Edits
from runclerk.agents.protocol import Turn

DAMAGE = (
    OSError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    RecursionError,
    OverflowError,
)
"""What a file raises that is unreadable, or not in the form that a client's module expects."""
LONGEST_ROW = 1 << 20
_SHORT_TAIL = 128 << 10
_LONG_TAIL = 4 << 20


@contextmanager
def opened(path: str) -> Iterator[BinaryIO]:
    """Open a client's file for reading, without waiting if it is a pipe."""
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        yield file


def tail(path: str, size: int) -> bytes:
    """Return the last bytes of a file, or nothing if it cannot be read."""
    with suppress(OSError), opened(path) as file:
        return os.pread(file.fileno(), size, max(0, os.fstat(file.fileno()).st_size - size))
    return b""


def seconds(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()


class Transcript:
    """What a transcript has said so far. Each client's subclass interprets the rows."""

    marks: tuple[bytes, ...] = ()
    """A row is parsed only if it has one of these."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.is_known = False
        """Whether its first row is in the expected form."""
        self.edits = Edits()
        self.turn: Turn = "ended"
        self.since = 0.0
        self.began = 0.0
        self.changed = 0.0
        self._reach = _SHORT_TAIL
        self._position = 0
        self._stamp = 0, 0

    def take_first(self, row: Any) -> None:
        """Interpret the first row, or raise if this is not such a transcript."""

    def take(self, row: Any) -> None:
        """Interpret a later row."""

    def skip_rows(self) -> None:
        """Allow for rows that will not be read."""

    def enter(self, turn: Turn, timestamp: str | None) -> None:
        if turn != self.turn or not self.since:
            self.turn = turn
            self.since = seconds(timestamp) if timestamp else self.changed

    def look_further_back(self) -> None:
        """Read a longer tail, once. That is worth it for an agent that is alive or was killed."""
        if self._reach < _LONG_TAIL:
            self._reach = _LONG_TAIL
            if self._position > _SHORT_TAIL:
                self._stamp = 0, 0
                self.update()

    def update(self) -> None:
        """Read the rows that are new. Damage costs only the row or the file that has it."""
        try:
            status = os.stat(self.path)
            self.changed = status.st_mtime
            inode, size = self._stamp
            if (status.st_ino, status.st_size) == self._stamp:
                return
            self._stamp = status.st_ino, status.st_size
            with opened(self.path) as file:
                if inode != status.st_ino or status.st_size < size or not self.is_known:
                    self._start(file)
                self._read_to(file, status.st_size)
        except DAMAGE:
            self.is_known = False

    def _start(self, file: BinaryIO) -> None:
        self.turn = "ended"
        self.since = 0
        self._position = 0
        self.take_first(_parsed(file.readline(LONGEST_ROW)))
        self.is_known = True

    def _read_to(self, file: BinaryIO, end: int) -> None:
        if end - self._position > self._reach:
            self._position = end - self._reach
            self.skip_rows()
        file.seek(self._position)
        while self._position < end:
            line = file.readline(LONGEST_ROW)
            if len(line) < LONGEST_ROW and not line.endswith(b"\n"):
                return  # The rest of it is still to come.
            self._position += len(line)
            if any(mark in line for mark in self.marks):
                with suppress(*DAMAGE):
                    self.take(json.loads(line))


def _parsed(line: bytes) -> Any:
    with suppress(ValueError):
        return json.loads(line)
    return None

"""The log that a run's machine lines move to.

A layout whose tool reads another format subclasses it.
"""

from collections.abc import Iterable, Sequence


class EventLog:
    """Where a run's machine lines go, and in what form."""

    path = ".state/events.log"
    ordered = False
    """Whether its readers need older lines first."""

    def encode(self, lines: Sequence[bytes]) -> list[bytes]:
        """Return one row for each line. Every line ends in a newline."""
        return list(lines)

    def is_in_order(self, rows: Iterable[bytes], offset: int) -> bool:
        """Return True if `merge` is sure to change nothing.

        A long log then need not be held in memory.
        """
        return False

    def merge(self, log: bytes, offset: int) -> bytes:
        """Return the log with the rows that were moved in, from `offset` on, put in order."""
        return log

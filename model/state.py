"""What is known of a run: the state in its own files, and the summary that lists of runs show."""

from typing import Literal, NamedTuple

Life = Literal["active", "finished", "unknown", "broken"]


class RunState(NamedTuple):
    """What a run's own files say about it."""

    status: str
    life: Life
    title: str = ""
    phase: str = ""
    declared_at: float | None = None
    """The mtime of its state file; None if it has none."""
    extra: tuple[tuple[str, str], ...] = ()
    untouched: bool = False
    """Listed, but no job may act on it."""
    progress: tuple[int, int] | None = None
    """How many of its tasks are done, and of how many."""


class Summary(NamedTuple):
    """What the overview, `status` and `runs` show of a run."""

    relative: str
    status: str
    life: Life
    title: str
    phase: str
    heading: str
    has_narrative: bool
    artifacts: int
    last_change: float
    saved: int
    extra: dict[str, str]

    @property
    def finished(self) -> bool:
        return self.life == "finished"

    @property
    def id(self) -> str:
        return self.extra.get("id") or self.relative.rpartition("/")[2]


def words(value: object) -> str:
    """A state file's value as one line of display text."""
    return "" if value is None else " ".join(str(value)[:500].split())

"""What is known of a run: the state in its own files, and the summary that lists of runs show."""

from typing import Literal, NamedTuple

Life = Literal["active", "finished", "unknown", "broken"]
Condition = Literal["running", "blocked", "failed", "stopped"]
"""What a status says beyond active or finished, by its layout's words."""
Activity = Literal["working", "idle", "stalled", "blocked", "finished", "failed"]
WORKING_FOR = 120
"""A run counts as working for so many seconds after a write."""


class RunState(NamedTuple):
    """What a run's own files say about it."""

    status: str
    """The word to show, usually the tool's own. Jobs go by `life`."""
    life: Life
    title: str = ""
    phase: str = ""
    """The step that it has reached, for a tool that names one beside the status."""
    declared_at: float | None = None
    """The mtime of its state file; None if it has none."""
    extra: tuple[tuple[str, str], ...] = ()
    """Named values for the layout's own hooks and overview columns.

    runclerk itself reads `id`, `group` and `slug`.
    """
    untouched: bool = False
    """Listed, but no job may act on it."""
    progress: tuple[int, int] | None = None
    """How many of its tasks are done, and of how many."""
    says_nothing: bool = False
    """Whether its files give no status, so that `finish_after` applies.

    That setting also applies to any run with no `declared_at`.
    """
    why: str = ""
    """What keeps it open, in a few words. A run that has this is never finished."""
    overrules_tasks: bool = False
    """Whether it was closed on purpose, although tasks may be open."""
    reason: str = ""
    """Its tool's own words on why it is blocked, paused, stopped or failed."""
    waits_for_person: bool = False
    """Whether it is blocked although its status does not say so."""


class Summary(NamedTuple):
    """What the overview, `status` and `runs` show of a run."""

    relative: str
    status: str
    life: Life
    title: str
    phase: str
    heading: str
    """The narrative's latest section heading."""
    has_narrative: bool
    artifacts: int
    last_change: float
    saved: int
    """Bytes saved by compression."""
    extra: dict[str, str]
    progress: tuple[int, int] | None = None
    size: int = 0
    """The size of its files in bytes, without the manifest."""
    narrative: str = "progress.md"
    condition: Condition | None = None
    last_write: float = 0
    """As `last_change`, but an event log that only the run's tool writes counts too."""
    stalls_at: float | None = None
    """When it counts as stalled; None unless its own state says that it is running."""
    denied: int = 0
    """The mode bits of those who may not read the files that this was taken from."""
    why: str = ""
    reason: str = ""
    is_from_git: bool = False
    """Whether its last write was git's."""
    is_checkout_busy: bool = False
    """Whether only the work elsewhere in its checkout keeps it from stalling."""
    touched: float = 0
    """The newest mtime of its files, whoever wrote them."""
    dismissed: str = ""
    """How it stood when a person last dismissed it."""

    @property
    def finished(self) -> bool:
        return self.life == "finished"

    @property
    def id(self) -> str:
        return self.extra.get("id") or self.relative.rpartition("/")[2]


def words(value: object) -> str:
    """Return a state file's value as one line of display text."""
    return "" if value is None else " ".join(str(value)[:500].split())

"""What each client's module provides, and what it says about one conversation."""

from collections.abc import Iterable
from typing import Literal, NamedTuple, Protocol

Turn = Literal["working", "question", "permission", "ended"]
"""Where a conversation stands. With `question` and `permission`, it waits for a person."""

RECENT = 3 * 86400
"""A conversation is read if it was written to within so many seconds."""
MOST_SESSIONS = 30
"""The most conversations that are read of one client, besides any that it is known to have open."""


class Session(NamedTuple):
    """One conversation with an agent."""

    client: str
    id: str
    folder: str
    """Its working folder."""
    title: str
    turn: Turn
    since: float
    """When `turn` began."""
    began: float
    last_sign: float
    """When it was last known to be alive."""
    is_alive: bool
    pid: int | None
    paths: tuple[str, ...]
    """The files that it wrote last, the newest first."""
    works_until: float = 0
    """Until when it counts as working, although its turn or its process has ended."""


class Client(Protocol):
    """Reads one client's files. It may remember what it has read between calls."""

    name: str
    label: str
    """The name that people know it by."""
    folder: str
    """Where its files are. It is not asked while that does not exist."""

    def sessions(self, now: float) -> Iterable[Session]:
        """Return the recent conversations, whether or not they are alive."""

"""A `[[hooks]]` entry of the settings."""

from typing import NamedTuple

EVENTS = ("finished", "failed", "blocked", "stalled", "overwritten")
TIME_LIMIT = 30.0


class Hook(NamedTuple):
    on: tuple[str, ...]
    run: tuple[str, ...]
    """The program and its arguments."""
    timeout: float = TIME_LIMIT

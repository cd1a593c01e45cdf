"""A change in a run's life, as the activity log records it."""

from typing import Literal, NamedTuple

Stage = Literal["active", "stalled", "blocked", "finished", "failed"]
TransitionKind = Literal["appeared", "moved", "gone", "overwritten", Stage]
"""A stage is the one that the run has just entered. A run that is first seen in any stage has only `appeared`."""


class Transition(NamedTuple):
    time: float
    transition: TransitionKind
    workspace: str
    key: str
    """The run's identity in its workspace. It stays the same through a move, but not through a rename."""
    path: str
    status: str = ""
    title: str = ""
    previous_key: str | None = None
    previous_path: str | None = None
    """Where it was before, for `moved`."""

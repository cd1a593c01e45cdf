"""A change in a run's life, as the activity log records it."""

from typing import Literal, NamedTuple

Stage = Literal["active", "stalled", "blocked", "finished", "failed"]
TransitionKind = Literal["appeared", "moved", "gone", "overwritten", Stage]
"""What happened to a run. A stage means that the run has just entered it.

A run that is first seen in any stage has only `appeared`.
"""


class Transition(NamedTuple):
    time: float
    transition: TransitionKind
    workspace: str
    key: str
    """The run's identity in its workspace. A move leaves it the same, but a rename does not."""
    path: str
    status: str = ""
    title: str = ""
    previous_key: str | None = None
    previous_path: str | None = None
    """Where it was before, for `moved`."""
    is_news: bool = True
    """False if git brought it about, or if it only says that runclerk has found the run."""

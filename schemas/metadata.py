"""What runclerk remembers about a run or a workspace between passes.

Losing it makes runclerk more careful.
"""

from typing import Any, TypedDict

Move = TypedDict(
    "Move",
    {"from": str, "to": str, "home": str, "at": float, "done": bool, "links": list[list[str]]},
    total=False,
)
"""A run's last move. It is `done` once the follow-up at the new place has been made.

`home` is where the run would be without runclerk.
`links` lists the links to change until then: each one's path, its old text and its new text.
"""


class Metadata(TypedDict, total=False):
    """Stored as JSON under these names. A key that is set to None is removed."""

    # Of a run
    move: Move
    compressed: dict[str, list[Any]]
    """By original path: its digest, its size, and the digest of its `.gz`."""
    written: dict[str, dict[str, Any]]
    """By path: the digest, size and identity of a rewritten file as it was last left."""
    moved: list[Any]
    """Release 0.1.0 set this once it had moved machine lines."""
    lines_moved_at: float
    first_lines: list[str]
    """A short digest of the first machine line of each recent move.

    A stale copy begins with one of those lines.
    """
    successor: str
    """Where a later run with this id was moved to, under another name."""
    move_asked_for: list[int] | None
    """The identity of the folder whose move a person asked for, while that move has to wait."""
    merged_sha: str
    """The narrative's digest after runclerk changed a finished run, which is not tampering."""
    unordered_from: int | None
    """The offset in the event log from which rows have yet to be put in order."""
    reopened_from: str | None
    """The status of a failed run that `run reopen` made active, which `run finish` gives back."""
    finished_by_hand: bool | None
    """True after `run finish`, so that open tasks do not keep the run open."""
    dismissed: str
    """How the run stood when a person dismissed it. That holds while it still stands so."""
    audited: list[str] | None
    """Harness: the compressed files that the audit log already names."""
    bundles: dict[str, list[Any]]
    """Octopus: for each bundle that runclerk wrote, by digest, the run that it was for."""
    rounds: dict[str, Any] | None
    """Ralph: the run's creation time, and the length and digest of each round with a result."""
    taken_out: float
    """Ralph: when jj took the run out of `completed/`."""

    # Of a workspace
    layout: str
    named: bool | None
    """True if the user named that layout, so that it is no guess."""
    gone: dict[str, float] | None
    """By file name: since when a run's metadata has had no run."""
    ledgers: dict[str, int]
    """DevLoop: the last size of each ledger."""
    stream_began: str | None
    """DevLoop: the day on which stream.log began."""
    unrolled: str | None
    """DevLoop: the rolled log that `eject` last put back into stream.log."""
    repair: list[str] | None
    """Harness: the path, digest and audit line of a repair that has begun."""

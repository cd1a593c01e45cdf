"""What one pass over a run leaves behind for the next, and for those who ask."""

import marshal
from typing import Any, NamedTuple

from runclerk.model.state import Summary
from runclerk.schemas.errors import Finding
from runclerk.storage.activity import Action
from runclerk.storage.folder import Stamp


class Record(NamedTuple):
    summary: Summary | None = None
    """None for a folder that is not a run, or not yet."""
    findings: tuple[Finding, ...] = ()
    waiting: tuple[str, float | None] | None = None
    signature: bytes = b""
    """While the run still has this signature, the rest holds."""
    wake: float | None = None
    """When a wait ends, or a failed job is tried again."""
    again: bool = False
    expires: float | None = None
    """When the run turns stale."""
    compress_at: float | None = None
    failures: int = 0
    dirty_since: float | None = None
    had_manifest: bool = False
    own_manifest: Stamp | None = None

    def shown(self) -> object:
        """What the overview depends on. It gives an active run's last change to the minute."""
        run = self.summary
        return self.findings, run if not run or run.finished else run._replace(last_change=run.last_change // 60)

    def pack(self) -> bytes:
        return marshal.dumps((self.summary and tuple(self.summary), tuple(map(tuple, self.findings)), *self[2:]))

    @classmethod
    def unpack(cls, values: tuple[Any, ...]) -> "Record":
        summary, findings, *rest = values
        return cls(summary and Summary(*summary), tuple(Finding(*finding) for finding in findings), *rest)


class Outcome(NamedTuple):
    relative: str
    record: Record | None
    """None if the folder has gone."""
    unchanged: bool = False
    digests: bytes | None = None
    """The run's marshalled digests, if they changed."""
    actions: tuple[Action, ...] = ()
    follow: str | None = None
    """A run that this pass moved or wrote to, and that needs a pass now."""

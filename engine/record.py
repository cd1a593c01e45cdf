"""The input of one pass over a run, and what it leaves for the next pass and for queries."""

import marshal
import os
import zlib
from collections.abc import Collection
from typing import Any, NamedTuple

from runclerk.model.state import Activity, Summary
from runclerk.schemas.errors import Finding
from runclerk.schemas.transition import Transition
from runclerk.storage.folder import Stamp
from runclerk.storage.state.activity import Action


class Changes(NamedTuple):
    """What the daemon's events say about a run since its last pass."""

    paths: Collection[str] | None = None
    """The files that may have changed; None if only a whole scan can tell."""
    overdue: bool = False
    """The pass must not wait for quiet any longer."""
    git_changed: bool = False
    """What git tracks or ignores has changed, which the run's own files do not show."""


class Record(NamedTuple):
    """What the last pass learned of a run. Fields that `RunContext` has too are described there."""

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
    """When quiet alone will next change the run: it stalls, finishes or turns stale."""
    compress_at: float | None = None
    failures: int = 0
    """How many passes in a row had trouble, which sets the back-off."""
    dirty_since: float | None = None
    had_manifest: bool = False
    own_manifest: Stamp | None = None
    identity: str = ""
    """Tells the run's folder from a later one at the same path."""
    has_journal: bool = False
    """A write is unfinished, so the next pass does not wait for quiet."""
    deferred_since: float | None = None
    """Since when passes have been put off because the run kept changing."""
    manifest_wait: tuple[float, int] | None = None
    """Since when a missing manifest has been held back, and how many entries the run last had."""
    stays: tuple[str, ...] = ()
    """Why jobs are withheld."""
    manifests: tuple[tuple[str, bool], ...] = ()
    """Its files with a manifest's name, each with whether runclerk can make it again."""
    ignore_lines: tuple[tuple[str, ...], ...] = ()
    """The lines that `.gitignore` needs, each an `IgnoreLine` as a plain tuple."""
    agent: str = ""
    """The `bearing` of the agents on it at that pass. When that changes, it needs another."""
    verdict: tuple[Activity, str, float] = ("idle", "", 0)
    """Its `Verdict` at that pass, which transitions go by."""

    @property
    def reason(self) -> str | None:
        """Return why a job has not been done, for a person who asked for it."""
        withheld = "; ".join(self.stays)
        if withheld:
            return withheld
        if self.waiting:
            return self.waiting[0] or None
        return None

    @property
    def overwrite(self) -> str:
        """Return a sentence on the file that has been overwritten, or nothing if none has."""
        paths = [finding.path for finding in self.findings if finding.code == "overwritten"]
        return f"{os.path.basename(paths[0])} has lost most of its text" if paths else ""

    def shown(self) -> object:
        """Return the values that the overview and git's exclude rules depend on.

        An unfinished run's last change counts only to the minute.
        """
        run = self.summary
        if run and not run.finished:
            run = run._replace(last_change=run.last_change // 60, size=0, last_write=0)
            run = run._replace(stalls_at=None, is_checkout_busy=False, touched=0)
        return self.findings, self.manifests, self.ignore_lines, run

    def pack(self) -> bytes:
        """Return the record as bytes for the cache."""
        return marshal.dumps(
            (self.summary and tuple(self.summary), tuple(map(tuple, self.findings)), *self[2:])
        )

    @classmethod
    def unpack(cls, values: tuple[Any, ...]) -> "Record":
        """Rebuild a record from the unmarshalled result of `pack`."""
        summary, findings, *rest = values
        return cls(
            summary and Summary(*summary), tuple(Finding(*finding) for finding in findings), *rest
        )


CACHE_KIND = f"run {zlib.crc32(repr((Record._fields, Summary._fields)).encode()):x}"
"""Records are cached by position, so a change of fields must not find the old ones."""


class Outcome(NamedTuple):
    """The result of one pass over a run."""

    relative: str
    record: Record | None
    """None if the folder has gone."""
    unchanged: bool = False
    digests: bytes | None = None
    """The run's marshalled digests, if they changed."""
    actions: tuple[Action, ...] = ()
    follow: str | None = None
    """A run that this pass moved or wrote to, and that needs a pass now."""
    transitions: tuple[Transition, ...] = ()
    """The transitions that its jobs saw."""

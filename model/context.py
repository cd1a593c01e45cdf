"""The contexts through which a job acts.

Every write goes through `perform`, which may refuse it, and applies the dry run and the log.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Unpack

from runclerk.model.reader import Reader
from runclerk.model.run import Run
from runclerk.schemas.errors import Busy, Withheld
from runclerk.schemas.metadata import Metadata
from runclerk.schemas.transition import Transition
from runclerk.storage.digests import Hasher
from runclerk.storage.folder import Stamp
from runclerk.storage.state.activity import Action, Kind
from runclerk.storage.system.copiers import copier_in
from runclerk.storage.writes.journal import JournaledFolder
from runclerk.storage.writes.recovery import folder_mtime_journalled

GitGate = Literal["idle", "checked", "generated", "none"]
"""What a write needs of git.

- idle: no operation is under way, and the write does not show in a folder where all is committed.
- checked: no operation is under way. The job has seen to the rest, with `git.visibility`.
- generated: the shorter wait of a file that can be made again.
"""


@dataclass(kw_only=True)
class PassContext(Reader):
    """One pass over a workspace or a run."""

    open_folder: JournaledFolder
    guards_folder_mtime: bool = False
    """Whether each write journals the folder's mtime, so that it can be put back after a crash."""
    allowed_jobs: frozenset[str] | None = None
    """In an observed workspace, the only jobs that may write."""
    actions: list[Action] = field(default_factory=list)
    wrote: bool = False
    """Whether the current job has changed anything on disk, so the run has to be listed again."""
    writes_held: str | None = None
    """Why nothing may be written in this pass."""
    before_change: Callable[[], None] | None = None
    """Saves the versions that this pass has read, before any change but to a generated file."""

    def perform(
        self,
        job: str,
        detail: str,
        reason: str,
        write: Callable[[], object],
        path: str = ".",
        gate: GitGate = "idle",
        *,
        even_if_observed: bool = False,
        kind: Kind | None = None,
        facts: Mapping[str, str] = {},
    ) -> None:
        """Do a write and log it. A dry run comes this far too, and only notes it.

        `job` is its name in the log, `detail` what was done, and `reason` why. `path` is relative
        to this folder. `gate` is what the write needs of git. `even_if_observed` is for what a
        person asked for, and for taking runclerk's own files away. `kind` and `facts` record for
        `eject` what was done.

        Raise Busy while git or a copy is at work. Raise Withheld in a workspace that is only
        observed, and for a write that would show in a folder that is clean in `git status`.
        """
        if not (self.allowed_jobs is None or job in self.allowed_jobs or even_if_observed):
            raise Withheld(f"{job} writes nothing here, as the tool keeps these folders itself")
        self.checkout.require(self, gate, path)
        self._require_quiet()
        if not self.mode.dry_run:
            if self.before_change and gate != "generated":
                self.before_change()
            self.wrote = True
            if self.guards_folder_mtime:
                with folder_mtime_journalled(self.open_folder):
                    write()
            else:
                write()
        place = self.folder.path_of(path)
        self.actions.append(
            Action(self.now, job, self.top.path, self.id, place, detail, reason, kind, facts)
        )

    def _require_quiet(self) -> None:
        if self.writes_held:
            raise Busy(self.writes_held)
        if self.waits_for_quiet:
            name = copier_in(self.folder.path, self.top.path)
            if name:
                raise Busy(f"{name} is at work in it")

    def remember(self, **changes: Unpack[Metadata]) -> None:
        """Save values in this folder's metadata, for later passes."""
        if not self.mode.dry_run:
            self.open_folder.remember(**changes)


@dataclass(kw_only=True)
class RunContext(PassContext, Run):
    """A pass over a run. A job leaves its results here, for the jobs after it."""

    open_folder: JournaledFolder
    hasher: Hasher = field(default_factory=Hasher)
    journalled: bool = False
    """Whether the journal held anything for this run when the pass began."""
    digests: dict[str, str] = field(default_factory=dict)
    """The digests of the files as listed."""
    hashed: dict[str, tuple[Stamp, str]] = field(default_factory=dict)
    """The stamps and digests of files that the history has read in this pass."""
    transitions: list[Transition] = field(default_factory=list)
    """The transitions that a job has seen. The others come from comparing records."""
    manifest: dict[str, Any] | None = None
    """The manifest, if this pass has read it and it covers every file."""
    had_manifest: bool = False
    """Whether an earlier pass saw a manifest here."""
    own_manifest: Stamp | None = None
    """The manifest's stamp, while it is as runclerk wrote it."""
    made: dict[str, str] = field(default_factory=dict)
    """Digests of files that this pass has written, which need not be read again."""
    narrative: bytes | None = None
    """The narrative without its machine lines, once the events job has read it.

    `text()` reads the file itself.
    """
    moved_to: str | None = None
    """The run's new place. No later job runs in this pass."""
    dirty_since: float | None = None
    """Since when the narrative has had lines to move."""
    compress_at: float | None = None
    """From when the run has output to compress."""
    agent_in_turn: bool = False
    """Whether its agent is in the middle of a turn."""
    may_be_edited: bool = False
    """Whether any agent that has written in it is in a turn, and may rely on what it has read."""
    collides: bool = False
    """Whether another folder with its id keeps it from moving."""
    manifest_is_generated: bool = False
    """Whether runclerk could make its manifest again: it is known to hold no user data."""

    def _require_quiet(self) -> None:
        super()._require_quiet()
        if self.waits_for_quiet and self.manifest_name not in self.listing.files:
            # A deletion that began during this pass has listed the folder already, and would fail
            # on a new entry.
            mtimes = {}
            for prefix in self.listing.folders:
                status = self.folder.stat(prefix[:-1] or ".")
                mtimes[prefix] = status.st_mtime_ns if status else None
            if mtimes != self.listing.folders:
                raise Busy("it has just changed")

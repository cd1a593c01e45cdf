"""What a job may do. Every write goes through `perform`, which applies the git gate, the dry run and the log."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any, Literal, Unpack

from runclerk.model.checkout import Checkout, written_by_git
from runclerk.model.reader import Reader
from runclerk.model.run import Run
from runclerk.schemas.errors import Busy, Withheld
from runclerk.schemas.memo import Memo
from runclerk.schemas.transition import Transition
from runclerk.storage import git, git_index
from runclerk.storage.activity import Action
from runclerk.storage.copiers import copier_in
from runclerk.storage.digests import Hasher
from runclerk.storage.folder import Stamp, is_within, stamp_of
from runclerk.storage.journal import JournaledFolder
from runclerk.storage.recovery import folder_mtime_journalled

_FRESH_GIT_LOCK = 2.0
_FROM_GIT = "git put it here, so it is left as it is until something writes in it, or you run `runclerk sync`"

GitGate = Literal["idle", "derived", "none"]
"""What a write needs of git: no operation under way; the lesser wait of a file that can be made again; or nothing."""


@dataclass(kw_only=True)
class PassContext(Reader):
    """One pass over a workspace or a run."""

    site: JournaledFolder
    guards_folder_mtime: bool = False
    """Whether each write journals the folder's mtime, so that it can be put back after a crash."""
    actions: list[Action] = field(default_factory=list)
    wrote: bool = False
    """Whether the current job has changed anything on disk, so that the run has to be listed again."""
    writes_held: str | None = None
    """Why nothing may be written in this pass."""
    checkout: Checkout = field(default_factory=Checkout)
    before_change: Callable[[], None] | None = None
    """Saves the versions that this pass has read, before a job changes anything but a derived file."""

    def perform(
        self, job: str, detail: str, reason: str, write: Callable[[], object], path: str = ".", gate: GitGate = "idle"
    ) -> None:
        """Do a write and log it. A dry run comes this far too, and only notes it. Raises Busy while git is at work."""
        if gate != "none":
            self.require_git_idle(path if gate == "derived" else None)
        if gate == "idle":
            self.require_not_from_git(path)
        self._require_settled()
        if not self.mode.dry_run:
            if self.before_change and gate != "derived":
                self.before_change()
            self.wrote = True
            with folder_mtime_journalled(self.site) if self.guards_folder_mtime else nullcontext():
                write()
        self.actions.append(Action(self.now, job, self.top.path, self.id, self.folder.path_of(path), detail, reason))

    def _require_settled(self) -> None:
        if self.writes_held:
            raise Busy(self.writes_held)
        if self.mode.live and self.policy.manifest_quiet and (name := copier_in(self.folder.path, self.top.path)):
            raise Busy(f"{name} is at work in it")

    def remember(self, **changes: Unpack[Memo]) -> None:
        if not self.mode.dry_run:
            self.site.remember(**changes)

    def require_git_idle(self, derived: str | None = None) -> None:
        """Raise Busy while git is mid-operation.

        A derived file that git does not track waits only for a lock that is fresh or in use, so that a long
        rebase or a stale lock does not stop the indexing.
        """
        repository = git.repository_of(self.folder.path)
        if repository is None:
            return
        if derived is None:
            self._require_no_conflict(repository)
        if operation := repository.operation():
            self._require_harmless(repository, operation, derived)
        is_inner = derived is None and repository.top == self.folder.path != self.top.path
        if is_inner and (outer := git.repository_of(self.top.path)) and (operation := outer.operation()):
            self._require_harmless(outer, operation, None)

    def _require_no_conflict(self, repository: git.Repository) -> None:
        """`stash pop` and `merge --squash` leave conflicts, and no other sign."""
        if repository.operation() is None:
            for path in git_index.conflicts(repository, self.top.path):
                if is_within(path, self.folder.path):
                    raise Busy(f"git is mid-operation (a conflict in {repository.relative(path)})")

    def _require_harmless(self, repository: git.Repository, operation: git.Operation, derived: str | None) -> None:
        if derived and not repository.is_writing_index(lease=self.policy.lease):
            path = self.folder.path_of(derived)
            if self.mode.fix and path in git_index.conflicts(repository, self.top.path):
                return
            if self.now - operation.since > _FRESH_GIT_LOCK and not git_index.tracked(repository, self.top.path, path):
                return
        raise Busy(f"git is mid-operation ({operation.marker})")

    def written_by_git(self, path: str = ".") -> float | None:
        """When git wrote a file of the workspace; None if someone else did."""
        status = self.folder.stat(path) if self.folder.has_file(path) else None
        return status and written_by_git(self.top.path, self.folder, {path: stamp_of(status)}, whole=False)

    def is_from_git(self, path: str = ".") -> bool:
        """Whether git put it here, and nobody has asked runclerk to act on it since."""
        when = self.written_by_git(path) if self.mode.leaves_git_alone else None
        repository = git.repository_of(self.folder.path) if when else None
        return bool(when and repository and when > self.checkout.first_pass(repository))

    def require_not_from_git(self, path: str = ".") -> None:
        """Raise Withheld for what git put here. Call `require_git_idle` first: git lists its files only at the end."""
        if self.is_from_git(path):
            raise Withheld(_FROM_GIT)


@dataclass(kw_only=True)
class RunContext(PassContext, Run):
    """A pass over a run. The pipeline fills in what each job returns, for the jobs after it."""

    site: JournaledFolder
    hasher: Hasher = field(default_factory=Hasher)
    journalled: bool = False
    """Whether the journal held anything for this run when the pass began."""
    digests: dict[str, str] = field(default_factory=dict)
    """Of the files as listed."""
    hashed: dict[str, tuple[Stamp, str]] = field(default_factory=dict)
    """The stamps and digests of files that the history has read in this pass."""
    transitions: list[Transition] = field(default_factory=list)
    """Those that a job has seen. The others come from comparing records."""
    manifest: dict[str, Any] | None = None
    """The manifest, if this pass has read it and it covers every file."""
    had_manifest: bool = False
    """Whether an earlier pass saw a manifest here."""
    own_manifest: Stamp | None = None
    """The manifest's stamp, while it is as runclerk wrote it."""
    made: dict[str, str] = field(default_factory=dict)
    """Digests of files that this pass has written, which need not be read again."""
    narrative: bytes | None = None
    """The narrative without its machine lines; None if this pass has not read it."""
    dirty_since: float | None = None
    """Since when the narrative has had lines to move."""
    compress_at: float | None = None
    """From when the run has output to compress."""
    manifest_is_derived: bool = False
    """Whether runclerk could make its manifest again: it is known to hold nobody's words."""

    def _require_settled(self) -> None:
        super()._require_settled()
        if self.mode.live and self.policy.manifest_quiet and self.manifest_name not in self.listing.files:
            # A deletion that began during this pass has listed the folder already, and would fail on a new entry.
            statuses = {prefix: self.folder.stat(prefix[:-1] or ".") for prefix in self.listing.folders}
            if {prefix: status and status.st_mtime_ns for prefix, status in statuses.items()} != self.listing.folders:
                raise Busy("it has just changed")

    def written_by_git(self, path: str = ".") -> float | None:
        """When git wrote the run's newest file; None if someone else did. It is the same for every `path`."""
        repository = git.repository_of(self.folder.path)
        index = repository and repository.index_stamp
        if not index or self.last_change > index[1] / 1e9 + 1e-6:
            return None
        files, name = self.listing.files, self.manifest_name
        if when := written_by_git(self.top.path, self.folder, files, whole=True):
            return when
        others = {path: stamp for path, stamp in files.items() if path != name}  # runclerk writes that one itself.
        return written_by_git(self.top.path, self.folder, others, whole=True) if name in files else None

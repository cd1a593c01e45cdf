"""One pass over a run or a workspace: what it may do, and what it did, found and is waiting for."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from runclerk.schemas.errors import Busy, Finding, Problem, finding_for
from runclerk.schemas.policy import Policy
from runclerk.schemas.validation import first_violation
from runclerk.storage import documents, git
from runclerk.storage.activity import Action
from runclerk.storage.folder import NARRATIVE_LIMIT, Content, Folder, Stamp, changed_at
from runclerk.storage.listing import Listing
from runclerk.storage.recovery import folder_mtime_journalled
from runclerk.storage.site import Site

NARRATIVE = "progress.md"
HALF_WRITTEN_GRACE = 2.0
"""How long a file that does not parse is taken for half written."""
_FRESH_GIT_LOCK = 2.0

Life = Literal["active", "finished", "unknown", "broken"]


class Mode(NamedTuple):
    dry_run: bool = False
    hurry: bool = False
    """Skip the waits of `progress_quiet` and `relocate_after`."""
    compress: bool = False
    fix: bool = False
    """Accept what `doctor --fix` may accept."""
    glance: bool = False
    """A dry run that reads no artifact."""
    patient: bool = False
    """Leave an unchanged run alone until its own time to retry."""
    by_hand: bool = False
    """A person asked for this run to move."""


class RunState(NamedTuple):
    """What a run's own files say about it."""

    status: str
    life: Life
    title: str = ""
    phase: str = ""
    declared_at: float | None = None
    """The mtime of its state file; None if it has none."""
    extra: tuple[tuple[str, str], ...] = ()
    untouched: bool = False
    """Listed, but no job may act on it."""


class Summary(NamedTuple):
    """What the overview, `status` and `runs` show of a run."""

    relative: str
    status: str
    life: Life
    title: str
    phase: str
    heading: str
    has_narrative: bool
    artifacts: int
    last_change: float
    saved: int
    extra: dict[str, str]

    @property
    def finished(self) -> bool:
        return self.life == "finished"

    @property
    def id(self) -> str:
        return self.extra.get("id") or self.relative.rpartition("/")[2]


class Unparsed(Problem):
    """A file that does not parse. It may only be half written."""

    def __init__(self, finding: Finding, since: float) -> None:
        super().__init__(*finding)
        self.since = since


@dataclass(kw_only=True)
class Visit:
    top: Folder
    site: Site
    policy: Policy
    mode: Mode
    now: float
    checkpoint: Callable[[], None]
    id: str | None = None
    guards_folder_mtime: bool = False
    findings: list[Finding] = field(default_factory=list)
    actions: list[Action] = field(default_factory=list)
    waiting: tuple[str, float | None] | None = None
    """Why a job that is due has not run, and until when if that is known."""
    wake: float | None = None
    again: bool = False
    """Something will have settled in a moment, so `sync` stays for it."""
    trouble: Literal["busy", "error"] | None = None
    wrote: bool = False

    @property
    def folder(self) -> Folder:
        return self.site.folder

    def report(self, code: str, path: str, message: str, fix: str) -> None:
        self.findings.append(Finding(code, self.folder.path_of(path), message, fix))

    def perform(self, job: str, detail: str, reason: str, write: Callable[[], object], path: str = ".") -> None:
        """Do a write and note it. A dry run comes this far too, and only notes it."""
        if not self.mode.dry_run:
            self.wrote = True
            with folder_mtime_journalled(self.site) if self.guards_folder_mtime else nullcontext():
                write()
        self.actions.append(Action(self.now, job, self.top.path, self.id, self.folder.path_of(path), detail, reason))

    def remember(self, **changes: Any) -> None:
        if not self.mode.dry_run:
            self.site.remember(**changes)

    def wake_at(self, when: float) -> None:
        self.wake = when if self.wake is None else min(self.wake, when)

    def soon(self, when: float) -> None:
        self.again = True
        self.wake_at(when)

    def hold(self, reason: str, until: float | None = None) -> None:
        self.waiting = self.waiting or (reason, until)

    def has_waited(self, since: float, seconds: float, reason: str = "") -> bool:
        """Whether `seconds` have passed. If not, another pass is due when they have."""
        if self.mode.hurry or self.now >= since + seconds:
            return True
        if reason:
            self.hold(reason, since + seconds)
        self.wake_at(since + seconds)
        return False

    def require_git_idle(self, derived: str | None = None) -> None:
        """Raise Busy while git is mid-operation.

        A derived file that git does not track waits only for a lock that is fresh or in use, so that a long
        rebase or a stale lock does not stop the indexing.
        """
        repository = git.repository_of(self.folder.path)
        operation = repository and repository.operation()
        if repository is None or operation is None:
            return
        if derived and self.now - operation.since > _FRESH_GIT_LOCK:
            path = self.folder.path_of(derived)
            if not repository.is_writing_index(lease=self.policy.lease) and not repository.tracked_under(path):
                return
        raise Busy(f"git is mid-operation ({operation.marker})")

    @contextmanager
    def guard(self, doing: str, path: str = ".") -> Iterator[None]:
        """Keep one job's failure from stopping the others."""
        try:
            yield
        except Busy as busy:
            self.hold(str(busy))
            self.trouble = self.trouble or "busy"
        except Unparsed as problem:
            name = os.path.basename(problem.finding.path)
            if self.has_waited(problem.since, HALF_WRITTEN_GRACE, f"{name} may be half written"):
                self.findings.append(problem.finding)
        except Problem as problem:
            self.findings.append(problem.finding)
            if problem.finding.code in ("git-failed", "not-a-folder"):  # The cause may lie outside the run.
                self.trouble = "error"
        except OSError as error:
            self.fail(error, doing, path)

    def fail(self, error: OSError, doing: str, path: str = ".") -> None:
        finding = finding_for(error, self.folder.path_of(path), doing)
        self.findings.append(finding)
        self.hold(finding.message)
        self.trouble = "error"

    def parse(self, path: str, content: Content, code: str = "bad-state", fix: str = "") -> Any:
        try:
            document = documents.parse(path, content.data)
        except ValueError as error:
            cause = str(error) if content.data.strip() else "it is empty"
            cure = fix or "Correct it; runclerk leaves it alone until then."
            finding = Finding(code, self.folder.path_of(path), f"it does not parse: {cause}", cure)
            raise Unparsed(finding, changed_at(content.status)) from None
        return document

    def check(self, path: str, document: Any, schema: str, code: str = "bad-state", fix: str = "") -> None:
        if violation := first_violation(schema, document):
            where = f"field {violation[0]}: " if violation[0] else ""
            cure = "Correct it; runclerk leaves it alone until then."
            if violation[0] == "schema_version":
                cure = "Upgrade runclerk if a newer tool wrote it; otherwise correct the version."
            raise Problem(code, self.folder.path_of(path), where + violation[1], fix or cure)

    def load(self, path: str, code: str = "bad-state") -> tuple[Any, Content] | None:
        content = self.folder.read(path)
        return content and (self.parse(path, content, code), content)

    def load_table(self, path: str, code: str = "bad-state") -> dict[str, Any]:
        """A side file that only decorates the overview: empty if it is absent or faulty."""
        with self.guard("read it", path):
            loaded = self.load(path, code)
            if loaded and isinstance(loaded[0], dict):
                return loaded[0]
        return {}


@dataclass(kw_only=True)
class RunVisit(Visit):
    relative: str
    listing: Listing
    twins: list[str]
    """Other folders of the workspace that have this run's id."""
    state: RunState = field(default=RunState("unreadable", "broken"))
    digests: dict[str, str] = field(default_factory=dict)
    """Of the files as listed, once the manifest job has run."""
    manifest_name: str = "index.json"
    manifest: dict[str, Any] | None = None
    """The manifest, if it is readable and covers every file."""
    last_change: float = 0
    last_entry: float = 0
    """The later of `last_change` and the last time that anyone else added a folder entry."""
    journalled: bool = False
    """Whether the journal held anything for this run when the pass began."""
    had_manifest: bool = False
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
    _texts: dict[str, tuple[Stamp, bytes]] = field(default_factory=dict)

    def text(self, path: str = NARRATIVE) -> bytes:
        """A Markdown file of the run, read once in a pass; empty if there is none."""
        stamp = self.listing.files.get(path) or self.listing.ignored.get(path)
        if stamp is None:
            return b""
        if path not in self._texts or self._texts[path][0] != stamp:
            self._texts[path] = stamp, self.folder.read_bytes(path, NARRATIVE_LIMIT)
        return self._texts[path][1]

    def mtime_of(self, path: str) -> float | None:
        stamp = self.listing.files.get(path) or self.listing.ignored.get(path)
        return stamp and min(stamp[1], stamp[2]) / 1e9


def words(value: object) -> str:
    """A state file's value as one line of display text."""
    return "" if value is None else " ".join(str(value)[:500].split())

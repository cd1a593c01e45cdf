"""Reads a folder of the user's, and collects what is wrong with it and what has to wait."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from runclerk.model import waits
from runclerk.model.mode import Mode
from runclerk.schemas.errors import Busy, Finding, IgnoreLine, Problem, Withheld, finding_for
from runclerk.schemas.settings import Settings
from runclerk.schemas.validation import first_violation
from runclerk.storage import decoding, documents
from runclerk.storage.folder import Content, Folder, changed_at
from runclerk.storage.writes.journal import FolderView

if TYPE_CHECKING:
    from runclerk.git.checkout import Checkout


class Unparsed(Problem):
    """A file that does not parse. It may only be half written."""

    def __init__(self, finding: Finding, since: float) -> None:
        super().__init__(*finding)
        self.since = since


@dataclass(kw_only=True)
class Reader:
    """Reads a folder's files, and collects the resulting findings and waits. It cannot write."""

    top: Folder
    """The workspace."""
    open_folder: FolderView
    """The folder being read, which is a run or the workspace, with its metadata."""
    settings: Settings
    mode: Mode
    now: float
    checkpoint: Callable[[], None]
    """Called during long work. It raises Cancelled if the pass has to stop."""
    checkout: "Checkout"
    id: str | None = None
    """The run's folder name; None for a workspace."""
    findings: list[Finding] = field(default_factory=list)
    waiting: tuple[str, float | None] | None = None
    """Why a job that is due has not run, and until when if that is known."""
    stays: list[str] = field(default_factory=list)
    """Why jobs are withheld. Unlike a wait, that does not end by itself."""
    ignore_lines: list[IgnoreLine] = field(default_factory=list)
    """What `.gitignore` needs for withheld jobs to run."""
    sources: set[str] = field(default_factory=set)
    """The files that have been read, whose text may end up in the overview."""
    unreadable: str | None = None
    """A file that could not be read as text."""
    wake: float | None = None
    """When the next pass is due, even if nothing changes."""
    again: bool = False
    """That pass is due in a moment, so `sync` stays for it."""
    trouble: Literal["busy", "error"] | None = None
    """Why the pass has to be repeated, with back-off."""

    @property
    def folder(self) -> Folder:
        return self.open_folder.folder

    @property
    def waits_for_quiet(self) -> bool:
        """Return whether this pass holds its writes back while others write.

        Only the daemon's passes do.
        """
        return self.mode.live and self.settings.manifest_quiet > 0

    @property
    def short_wait(self) -> float:
        """Return how many seconds to wait for a tool or a copy to end."""
        return min(self.settings.relocate_after, waits.TOOL_FINISHES)

    def report(self, code: str, path: str, message: str, fix: str) -> None:
        """Add a finding about a path in this folder, and go on."""
        self.findings.append(Finding(code, self.folder.path_of(path), message, fix))

    def wake_at(self, when: float) -> None:
        """Ask for another pass at `when`, unless one is due earlier."""
        self.wake = when if self.wake is None else min(self.wake, when)

    def soon(self, when: float) -> None:
        """Ask for another pass at `when`, and have `sync` wait for it too."""
        self.again = True
        self.wake_at(when)

    def hold(self, reason: str, until: float | None = None) -> None:
        """Say why a job waits. The first reason of a pass is the one shown."""
        self.waiting = self.waiting or (reason, until)

    def retry_soon(self, reason: str) -> None:
        """Ask for the pass to be repeated with back-off, because someone else is at work here."""
        self.hold(reason)
        self.trouble = self.trouble or "busy"

    def has_waited(self, since: float, seconds: float, reason: str = "") -> bool:
        """Return whether `seconds` have passed. If not, ask for another pass when they have."""
        if self.mode.skip_waits or self.now >= since + seconds:
            return True
        if reason:
            self.hold(reason, since + seconds)
        self.wake_at(since + seconds)
        return False

    def may_be_a_lock(self, name: str) -> bool:
        """Return whether an entry has gone, or may have lived for less than the daemon's wait.

        If it is that young, a new pass is due when the wait ends.
        """
        if not self.waits_for_quiet:
            return False
        entry = self.folder.stat(name)
        parent = os.fstat(self.folder.descriptor)
        made_by = entry and min(entry.st_ctime, parent.st_ctime)  # Making it changed both.
        return not made_by or (
            made_by < self.now + 1 and not self.has_waited(made_by, self.settings.manifest_quiet)
        )

    @contextmanager
    def guard(self, doing: str, path: str = ".", *, reading: bool = False) -> Iterator[None]:
        """Keep one job's failure from stopping the others."""
        try:
            yield
        except Busy as busy:
            self.retry_soon(str(busy))
        except Withheld as withheld:
            self.stays.append(str(withheld))
            self.ignore_lines += withheld.lines
            if withheld.recheck:
                self.wake_at(self.now + withheld.recheck)
        except Unparsed as problem:
            name = os.path.basename(problem.finding.path)
            if self.has_waited(problem.since, waits.HALF_WRITTEN, f"{name} may be half written"):
                self.findings.append(problem.finding)
        except Problem as problem:
            self.findings.append(problem.finding)
            if problem.finding.code in ("git-failed", "not-a-folder"):
                # The cause may lie outside the run.
                self.trouble = "error"
        except OSError as error:
            self.fail(error, doing, path, reading=reading)

    def fail(self, error: OSError, doing: str, path: str = ".", *, reading: bool = False) -> None:
        """Report a failed system call, and ask for the pass to be repeated with back-off."""
        if error.errno == errno.EDEADLK:  # See `storage/system/icloud.py`.
            self.stays.append("some of its files are only in iCloud, and are not read or hashed")
            return
        finding = finding_for(error, self.folder.path_of(path), doing, reading=reading)
        self.findings.append(finding)
        self.hold(finding.message)
        self.trouble = "error"

    def parse(self, path: str, content: Content, code: str = "bad-state", fix: str = "") -> Any:
        """Return a file's parsed content. Raise Unparsed if it does not parse."""
        try:
            document = documents.parse(path, content.data)
        except ValueError as error:
            cause = str(error) if content.data.strip() else "it is empty"
            advice = fix or "Correct it; runclerk leaves it alone until then."
            finding = Finding(
                code, self.folder.path_of(path), f"it does not parse: {cause}", advice
            )
            raise Unparsed(finding, changed_at(content.status)) from None
        return document

    def as_utf8(self, path: str, data: bytes, *, whole: bool = True) -> bytes:
        """Return a text file's content in UTF-8, with LF for line ends and no byte order mark.

        If it cannot be read as text, report that and return nothing. That keeps a run open.
        """
        try:
            text = decoding.decode(data, whole=whole)
        except decoding.NotText as error:
            self.report("bad-encoding", path, str(error), decoding.FIX)
            self.unreadable = path
            return b""
        return text.replace("\r\n", "\n").replace("\r", "\n").encode()

    def check(
        self, path: str, document: Any, schema: str, code: str = "bad-state", fix: str = ""
    ) -> None:
        """Raise Problem if the document does not fit the schema."""
        violation = first_violation(schema, document)
        if violation:
            where = f"field {violation[0]}: " if violation[0] else ""
            advice = "Correct it; runclerk leaves it alone until then."
            if violation[0] == "schema_version":
                advice = "Upgrade runclerk if a newer tool wrote it; otherwise correct the version."
            raise Problem(code, self.folder.path_of(path), where + violation[1], fix or advice)

    def load(self, path: str, code: str = "bad-state") -> tuple[Any, Content] | None:
        """Return a JSON, YAML or TOML file both parsed and as read, or None if it is absent.

        Raise Unparsed, with a finding of `code`, if it does not parse.
        """
        self.sources.add(path)
        content = self.folder.read(path)
        return content and (self.parse(path, content, code), content)

    def load_table(self, path: str, code: str = "bad-state") -> dict[str, Any]:
        """Return the table in a side file, or an empty one if the file is absent or faulty.

        This is for files that only decorate the overview.
        """
        with self.guard("read it", path, reading=True):
            loaded = self.load(path, code)
            if loaded and isinstance(loaded[0], dict):
                return loaded[0]
        return {}

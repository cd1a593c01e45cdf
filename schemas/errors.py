"""What can go wrong, and how each kind is reported."""

import errno
from collections.abc import Sequence
from typing import NamedTuple

from runclerk.schemas.macos_privacy import is_protected, privacy_fix


class RunclerkError(Exception):
    """Ends a command with one line and an exit code."""

    exit_code = 1


class UsageError(RunclerkError):
    """Bad arguments or settings."""

    exit_code = 2


class NoDaemonError(RunclerkError):
    exit_code = 3

    def __init__(self) -> None:
        super().__init__(
            "no daemon is running; start one with `runclerk watch` or `runclerk service install`"
        )


class Finding(NamedTuple):
    """Something that runclerk will not fix by itself."""

    code: str
    path: str
    message: str
    fix: str
    reading: bool = False
    """True for a failure to read or list something, where no write was refused."""


FAILURES = frozenset({
    "disk-full", "read-only", "io-error", "permission-denied", "watch-limit", "owned-elsewhere",
    "not-a-folder", "not-a-file", "hard-linked", "not-owner", "git-failed", "bad-journal",
    "internal-error", "history-full", "history-failed", "open-files-limit", "stuck",
})  # fmt: skip
"""Codes that mean runclerk could not do its work. Some show only when it really writes."""


class Problem(RunclerkError):
    """Stops one job on one run, and becomes a finding."""

    def __init__(self, code: str, path: str, message: str, fix: str, reading: bool = False) -> None:
        super().__init__(f"{path}: {message}. {fix}")
        self.finding = Finding(code, path, message, fix, reading)


class Busy(RunclerkError):
    """Someone else is at work on a file. The job is tried again shortly."""


class IgnoreLine(NamedTuple):
    """A line that a `.gitignore` needs before a job can run."""

    file: str
    text: str
    below: str = ""
    """The rule that it must follow, since the last match decides. Empty for the file's end."""


class Withheld(RunclerkError):
    """A job would do harm here, and is left undone for as long as the cause lasts."""

    def __init__(
        self, reason: str, recheck: float | None = None, lines: Sequence[IgnoreLine] = ()
    ) -> None:
        super().__init__(reason)
        self.lines = lines
        self.recheck = recheck
        """After how many seconds to look again, if the cause can go without a change in the run."""


class Cancelled(Exception):
    """Long work gave way to a pause or a stop."""


_NO_SPACE = ("disk-full", "Free some space; runclerk retries by itself.")
_NO_ACCESS = (
    "permission-denied",
    "Give the user that runs runclerk access to it; runclerk retries by itself.",
)
_FIXES = {
    errno.ENOSPC: _NO_SPACE,
    errno.EDQUOT: _NO_SPACE,
    errno.EACCES: _NO_ACCESS,
    errno.EPERM: _NO_ACCESS,
    errno.EROFS: ("read-only", "Mount it read-write; runclerk retries by itself."),
    errno.EDEADLK: ("io-error", "If iCloud has taken it off the disk, download it in Finder."),
    errno.EXDEV: ("io-error", "Keep a workspace and all its runs on one file system."),
}


def finding_for(error: OSError, path: str, doing: str, *, reading: bool = False) -> Finding:
    """Describe a failed system call, e.g. `cannot write the manifest: No space left on device`."""
    fallback = ("io-error", "Check the file and its disk; runclerk retries by itself.")
    code, fix = _FIXES.get(error.errno or 0, fallback)
    if error.errno == errno.EPERM and is_protected(path):  # A file's mode would give EACCES.
        fix = privacy_fix()
    return Finding(code, path, f"cannot {doing}: {error.strerror or error}", fix, reading)


def fault_finding(error: Exception, path: str) -> Finding:
    """Describe an error that nothing expected, with the line of runclerk that raised it."""
    if isinstance(error, OSError):
        return finding_for(error, path, "work here")
    import traceback

    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if "/runclerk/" in frame.filename] or frames
    place = f" ({own[-1].filename.rpartition('/')[2]}, line {own[-1].lineno})" if own else ""
    message = f"runclerk failed: {type(error).__name__}: {error}{place}"
    return Finding("internal-error", path, message, "Please report this.")

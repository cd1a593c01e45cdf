"""What runclerk asks of git, and the two things that it writes there: exclude rules and bundle commits."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from runclerk.schemas.errors import Problem
from runclerk.storage import appends
from runclerk.storage.folder import OPEN_SAFELY, Folder
from runclerk.storage.leases import open_for_writing

_LOCK = "index.lock"
_OPERATIONS = (_LOCK, "MERGE_HEAD", "rebase-merge", "rebase-apply", "CHERRY_PICK_HEAD", "REVERT_HEAD")


class Operation(NamedTuple):
    marker: str
    since: float


class Repository(NamedTuple):
    top: str
    git_folder: str

    def operation(self) -> Operation | None:
        """What git is in the middle of, if anything."""
        for marker in _OPERATIONS:
            try:
                return Operation(marker, os.lstat(f"{self.git_folder}/{marker}").st_mtime)
            except (OSError, ValueError):  # A `.git` file may name a path with a NUL in it.
                continue
        return None

    def is_writing_index(self, *, lease: bool) -> bool:
        """Whether git has its lock open, as in a checkout. The index does not yet list what that has written."""
        with Folder.open(os.path.realpath(self.git_folder)) as folder:
            return folder.has_file(_LOCK) and bool(open_for_writing(folder, [_LOCK], lease=lease))

    def _run(self, *arguments: str, feed: bytes = b"", accept: tuple[int, ...] = (0,)) -> bytes:
        import subprocess

        environment = {name: value for name, value in os.environ.items() if not _redirects_git(name)}
        # core.fsmonitor names a program, and runclerk runs none that a workspace names.
        command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", "-C", self.top, *arguments]
        try:
            done = subprocess.run(command, input=feed, capture_output=True, env=environment, timeout=120)
            failure = "" if done.returncode in accept else os.fsdecode(done.stderr or done.stdout) or "it failed"
        except (OSError, subprocess.TimeoutExpired) as error:
            failure = str(error)
        if failure:
            message = f"git {arguments[0]} failed: {failure.strip().splitlines()[0]}"
            raise Problem("git-failed", self.top, message, "Make `git status` work there for this user.")
        return done.stdout

    def _relative(self, path: str) -> str:
        return os.path.relpath(path, self.top)

    def _paths(self, output: bytes) -> set[str]:
        return {os.path.normpath(f"{self.top}/{os.fsdecode(name)}") for name in output.split(b"\0") if name}

    def tracked_under(self, path: str) -> set[str]:
        return self._paths(self._run("ls-files", "-z", "--", f":(literal){self._relative(path)}"))

    def ignored(self, paths: Sequence[str]) -> set[str]:
        feed = b"".join(b"./" + os.fsencode(self._relative(path)) + b"\0" for path in paths)
        return self._paths(self._run("check-ignore", "-z", "--stdin", "--no-index", feed=feed, accept=(0, 1)))

    def rule_for(self, folder: str, pattern: str) -> str:
        """An exclude rule for `pattern` below one folder."""
        relative = self._relative(folder)
        return f"/{pattern}" if relative == "." else f"/{literal(relative)}/{pattern}"

    def exclude(self, rules: Sequence[str]) -> None:
        common = os.fsdecode(self._run("rev-parse", "--git-common-dir")).rstrip("\n")
        with Folder.open(os.path.realpath(os.path.join(self.top, common))) as folder:
            present = folder.read_bytes("info/exclude").splitlines()
            lines = [line for line in dict.fromkeys(map(os.fsencode, rules)) if line not in present]
            if lines:
                appends.append_lines(folder, "info/exclude", b"".join(line + b"\n" for line in lines))

    def head(self) -> str | None:
        return self._run("rev-parse", "--verify", "--quiet", "HEAD", accept=(0, 1)).decode().strip() or None

    def commit_alone(self, path: str, message: str) -> bool:
        """Commit one file, leaving whatever else is staged. False if it had no change."""
        pathspec = f":(literal){self._relative(path)}"
        self._run("add", "--force", "--", pathspec)
        if not self._run("diff", "--cached", "--name-only", "--", pathspec):
            return False
        self._run("commit", "--only", "--message", message, "--", pathspec)
        return True


def _redirects_git(variable: str) -> bool:
    """Git sets these for its hooks. Inherited, they would point every call at the hook's repository."""
    return variable in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX", "GIT_COMMON_DIR")


def literal(path: str) -> str:
    """A path as a gitignore pattern. A line break cannot be written in one, so `?` stands for it."""
    return re.sub(r"[\r\n]", "?", re.sub(r"([\\*?\[ ])", r"\\\1", path))


def repository_of(folder: str) -> Repository | None:
    while True:
        marker = f"{folder}/.git"
        if os.access(marker, os.F_OK):
            # Some tools keep a repository behind a link. A link to anything else is not followed.
            linked = os.path.islink(marker)
            if os.path.isfile(f"{marker}/HEAD") if linked else os.path.isdir(marker):
                return Repository(folder, marker)
            if not linked and os.path.isfile(marker):  # A linked worktree or a submodule.
                with open(os.open(marker, OPEN_SAFELY), "rb") as file:
                    target = os.fsdecode(file.readline(4096).removeprefix(b"gitdir:").strip())
                return Repository(folder, os.path.join(folder, target))
        parent = os.path.dirname(folder)
        if parent == folder:
            return None
        folder = parent

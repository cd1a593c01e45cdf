"""Finds the repository that a folder lies in, and runs git there."""

import os
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from runclerk.git import exclude_file, runner
from runclerk.schemas.errors import Problem
from runclerk.storage.folder import MTIME_NS, OPEN_SAFELY, Folder, Stamp, stamp_of
from runclerk.storage.system.leases import open_for_writing

NAME_LINE = rb"([0-9a-f]{40,64})\n"
"""A line of git's output that holds one object's name."""
_LOCK = "index.lock"
_PSEUDO_REFS = ("CHERRY_PICK_HEAD", "REVERT_HEAD")
_MARKERS = (
    _LOCK,
    "MERGE_HEAD",
    "rebase-merge",
    "rebase-apply",
    *_PSEUDO_REFS,
    "sequencer/todo",
    "BISECT_START",
)
_JUJUTSU_STORE = ".jj/repo/store/git"
_LINE_BREAKS = {"\n": "[!\x01-\t\x0b-\udcff]", "\r": "[!\x01-\x0c\x0e-\udcff]"}
"""A pattern cannot hold a line break, so each is written as "no other byte"."""


class Operation(NamedTuple):
    """A git operation under way: the marker that shows it, and when that was written."""

    marker: str
    since: float


class Repository(NamedTuple):
    """One checkout, given by its top folder and its git folder."""

    top: str
    git_folder: str

    @property
    def common_folder(self) -> str:
        """Return the git folder that all of the repository's worktrees share."""
        return os.path.realpath(
            os.path.join(self.git_folder, first_line(f"{self.git_folder}/commondir"))
        )

    @property
    def worktree(self) -> str:
        """Return the name of this linked worktree, or "" for the main checkout."""
        is_linked = stamp_at(f"{self.git_folder}/commondir") is not None
        return os.path.basename(os.path.realpath(self.git_folder)) if is_linked else ""

    def other_checkouts(self) -> list[str]:
        """Return the top folders of the repository's other worktrees."""
        common = self.common_folder
        with Folder.open(common) as folder:
            linked = [f"{common}/worktrees/{name}" for name in folder.subfolders("worktrees")]
        markers = [common, *(os.path.join(each, first_line(f"{each}/gitdir")) for each in linked)]
        tops = {
            os.path.realpath(os.path.dirname(marker))
            for marker in markers
            if marker.endswith("/.git")
        }
        return sorted(tops - {self.top})

    @property
    def index_stamp(self) -> Stamp | None:
        """Return the stamp of git's index, or None if nothing has ever been staged."""
        return stamp_at(f"{self.git_folder}/index")

    def operation(self) -> Operation | None:
        """Return what git is in the middle of, if anything."""
        for marker in _MARKERS:
            path = f"{self.git_folder}/{marker}"
            stamp = stamp_at(path) if _exists(path) else None
            if stamp:
                return Operation(marker, stamp[MTIME_NS] / 1e9)
        path = f"{self.git_folder}/reftable/tables.list"
        tables = stamp_at(path) if _exists(path) else None
        return tables and _operation_in_reftable(self, tables)

    def is_writing_index(self, *, lease: bool) -> bool:
        """Return whether git has its index lock open, as during a checkout.

        The index does not yet list the files that such a command has written.
        """
        with Folder.open(os.path.realpath(self.git_folder)) as folder:
            return folder.has_file(_LOCK) and bool(open_for_writing(folder, [_LOCK], lease=lease))

    def start(self, *arguments: str, environment: Mapping[str, str] | None = None) -> runner.Git:
        """Start git in this repository."""
        is_jujutsu = self.git_folder.endswith(_JUJUTSU_STORE)
        options = ("--git-dir", self.git_folder, "--work-tree", ".") if is_jujutsu else ()
        return runner.Git(self.top, arguments, options=options, environment=environment)

    def run(
        self,
        *arguments: str,
        feed: bytes = b"",
        accept: tuple[int, ...] = (0,),
        limit: float | None = None,
    ) -> bytes:
        """Run git with `feed` as its input, and return its output.

        Raise Problem if it cannot start, times out, or exits with a code that is not in `accept`.
        """
        with self.start(*arguments) as git:
            return git.finish(feed, accept, limit)

    def records(
        self, record: bytes, *arguments: str, feed: bytes = b"", limit: float | None = None
    ) -> list[tuple[bytes, ...]]:
        """Run git, and return the groups of each record of its output.

        Raise Problem unless all of the output is records that match the regular expression.
        """
        output = self.run(*arguments, feed=feed, limit=limit)
        pattern = re.compile(record)
        found = []
        position = 0
        while position < len(output):
            match = pattern.match(output, position)
            if match is None:
                raise self.unreadable(arguments[0], output[position:])
            found.append(match.groups())
            position = match.end()
        return found

    def unreadable(self, subcommand: str, output: bytes) -> Problem:
        """Return the problem for output that does not have the expected form."""
        start = os.fsdecode(output[:60])
        return runner.failure(self.top, subcommand, f'runclerk cannot read its answer, "{start}"')

    def relative(self, path: str) -> str:
        """Return an absolute path relative to the top, or "." for the top itself."""
        return "." if path == self.top else path.removeprefix(self.top.rstrip("/") + "/")

    def pathspec(self, path: str) -> str:
        return f":(literal){self.relative(path)}"

    def path_of(self, name: bytes) -> str:
        """Return the absolute path for a name that git has printed."""
        return os.path.normpath(os.path.join(self.top, os.fsdecode(name)))

    def paths(self, *arguments: str) -> set[str]:
        """Run a command that lists files with `-z`, and return their absolute paths."""
        return {self.path_of(name) for (name,) in self.records(rb"([^\0]+)\0", *arguments)}

    def tracked_under(self, path: str) -> set[str]:
        return self.paths("ls-files", "-z", "--", self.pathspec(path))

    def rule_for(self, folder: str, pattern: str) -> str:
        """Return an exclude rule for `pattern` below one folder."""
        relative = self.relative(folder)
        return f"/{pattern}" if relative == "." else f"/{literal(relative)}/{pattern}"

    def owner(self, workspace: str) -> exclude_file.Owner:
        """Return the key of a workspace's part of the exclude file."""
        return exclude_file.Owner(
            self.common_folder, self.worktree, self.relative(max(workspace, self.top, key=len))
        )

    def head(self) -> str | None:
        """Return the hash of HEAD, or None if there is no commit yet."""
        found = self.records(NAME_LINE, "rev-list", "--ignore-missing", "-1", "HEAD", "--")
        return found[0][0].decode() if found else None

    def commit_alone(self, path: str, message: str) -> bool:
        """Commit one file, leaving whatever else is staged. Return False if it had no change.

        This is the user's own commit, with their hooks and settings.
        """
        pathspec = self.pathspec(path)
        self.run("add", "--force", "--", pathspec)
        if not self.paths("diff", "--cached", "--name-only", "-z", "--", pathspec):
            return False
        environment = {
            name: value
            for name, value in runner.users_environment().items()
            if not name.endswith("_PATHSPECS")
        }
        arguments = ("commit", "--only", "--message", message, "--", pathspec)
        with self.start(*arguments, environment=environment) as git:
            git.finish(limit=runner.LONG_TIME_LIMIT)
        return True


@lru_cache(maxsize=64)
def _operation_in_reftable(repository: Repository, tables: Stamp) -> Operation | None:
    """Return the cherry-pick or revert that is under way in a reftable repository, if any.

    Such a repository stores these markers among its refs, so git is asked, once for each change of
    the refs.
    """
    feed = "".join(f"{name}\n" for name in _PSEUDO_REFS).encode()
    answers = repository.records(
        rb"\w+ (missing|\w+ \d+)\n", "cat-file", "--batch-check", feed=feed
    )
    for name, (answer,) in zip(_PSEUDO_REFS, answers, strict=False):
        if answer != b"missing":
            return Operation(name, tables[MTIME_NS] / 1e9)
    return None


def _exists(path: str) -> bool:
    """Return whether a path exists.

    This is asked many times before each write, and is much quicker than a stat that fails.
    """
    return "\0" not in path and os.access(path, os.F_OK)


def stamp_at(path: str) -> Stamp | None:
    """Return the stamp of a path without following a link, or None if it cannot be read."""
    try:
        return stamp_of(os.lstat(path))
    except (OSError, ValueError):  # A `.git` file may name a path with a NUL in it.
        return None


def first_line(path: str) -> str:
    """Return the first line of one of git's small files, or "" if there is no such regular file."""
    if os.path.islink(path) or not os.path.isfile(path):
        return ""
    with open(os.open(path, OPEN_SAFELY), "rb") as file:
        return os.fsdecode(file.readline(4096).strip())


def literal(path: str) -> str:
    """Return the gitignore pattern that matches only this path."""
    pattern = re.sub(r"([\\*?\[ ])", r"\\\1", path)
    for line_break, stand_in in _LINE_BREAKS.items():
        pattern = pattern.replace(line_break, stand_in)
    return pattern


def unescaped(pattern: str) -> str:
    """Return the path that `literal` made a pattern of."""
    for line_break, stand_in in _LINE_BREAKS.items():
        pattern = pattern.replace(stand_in, line_break)
    return re.sub(r"\\(.)", r"\1", pattern)


def repository_of(folder: str) -> Repository | None:
    """Return the nearest repository around a folder.

    Like git, this skips a `.git` folder that is not a repository.
    """
    while True:
        marker = f"{folder}/.git"
        if os.access(marker, os.F_OK):
            if all(_exists(f"{marker}/{name}") for name in ("HEAD", "objects", "refs")):
                return Repository(folder, marker)
            if os.path.isfile(marker) and not os.path.islink(marker):
                # A linked worktree or a submodule.
                git_folder = first_line(marker).removeprefix("gitdir:").strip()
                return Repository(folder, os.path.join(folder, git_folder))
        parent = os.path.dirname(folder)
        if parent == folder:
            return None
        folder = parent


def jujutsu_top(folder: str) -> str | None:
    """Return the top of the Jujutsu repository around a folder, unless git works there too."""
    while not _exists(f"{folder}/.git"):
        if _exists(f"{folder}/.jj") and os.path.isdir(f"{folder}/.jj"):
            return folder
        parent = os.path.dirname(folder)
        if parent == folder:
            break
        folder = parent
    return None


def ignoring_repository_of(folder: str) -> Repository | None:
    """Return the repository whose ignore rules apply to the folder.

    Jujutsu reads the rules of its own git store.
    """
    top = jujutsu_top(folder)
    repository = Repository(top, f"{top}/{_JUJUTSU_STORE}") if top else repository_of(folder)
    return repository if repository and stamp_at(f"{repository.git_folder}/HEAD") else None

"""Finds out what git tracks in a workspace and which files git itself wrote, and stages changes.

Git is asked once for each change of its index, for the whole workspace. Only commands that read no
working file are used for that, since the others may start a filter that the repository names.
"""

import hashlib
import os
import re
import unicodedata
from bisect import bisect_left
from collections.abc import Collection, Iterator
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import NamedTuple

from runclerk.git.repositories import Repository, stamp_at
from runclerk.schemas.errors import Busy, Problem
from runclerk.storage.folder import MTIME_NS, NARRATIVE_LIMIT, SIZE, Folder, Stamp, is_within
from runclerk.storage.system.short_lived import ShortLived

_ENTRY = re.compile(
    rb"(\d{6}) (\w+) \d\t([^\0]*)\0[^\0]*?mtime: (\d+):(\d+)\n[^\0]*?size: (\d+)\tflags: (\w+)\n"
)
_SKIP_WORKTREE = 1 << 30
_INTENT_TO_ADD = 1 << 29
_STEP = re.compile(rb"^(\w+) \S*@\{(\d+)\} (\w*)", re.MULTILINE)
_STAGED_BLOB = re.compile(rb"^\d{6} (\w+) ", re.MULTILINE)
_MOST_COMMITS = 1000
_MOST_STEPS = 20


class Entry(NamedTuple):
    """One tracked file, as git's index lists it."""

    path: str
    """From the repository's top, as git spells it."""
    mode: str
    blob: str
    mtime_ns: int
    size: int
    """Modulo 2**32."""
    flags: int

    @property
    def is_submodule(self) -> bool:
        return self.mode == "160000"

    @property
    def is_sparse(self) -> bool:
        return bool(self.flags & _SKIP_WORKTREE)


def _folded(path: str) -> str:
    """Normalize a path's letter case and Unicode form.

    On macOS the index and the disk may differ in both.
    """
    return unicodedata.normalize("NFC", path).lower()


def _is_another_file(path: str, other: str) -> bool:
    if not os.path.lexists(other):
        return False
    return not (os.path.lexists(path) and os.path.samestat(os.lstat(path), os.lstat(other)))


class Index:
    """The entries that one version of git's index has for a workspace."""

    def __init__(self, repository: Repository, workspace: str) -> None:
        self._repository, self._pathspec = repository, repository.pathspec(workspace)
        relative = repository.relative(workspace)
        spellings = {
            f":(literal,icase){name}" for name in (relative, unicodedata.normalize("NFC", relative))
        }
        listed = repository.run("ls-files", "-z", "--stage", "--debug", "--", *spellings)
        self._rows = sorted((_folded(os.fsdecode(row[2])), row) for row in _ENTRY.findall(listed))

    def under(self, path: str) -> dict[str, Entry]:
        """Return the tracked files at or below an absolute path.

        The keys are relative to that path, with "" for the path itself.
        """
        name = self._repository.relative(path)
        key = _folded(name)
        depth = 0 if name == "." else name.count("/") + 1
        spans = [(key, f"{key}\0"), (f"{key}/", f"{key}0")] if depth else [("", "\U0010ffff")]
        found = {}
        for span in spans:
            start, end = (bisect_left(self._rows, (bound,)) for bound in span)
            for _, (mode, blob, file, seconds, nanoseconds, size, flags) in self._rows[start:end]:
                parts = os.fsdecode(file).split("/")
                spelled = "/".join(parts[:depth]) or "."
                if spelled != name and _is_another_file(path, f"{self._repository.top}/{spelled}"):
                    continue
                mtime_ns = int(seconds) * 10**9 + int(nanoseconds)
                entry = Entry(
                    os.fsdecode(file),
                    mode.decode(),
                    blob.decode(),
                    mtime_ns,
                    int(size),
                    int(flags, 16),
                )
                found["/".join(parts[depth:])] = entry
        return found

    def has_staged_changes(self, path: str) -> bool:
        return any(is_within(staged, path) for staged in self._staged)

    def was_written_by_git(self, path: str, entry: Entry, stamp: Stamp) -> bool:
        """Return whether git itself wrote a tracked file.

        It did if the file is unmodified, and was not staged or committed here after it was written.
        Git writes a file after the commit that holds it; a person's or an agent's file comes before
        its commit.
        """
        size = stamp[SIZE]
        mtime_ns = stamp[MTIME_NS]
        whole_seconds = mtime_ns // 10**9 * 10**9
        if entry.mtime_ns not in (mtime_ns, whole_seconds) or entry.size not in (size % 2**32, 0):
            return False
        if path in self._staged and mtime_ns <= (self._stored_at(entry.blob) or self._packed_at):
            return False
        commit, seconds = self._commits.get(path, ("", 0))
        return not commit or mtime_ns >= (self._stored_at(commit) or (seconds + 1) * 10**9)

    def _stored_at(self, name: str) -> int | None:
        """Return a loose object's mtime in nanoseconds, or None if there is no such object.

        A commit's own date has only seconds, and can be set to anything.
        """
        stamp = stamp_at(f"{self._objects}/{name[:2]}/{name[2:]}")
        return stamp and stamp[MTIME_NS]

    @cached_property
    def _objects(self) -> str:
        return f"{self._repository.common_folder}/objects"

    @cached_property
    def _packed_at(self) -> int:
        """Return the newest mtime among the pack files, in nanoseconds.

        Staging content that is already in a pack touches that pack.
        """
        names = os.listdir(folder) if os.path.isdir(folder := f"{self._objects}/pack") else []
        return max(
            (stamp[MTIME_NS] for name in names if (stamp := stamp_at(f"{folder}/{name}"))),
            default=0,
        )

    @cached_property
    def _staged(self) -> set[str]:
        arguments = ("diff", "--cached", "--name-only", "--no-renames", "-z", "--", self._pathspec)
        return self._repository.paths(self._repository.run(*arguments))

    @cached_property
    def _commits(self) -> dict[str, tuple[str, int]]:
        """Map each file to the hash and date of the last `git commit` here that changed it."""
        output = self._repository.run(
            *(
                "log",
                "--walk-reflogs",
                "--grep-reflog=^commit",
                f"--max-count={_MOST_COMMITS}",
                "--format=%x00%H %ct",
            ),
            *(
                "--name-only",
                "--root",
                "--no-renames",
                "--no-follow",
                "-z",
                "HEAD",
                "--",
                self._pathspec,
            ),
            accept=(0, 128),  # There may be no commit yet.
        )
        commits: dict[str, tuple[str, int]] = {}
        for record in output.lstrip(b"\0").split(b"\0\0") if output else ():
            head, _, names = record.partition(b"\0")
            commit, seconds = head.split()
            for path in self._repository.paths(names.removeprefix(b"\n")):
                commits.setdefault(path, (commit.decode(), int(seconds)))
        return commits


_indexes = ShortLived[Index](30)


def index_of(repository: Repository, workspace: str) -> Index | None:
    """Return the workspace's part of the index, or None if nothing has ever been staged.

    `workspace` may also lie above the repository.
    """
    stamp = repository.index_stamp
    if stamp is None:
        return None
    folder = max(workspace, repository.top, key=len)
    with _indexes.use((repository, folder), stamp, lambda: Index(repository, folder)) as index:
        return index


def tracked(repository: Repository, workspace: str, path: str) -> dict[str, Entry]:
    """Return the tracked files at or below an absolute path, as `Index.under` does."""
    index = index_of(repository, workspace)
    return index.under(path) if index else {}


def is_modified(repository: Repository, entry: Entry) -> bool:
    """Return whether a tracked file has changes that are not staged."""
    if entry.is_submodule or entry.is_sparse:
        return False
    with Folder.open(repository.top) as top:
        status = top.stat(entry.path)
        if status is None or entry.size not in (0, status.st_size % 2**32):
            return True
        is_as_listed = (status.st_mtime_ns, status.st_size) == (entry.mtime_ns, entry.size)
        if is_as_listed or status.st_size > NARRATIVE_LIMIT or not top.has_file(entry.path):
            return False
        data = top.read_bytes(entry.path, NARRATIVE_LIMIT)
    return entry.blob not in blob_names(data, entry.blob)


def is_committed(repository: Repository, workspace: str, folder: str) -> bool:
    """Return whether git tracks files in a folder, and `git status` shows nothing there."""
    index = index_of(repository, workspace)
    entries = index.under(folder).values() if index else ()
    if not (index and entries):
        return False
    if any(is_modified(repository, entry) for entry in entries) or index.has_staged_changes(folder):
        return False
    return not repository.run(
        "ls-files", "--others", "--exclude-standard", "--", repository.pathspec(folder)
    )


def conflicts(repository: Repository, workspace: str) -> dict[str, dict[int, str]]:
    """Return the workspace's unmerged files, each with its blobs by stage.

    Stage 1 is the base, 2 is ours and 3 is theirs.
    """
    stamp = repository.index_stamp
    return _conflicts(repository, max(workspace, repository.top, key=len), stamp) if stamp else {}


@lru_cache(maxsize=64)
def _conflicts(repository: Repository, folder: str, stamp: Stamp) -> dict[str, dict[int, str]]:
    found: dict[str, dict[int, str]] = {}
    listed = repository.run("ls-files", "-z", "--unmerged", "--", repository.pathspec(folder))
    for blob, stage, name in re.findall(rb"\d{6} (\w+) (\d)\t([^\0]*)\0", listed):
        found.setdefault(os.path.join(repository.top, os.fsdecode(name)), {})[int(stage)] = (
            blob.decode()
        )
    return found


def blobs_named(repository: Repository, workspace: str, names: tuple[str, ...]) -> dict[str, str]:
    """Return the tracked files with these names anywhere in the workspace, with their blobs."""
    stamp = repository.index_stamp
    return (
        _blobs_named(repository, max(workspace, repository.top, key=len), names, stamp)
        if stamp
        else {}
    )


@lru_cache(maxsize=16)
def _blobs_named(
    repository: Repository, folder: str, names: tuple[str, ...], stamp: Stamp
) -> dict[str, str]:
    pathspecs = (f":(glob){repository.rule_for(folder, f'**/{name}')[1:]}" for name in names)
    rows = re.findall(
        rb"\d{6} (\w+) \d\t([^\0]*)\0",
        repository.run("ls-files", "-z", "--stage", "--", *pathspecs),
    )
    return {os.path.join(repository.top, os.fsdecode(name)): blob.decode() for blob, name in rows}


def read_blobs(repository: Repository, blobs: list[str]) -> list[bytes]:
    """Return the content of each blob. A missing blob reads as empty."""
    output = repository.run(
        "cat-file", "--batch", feed="".join(f"{blob}\n" for blob in blobs).encode()
    )
    contents = []
    offset = 0
    for _ in blobs:
        start = output.index(b"\n", offset) + 1
        size = output[offset:start].split()[2:]  # A missing object has none.
        contents.append(output[start : start + int(size[0])] if size else b"")
        offset = start + int(size[0]) + 1 if size else start
    return contents


def _steps(repository: Repository, since: float) -> Iterator[tuple[str, str, str]]:
    """Yield the latest moves of HEAD after `since`, the newest first.

    Each is the git command, and the commits before and after it.
    """
    options = (f"--max-count={_MOST_STEPS}", "--date=unix", "--format=%H %gd %gs")
    log = repository.run("log", "--walk-reflogs", *options, "HEAD", "--", accept=(0, 128))
    for (after, when, command), (before, _, _) in pairwise(_STEP.findall(log)):
        if int(when) + 1 < since:
            return
        yield command.decode(), before.decode(), after.decode()


def taken_away(repository: Repository, paths: list[str], since: float) -> set[str]:
    """Return the absent files that a checkout, merge, reset or the like has removed after `since`.

    A file that HEAD still has, or that a `git commit` here dropped, was deleted by someone.
    """
    taken = set()
    undecided = {repository.relative(path): path for path in paths}
    for command, before, after in _steps(repository, since):
        if not undecided:
            break
        arguments = ("diff-tree", "-r", "-z", "--name-status", "--no-renames", "--diff-filter=AD")
        changes = repository.run(*arguments, before, after).split(b"\0")
        for change, name in zip(changes[::2], changes[1::2], strict=False):
            path = undecided.pop(os.fsdecode(name), None)
            if path and change == b"D" and command != "commit":
                taken.add(path)
    return taken


def blobs_switched(repository: Repository, path: str, since: float) -> list[str]:
    """Return the blob that the last checkout or merge gave a file, and then those that it had.

    Only those after `since` count, and no reset, as that may have left the file alone.
    """
    blobs: list[str] = []
    for command, before, after in _steps(repository, since):
        if command not in ("commit", "reset"):
            arguments = ("diff-tree", "-r", "--no-renames", "--diff-filter=M", before, after)
            change = repository.run(*arguments, "--", repository.pathspec(path))
            if change:
                old, new = map(bytes.decode, change.split()[2:4])
                blobs += [old] if blobs else [new, old]
    return blobs


def blob_names(data: bytes, like: str) -> set[str]:
    """Return the names that git may give this content, in the hash that the name `like` has."""
    algorithm = "sha1" if len(like) == 40 else "sha256"
    forms = {data, data.replace(b"\r\n", b"\n")}
    return {
        hashlib.new(algorithm, b"blob %d\0%s" % (len(form), form)).hexdigest() for form in forms
    }


def blobs_held(repository: Repository, paths: Collection[str]) -> set[str]:
    """Return the names of all that lies at or below these paths in the index or in any commit.

    Only commits that a branch, a tag, the stash or a worktree leads to count.
    """
    pathspecs = [repository.pathspec(path) for path in paths]
    options = ("--all", "--full-history", "--objects", "--no-object-names", "--missing=allow-any")
    committed = repository.run("rev-list", *options, "--", *pathspecs).split()
    staged = _STAGED_BLOB.findall(repository.run("ls-files", "--stage", "--", *pathspecs))
    return {name.decode() for name in (*committed, *staged)}


def stage(repository: Repository, path: str, data: bytes | None) -> None:
    """Mark a conflict as resolved with this content, or as deleted if `data` is None.

    Unlike `git add`, this starts no filter.
    """
    change: tuple[str, ...] = ("--force-remove", "--", repository.relative(path))
    if data is not None:
        blob = (
            repository.run("hash-object", "-w", "--no-filters", "--stdin", feed=data)
            .decode()
            .strip()
        )
        change = ("--add", "--cacheinfo", f"100644,{blob},{repository.relative(path)}")
    repository.run("update-index", *change, hooks=False)


def stage_move(repository: Repository, workspace: str, source: str, destination: str) -> None:
    """Give a folder's tracked files their new paths in the index, as `git mv` does.

    Edits stay unstaged.
    """
    lines = []
    intended = []
    for name, entry in tracked(repository, workspace, source).items():
        new_path = os.path.normpath(f"{destination}/{name}")
        lines.append(f"0 {'0' * len(entry.blob)}\t{entry.path}\0")
        if not entry.flags & _INTENT_TO_ADD:
            lines.append(f"{entry.mode} {entry.blob}\t{repository.relative(new_path)}\0")
        elif os.path.lexists(new_path):
            intended.append(repository.pathspec(new_path))
    if lines:
        _change_index(
            repository, "update-index", "-z", "--index-info", feed=os.fsencode("".join(lines))
        )
    if intended:
        _change_index(repository, "add", "--intent-to-add", "--force", "--", *intended)


def filters(repository: Repository, paths: list[str]) -> list[str]:
    """Return the name of the filter that git passes each file through, or "" for none.

    git-crypt and LFS are such filters.
    """
    feed = b"".join(os.fsencode(repository.relative(path)) + b"\0" for path in paths)
    answers = os.fsdecode(repository.run("check-attr", "-z", "--stdin", "filter", feed=feed)).split(
        "\0"
    )[2::3]
    return ["" if name in ("unspecified", "unset") else name for name in answers]


def stage_files(repository: Repository, *paths: str) -> None:
    """Stage files as they are on disk. They must have no filter."""
    _change_index(repository, "update-index", "--add", "--", *map(repository.relative, paths))


def _change_index(repository: Repository, *arguments: str, feed: bytes = b"") -> None:
    try:
        repository.run(*arguments, feed=feed, hooks=False)
    except Problem:
        if repository.operation():
            raise Busy("git is mid-operation") from None
        raise

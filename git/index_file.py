"""Finds out from git's index what is tracked in a workspace, and which files git itself wrote.

Git is asked once for each change of its index, for the whole workspace. Only commands that read no
working file are used for that, since the others may start a filter that the repository names.
"""

import os
import unicodedata
from bisect import bisect_left
from collections.abc import Collection
from functools import cached_property, lru_cache
from typing import NamedTuple

from runclerk.git import reflog
from runclerk.git.blobs import STAGED_ENTRY, blob_names
from runclerk.git.repositories import Repository, stamp_at
from runclerk.storage.folder import MTIME_NS, NARRATIVE_LIMIT, SIZE, Folder, Stamp, is_within
from runclerk.storage.system.short_lived import ShortLived

_ENTRY = (
    rb"(\d{6}) (\w+) \d\t([^\0]*)\0[^\0]*?mtime: (\d+):(\d+)\n[^\0]*?size: (\d+)\tflags: (\w+)\n"
)
_COMMIT = rb"\0(\w+) (\d+)\0\n?((?:[^\0]+\0)*)"
_SKIP_WORKTREE = 1 << 30
_MOST_COMMITS = 1000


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


def _entry(row: tuple[bytes, ...]) -> Entry:
    mode, blob, file, seconds, nanoseconds, size, flags = row
    mtime_ns = int(seconds) * 10**9 + int(nanoseconds)
    return Entry(
        os.fsdecode(file), mode.decode(), blob.decode(), mtime_ns, int(size), int(flags, 16)
    )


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
        rows = repository.records(_ENTRY, "ls-files", "-z", "--stage", "--debug", "--", *spellings)
        self._rows = sorted((_folded(os.fsdecode(row[2])), row) for row in rows)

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
            for _, row in self._rows[start:end]:
                entry = _entry(row)
                parts = entry.path.split("/")
                spelled = "/".join(parts[:depth]) or "."
                if spelled != name and _is_another_file(path, f"{self._repository.top}/{spelled}"):
                    continue
                found["/".join(parts[depth:])] = entry
        return found

    def has_staged_changes(self, path: str) -> bool:
        return any(is_within(staged, path) for staged in self._staged)

    def was_written_by_git(self, path: str, entry: Entry, stamp: Stamp) -> bool:
        """Return whether git itself wrote a tracked file.

        It did if the file is unmodified, and git had its content before it was written. A person's
        or an agent's file comes before it is staged, and so before its commit.
        """
        size = stamp[SIZE]
        mtime_ns = stamp[MTIME_NS]
        whole_seconds = mtime_ns // 10**9 * 10**9
        if entry.mtime_ns not in (mtime_ns, whole_seconds) or entry.size not in (size % 2**32, 0):
            return False
        commit, seconds = self._commits.get(path, ("", 0))
        committed_at = self._stored_at(commit) or (seconds + 1) * 10**9
        if path not in self._staged and (not commit or mtime_ns >= committed_at):
            return True
        # `merge --squash` writes a file and stages it too, but stores no blob.
        return 0 < (self._stored_at(entry.blob) or self._packed_at) < mtime_ns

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
        return self._repository.paths(*arguments)

    @cached_property
    def _commits(self) -> dict[str, tuple[str, int]]:
        """Map each file to the hash and date of the last `git commit` here that changed it."""
        which = ("--grep-reflog=^commit", f"--max-count={_MOST_COMMITS}")
        form = ("--format=%x00%H %ct", "--name-only", "--root", "--no-renames", "-z")
        arguments = (*reflog.WALK, *which, *form, "HEAD", "--", self._pathspec)
        commits: dict[str, tuple[str, int]] = {}
        for commit, seconds, names in self._repository.records(_COMMIT, *arguments):
            for name in names.split(b"\0")[:-1]:
                commits.setdefault(self._repository.path_of(name), (commit.decode(), int(seconds)))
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


def changed_among(repository: Repository, paths: Collection[str]) -> set[str]:
    """Return those of these files that are untracked, modified or staged."""
    pathspecs = [*map(repository.pathspec, paths)]
    rows = repository.records(_ENTRY, "ls-files", "-z", "--stage", "--debug", "--", *pathspecs)
    entries = (entry for entry in map(_entry, rows) if not is_modified(repository, entry))
    unmodified = {f"{repository.top}/{entry.path}" for entry in entries}
    staged = repository.paths("diff", "--cached", "--name-only", "-z", "--", *pathspecs)
    return {path for path in paths if path in staged or path not in unmodified}


def is_committed(repository: Repository, workspace: str, folder: str) -> bool:
    """Return whether git tracks files in a folder, and `git status` shows nothing there."""
    index = index_of(repository, workspace)
    entries = index.under(folder).values() if index else ()
    if not (index and entries):
        return False
    if any(is_modified(repository, entry) for entry in entries) or index.has_staged_changes(folder):
        return False
    return not repository.paths(
        "ls-files", "-z", "--others", "--exclude-standard", "--", repository.pathspec(folder)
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
    arguments = ("ls-files", "-z", "--unmerged", "--", repository.pathspec(folder))
    for blob, stage, name in repository.records(STAGED_ENTRY, *arguments):
        found.setdefault(repository.path_of(name), {})[int(stage)] = blob.decode()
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
    rows = repository.records(STAGED_ENTRY, "ls-files", "-z", "--stage", "--", *pathspecs)
    return {repository.path_of(name): blob.decode() for blob, _, name in rows}

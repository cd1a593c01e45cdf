"""Reads from git's reflog what the latest checkouts and merges did to files."""

import os
from collections.abc import Iterator
from itertools import pairwise

from runclerk.git.repositories import Repository

_STEP = rb"(\w+) \S*@\{(\d+)\} (\w*)[^\n]*\n"
_NAME_STATUS = rb"([AD])\0([^\0]+)\0"
_MODIFIED = rb":\d{6} \d{6} (\w+) (\w+) M\0[^\0]+\0"
_MOST_STEPS = 20
WALK = ("log", "--walk-reflogs", "--ignore-missing")
"""The command that lists the reflog. It lists nothing while there is no commit."""


def _steps(repository: Repository, since: float) -> Iterator[tuple[str, str, str]]:
    """Yield the latest moves of HEAD after `since`, the newest first.

    Each is the git command, and the commits before and after it.
    """
    options = (f"--max-count={_MOST_STEPS}", "--date=unix", "--format=%H %gd %gs")
    steps = repository.records(_STEP, *WALK, *options, "HEAD", "--")
    for (after, when, command), (before, _, _) in pairwise(steps):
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
        for change, name in repository.records(_NAME_STATUS, *arguments, before, after):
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
            arguments = ("diff-tree", "-r", "-z", "--no-renames", "--diff-filter=M", before, after)
            for change in repository.records(
                _MODIFIED, *arguments, "--", repository.pathspec(path)
            ):
                old, new = map(bytes.decode, change)
                blobs += [old] if blobs else [new, old]
    return blobs


def has_stashed(repository: Repository, since: float) -> bool:
    """Return whether git has put the files back to HEAD after `since`, as `git stash` does."""
    steps = _steps(repository, since)
    return any(command == "reset" and before == after for command, before, after in steps)

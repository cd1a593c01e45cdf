"""Reads a repository's worktrees from the files in which git lists them, without starting git."""

import os
from contextlib import suppress

from runclerk.schemas.errors import Busy, Problem
from runclerk.storage.folder import Folder


def _path_in(folder: str, name: str) -> str | None:
    """Return the path that one of git's one-line files holds, or None if it cannot be read.

    The path in the file may be relative to the file's folder.
    """
    with suppress(OSError, ValueError, Problem, Busy), Folder.open(folder) as opened:
        line = os.fsdecode(opened.read_bytes(name, 4096)).removeprefix("gitdir:").strip()
        return os.path.realpath(os.path.join(folder, line)) if line else None
    return None


def git_folder_of(top: str) -> str | None:
    """Return the git folder of the checkout at `top`, following a `.git` file."""
    marker = f"{top}/.git"
    return marker if os.path.isdir(marker) else _path_in(top, ".git")


def main_checkout(top: str) -> str | None:
    """Return the repository's own folder if `top` is the top of a linked worktree, else None."""
    git_folder = None if os.path.isdir(f"{top}/.git") else _path_in(top, ".git")
    common = git_folder and _path_in(git_folder, "commondir")
    if common and os.path.basename(common).startswith("."):
        return os.path.dirname(common)
    return common


def listed(git_folder: str) -> dict[str, str | None]:
    """Map each entry under `worktrees/` to its worktree's top, or to None if not yet written."""
    try:
        entries = [
            f"{git_folder}/worktrees/{name}"
            for name in sorted(os.listdir(f"{git_folder}/worktrees"))
        ]
    except OSError:
        return {}
    tops: dict[str, str | None] = {}
    for entry in entries:
        marker = _path_in(entry, "gitdir")
        tops[entry] = marker and os.path.dirname(marker)
    return tops


def belongs_to(top: str, entry: str) -> bool:
    """Return whether a worktree points back at an entry.

    A copy of a repository still lists the original's worktrees.
    """
    return _path_in(top, ".git") == os.path.realpath(entry)

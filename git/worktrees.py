"""A repository's worktrees, read from the files in which git lists them. No git process is started."""

import os
from contextlib import suppress

from runclerk.schemas.errors import Busy, Problem
from runclerk.storage.folder import Folder


def _path_in(folder: str, name: str) -> str | None:
    """The path that one of git's one-line files holds, which may be relative to that file."""
    with suppress(OSError, ValueError, Problem, Busy), Folder.open(folder) as opened:
        line = os.fsdecode(opened.read_bytes(name, 4096)).removeprefix("gitdir:").strip()
        return os.path.realpath(os.path.join(folder, line)) if line else None
    return None


def git_folder_of(top: str) -> str | None:
    marker = f"{top}/.git"
    return marker if os.path.isdir(marker) else _path_in(top, ".git")


def main_checkout(top: str) -> str | None:
    """If this is the top of a linked worktree, its repository's own folder."""
    git_folder = None if os.path.isdir(f"{top}/.git") else _path_in(top, ".git")
    common = git_folder and _path_in(git_folder, "commondir")
    return (
        os.path.dirname(common) if common and os.path.basename(common).startswith(".") else common
    )


def listed(git_folder: str) -> dict[str, str | None]:
    """Each entry of the list, with its worktree's top; None if that is yet to be written."""
    try:
        entries = [
            f"{git_folder}/worktrees/{name}"
            for name in sorted(os.listdir(f"{git_folder}/worktrees"))
        ]
    except OSError:
        return {}
    return {
        entry: (marker := _path_in(entry, "gitdir")) and os.path.dirname(marker)
        for entry in entries
    }


def belongs_to(top: str, entry: str) -> bool:
    """Whether a worktree points back at an entry. A copy of a repository still lists the original's worktrees."""
    return _path_in(top, ".git") == os.path.realpath(entry)

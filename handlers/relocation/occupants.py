"""Finds what stops a folder from moving: a process in it, or a checkout that git knows by path."""

import os
import time
from collections.abc import Iterable

from runclerk.git import index_file, repositories
from runclerk.model.context import RunContext
from runclerk.schemas.errors import Withheld
from runclerk.storage.folder import Folder
from runclerk.storage.listing import Listing
from runclerk.storage.system import processes

_REUSE_FOR = 10
"""A look at all processes is reused for this many times as long as it took."""
_PROCESS_RECHECK = 2.0
_CHECKOUT_RECHECK = 30.0

_working: tuple[float, dict[processes.FileId, int]] = 0, {}


def process_in(folder: Folder, prefixes: Iterable[str]) -> int | None:
    """Return the id of a process whose working directory is one of these folders, if any."""
    global _working
    began = time.monotonic()
    if began >= _working[0]:
        found = processes.working_folders()
        _working = time.monotonic() + _REUSE_FOR * (time.monotonic() - began), found
    for prefix in prefixes:
        status = folder.stat(prefix[:-1] or ".")
        if status:
            pid = _working[1].get(processes.file_id(status))
            if pid:
                return pid
    return None


def require_no_process(run: RunContext, listing: Listing) -> None:
    """Raise Withheld if a process works in the run's folders, unless the user named the run."""
    if run.mode.names_run:
        return
    pid = process_in(run.folder, listing.folders)
    if pid:
        hint = ""
        if run.state.life == "finished":
            hint = "; `runclerk run finish` moves it all the same"
        raise Withheld(f"process {pid} has its working directory in it{hint}", _PROCESS_RECHECK)


def require_no_checkout(run: RunContext, listing: Listing) -> None:
    """Raise Withheld if the run holds a worktree, a submodule, or a repository with worktrees.

    A worktree and its repository name each other by path, as do a submodule and its parent.
    """
    for path in sorted(listing.files):
        folder, name = os.path.split(path)
        if name == ".git" or f"/{path}".endswith("/.jj/repo"):
            raise _holds("a git worktree or submodule", folder.removesuffix(".jj").rstrip("/"))
        if name == "gitdir" and folder.split("/")[-2:-1] == ["worktrees"]:
            raise _holds(
                "a git repository that has worktrees", folder.rpartition("worktrees")[0].rstrip("/")
            )
    repository = repositories.repository_of(run.top.path)
    # A submodule that is not checked out is an empty folder, so only a run with folders can hold
    # one.
    if repository and len(listing.folders) > 1:
        for path, entry in index_file.tracked(repository, run.top.path, run.folder.path).items():
            if entry.is_submodule:
                raise _holds("a git submodule", path)


def _holds(what: str, path: str) -> Withheld:
    return Withheld(
        f"it holds {what}{f' ({path})' if path else ''}, which a move would break",
        _CHECKOUT_RECHECK,
    )

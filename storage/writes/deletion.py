"""The one way to delete from a user's tree: set it aside, check it there, and only then remove it.

    seen = deletion.look(run.folder, "DONE")    # first
    if run.folder.read_bytes("DONE") == b"":    # then judge
        deletion.delete(run.open_folder, seen)  # Busy if it is in use, or changed since the look

Once an entry is out of the tree nobody new can open it, so a check made then still holds when it
goes.
"""

import errno
import os
import posixpath
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from runclerk.schemas.errors import Busy, Problem
from runclerk.storage.flush import flush
from runclerk.storage.folder import Folder, stamp_of
from runclerk.storage.listing import SIDECAR, scan
from runclerk.storage.system import processes
from runclerk.storage.system.leases import open_for_writing
from runclerk.storage.writes import trash
from runclerk.storage.writes.journal import JournaledFolder
from runclerk.storage.writes.renames import rename
from runclerk.storage.writes.sidecar import Sidecar, unique

GRACE = 0.1
"""Seconds to wait after an entry is set aside.

An open() that was under way can then finish, and so become visible.
"""

Tree = dict[str, os.stat_result]
"""An entry under "", and all that lies below it under "/name" and so on."""


class Seen(NamedTuple):
    """Files, links or whole folders, as they were before they were judged."""

    folder: Folder
    trees: dict[str, Tree]

    def statuses(self) -> Iterator[os.stat_result]:
        return (status for tree in self.trees.values() for status in tree.values())


def look(folder: Folder, *paths: str) -> Seen:
    """Record the present state of these paths, leaving out those that are absent.

    `folder` is the open folder's or the workspace's.
    """
    return Seen(folder, {path: tree for path in paths if (tree := _tree(folder, path))})


def _tree(folder: Folder, path: str) -> Tree:
    names = [""]
    if folder.has_folder(path):
        with folder.child(path) as inner:
            listing = scan(inner, None)
        for finding in listing.unseen.values():
            raise Problem(*finding)
        names += [
            f"/{name.rstrip('/')}"
            for name in (*listing.files, *listing.others, *listing.folders)
            if name
        ]
    return {name: status for name in names if (status := folder.stat(path + name))}


def delete(open_folder: JournaledFolder, seen: Seen, *, grace: float | None = None) -> None:
    """Delete all that was seen, or none of it. Folders above keep their mtimes."""
    if not seen.trees:
        return
    sidecar = open_folder.sidecar
    folder = seen.folder
    name = trash.PREFIX + unique()
    base = posixpath.relpath(folder.path, sidecar.top.path)
    # Check early as well, so that an entry in use does not vanish for a moment.
    for path, tree in seen.trees.items():
        _require_unchanged(open_folder, folder, path, tree, folder.path_of(path), moved=False)
    try:
        with sidecar.staging.child(name, create=True) as aside:
            trash.write_list(aside, [posixpath.normpath(f"{base}/{path}") for path in seen.trees])
            for number, path in enumerate(seen.trees):
                with (
                    suppress(FileNotFoundError),
                    folder.parent_of(path) as (parent, entry),
                    parent.keeping_mtime(),
                ):
                    rename(parent, entry, aside, str(number))
                    flush(aside.descriptor)
                    flush(parent.descriptor)
            time.sleep(GRACE if grace is None else grace)
            for number, (path, tree) in enumerate(seen.trees.items()):
                _require_unchanged(
                    open_folder, aside, str(number), tree, folder.path_of(path), moved=True
                )
            trash.commit(aside)
    finally:
        if sidecar.staging.stat(name):
            trash.clear(sidecar.top, sidecar.staging, name, sidecar.rescue)


def _require_unchanged(
    open_folder: JournaledFolder, folder: Folder, path: str, tree: Tree, shown: str, *, moved: bool
) -> None:
    """Raise unless the entry is unused, can be removed, and still matches `tree`.

    Writers are checked first: once a file has none, its stamp is final.
    """
    files = [path + name for name, status in tree.items() if stat.S_ISREG(status.st_mode)]
    held = open_for_writing(folder, files, lease=open_folder.lease, fresh=True)
    if held:
        raise Busy(
            f"a process has {shown}{min(held).removeprefix(path)} open for writing; try again later"
        )
    folders = {name: status for name, status in tree.items() if stat.S_ISDIR(status.st_mode)}
    working = processes.working_folders() if folders else {}
    for name, status in folders.items():
        pid = working.get(processes.file_id(status))
        if pid:
            raise Busy(
                f"process {pid} has its working directory in {shown}; leave it and try again"
            )
        if folder.stat(path + name) and not os.access(
            path + name, os.W_OK, dir_fd=folder.descriptor
        ):
            # The folder could be deleted only in part.
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), shown + name)
    if _versions(_tree(folder, path), moved=moved) != _versions(tree, moved=moved):
        raise Busy(f"{shown} has just changed, so it is not deleted")


def _versions(tree: Tree, *, moved: bool) -> dict[str, tuple[int, ...]]:
    """Return, for each entry, the values that must stay the same.

    A folder is judged by its entries. A rename changes the ctime of what was renamed.
    """
    versions: dict[str, tuple[int, ...]] = {}
    for name, status in tree.items():
        size, mtime, ctime, inode = stamp_of(status)
        renamed = moved and (not name or status.st_nlink > 1)
        versions[name] = (
            (inode,)
            if stat.S_ISDIR(status.st_mode)
            else (inode, size, mtime, 0 if renamed else ctime)
        )
    return versions


def delete_sidecar(sidecar: Sidecar) -> None:
    """Delete a `.runclerk/` that this process has locked.

    Rescued files stay in it, still hidden from git.
    """
    if sidecar.journal.names() or any(
        name.startswith(trash.PREFIX) for name in sidecar.staging.names()
    ):
        raise Busy("it holds part of a write that is not finished")
    top = sidecar.top
    with top.child(SIDECAR) as home:
        staying = {"rescued", ".gitignore"} if home.names("rescued") else set()
        for name in sorted(
            set(home.names()) - staying,
            key=lambda name: (name == ".gitignore", name == "lock", name),
        ):
            trash.remove(home, name)
    if not staying:
        with top.keeping_mtime():
            os.rmdir(SIDECAR, dir_fd=top.descriptor)


def disk_time(open_folder: JournaledFolder) -> int:
    """Return the present time in nanoseconds, as the workspace's file system would stamp it.

    That is coarse, and may be by a server's clock.
    """
    with open_folder.sidecar.staged() as (_, descriptor):
        return os.fstat(descriptor).st_ctime_ns


def require_older(open_folder: JournaledFolder, seen: Seen, since: int) -> None:
    """Raise Busy if anything in `seen` has changed since the `disk_time` given as `since`.

    This is for a judgement that comes before the look. `since` is when that judgement began.
    """
    now = disk_time(open_folder)
    for path, tree in seen.trees.items():
        if any(since <= status.st_ctime_ns <= now for status in tree.values()):
            raise Busy(
                f"{seen.folder.path_of(path)} changed while it was being checked, "
                "so it is not deleted"
            )

"""Moves runs and their files, and leaves a link or an empty file at the old path."""

import os
import posixpath
import stat
from contextlib import suppress

from runclerk.schemas.errors import Busy
from runclerk.storage.flush import flush
from runclerk.storage.folder import Folder
from runclerk.storage.listing import Listing
from runclerk.storage.writes.renames import rename_new


def move(top: Folder, source: str, destination: str, inode: int | None = None) -> None:
    """Move by one rename that never replaces anything.

    Raise Busy if `source` has gone or, with `inode`, if it now names something else.
    """
    with (
        top.parent_of(source) as (origin, name),
        top.parent_of(destination, create=True) as (target, new_name),
    ):
        status = origin.stat(name)
        if status is None or inode not in (None, status.st_ino):
            raise Busy(f"{source} has just been moved by someone else")
        rename_new(origin, name, target, new_name)
        flush(target.descriptor)
        flush(origin.descriptor)


def _link_text(link: str, target: str) -> str:
    return posixpath.relpath(f"/{target}", posixpath.dirname(f"/{link}"))


def is_link_to(top: Folder, link: str, target: str) -> bool:
    """Return whether `link` is the link to `target` that `leave_link` would make."""
    status = top.stat(link)
    if status is None or not stat.S_ISLNK(status.st_mode):
        return False
    with top.parent_of(link) as (folder, name):
        return os.readlink(name, dir_fd=folder.descriptor) == _link_text(link, target)


def leave_link(top: Folder, link: str, target: str) -> None:
    """Make a relative link to `target`, unless the name is taken."""
    with suppress(FileExistsError), top.parent_of(link) as (folder, name):
        os.symlink(_link_text(link, target), name, dir_fd=folder.descriptor)


def remove_empty_tree(top: Folder, path: str, listing: Listing) -> None:
    """Remove the listed folders that are empty, deepest first."""
    for prefix in sorted(listing.folders, reverse=True):
        remove_if_empty(top, f"{path}/{prefix}"[:-1])


def remove_if_empty(top: Folder, path: str) -> None:
    with suppress(OSError), top.parent_of(path) as (folder, name):
        os.rmdir(name, dir_fd=folder.descriptor)


def leave_empty_file(top: Folder, name: str, like: os.stat_result) -> None:
    """Put an empty log where one was moved away, for readers that expect it.

    If a writer has already made a new one, that stays.
    """
    with suppress(FileExistsError):
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        os.close(os.open(name, flags, stat.S_IMODE(like.st_mode), dir_fd=top.descriptor))
        top.hand_to_owner(name)

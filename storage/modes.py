"""Keeps a copy of user data from being readable by more people than its source.

`denied` is a mask of mode bits: 0o007 if a source is closed to other users, and 0o070 too if it is
closed to the workspace's group.
"""

import os
import stat
from contextlib import suppress

from runclerk.storage.folder import Folder

GROUP = 0o070
OTHERS = 0o007


def denied_by_mode(mode: int) -> int:
    """Return who may not read a file, or enter a folder, of this mode."""
    allowed = mode & (0o011 if stat.S_ISDIR(mode) else 0o044)
    return (0 if allowed & GROUP else GROUP) | (0 if allowed & OTHERS else OTHERS)


def denied_by(status: os.stat_result, top: Folder) -> int:
    """Return who may not read a file or folder of the workspace `top`, allowing for its group."""
    return _with_other_group(denied_by_mode(status.st_mode), status, top)


def denied_for(top: Folder, *paths: str) -> int:
    """Return who may not read at least one of these files.

    A file's own mode counts, and so does that of each folder on the way from `top`.
    """
    steps = set()
    for path in paths:
        while path:
            steps.add(path)
            path = os.path.dirname(path)
    denied = 0
    for step in steps:
        with suppress(OSError):
            status = os.lstat(step, dir_fd=top.descriptor)
            denied |= denied_by(status, top)
    return denied


def restrict(descriptor: int, denied: int, top: Folder) -> None:
    """Close an open file to those who are denied."""
    status = os.fstat(descriptor)
    denied = _with_other_group(denied, status, top)
    if status.st_mode & denied:
        os.fchmod(descriptor, stat.S_IMODE(status.st_mode) & ~denied)


def _with_other_group(denied: int, status: os.stat_result, top: Folder) -> int:
    """Deny the group too, if others are denied and the file's group is not the workspace's.

    A group bit means the same for source and copy only if both have the workspace's group.
    """
    if denied & OTHERS and status.st_gid != os.fstat(top.descriptor).st_gid:
        return denied | GROUP
    return denied

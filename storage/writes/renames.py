"""The two renames that cannot destroy a file: one that never replaces, and one that exchanges."""

import errno
import os
import sys
from collections.abc import Callable
from functools import cache
from typing import Literal

from runclerk.storage.folder import Folder

_NO_REPLACE, _EXCHANGE = (4, 2) if sys.platform == "darwin" else (1, 2)
_SPARE = "~"
_UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EPERM)

Swap = Literal["exchange", "link", "rename"]
"""How a disk can put one file in another's place and keep the other.

It takes one step by exchange, or three by link. With only rename, as on FAT, it cannot be done.
"""


@cache
def _system_call() -> Callable[[int, bytes, int, bytes, int], int]:
    import ctypes

    name = "renameatx_np" if sys.platform == "darwin" else "renameat2"
    function = getattr(ctypes.CDLL(None, use_errno=True), name, None)

    def call(source: int, name: bytes, target: int, new_name: bytes, flag: int) -> int:
        if function is None:
            return errno.ENOSYS
        return ctypes.get_errno() if function(source, name, target, new_name, flag) else 0

    return call


def _rename_with(flag: int, source: Folder, name: str, target: Folder, new_name: str) -> bool:
    """Rename with a flag. Return False where the file system does not know it, as with NFS."""
    code = _system_call()(
        source.descriptor, os.fsencode(name), target.descriptor, os.fsencode(new_name), flag
    )
    if code and code not in _UNSUPPORTED:
        raise OSError(code, os.strerror(code), target.path_of(new_name))
    return not code


def rename(source: Folder, name: str, target: Folder, new_name: str) -> None:
    """Rename, replacing any file that has the new name."""
    os.rename(name, new_name, src_dir_fd=source.descriptor, dst_dir_fd=target.descriptor)


def _link(source: Folder, name: str, target: Folder, new_name: str) -> None:
    os.link(
        name,
        new_name,
        src_dir_fd=source.descriptor,
        dst_dir_fd=target.descriptor,
        follow_symlinks=False,
    )


def _try_link(source: Folder, name: str, target: Folder, new_name: str) -> bool:
    """Make a hard link. Return False where the file system has none."""
    try:
        _link(source, name, target, new_name)
    except OSError as error:
        if error.errno in _UNSUPPORTED:
            return False
        raise
    return True


def rename_new(source: Folder, name: str, target: Folder, new_name: str) -> None:
    """Rename, or raise FileExistsError."""
    if target.stat(new_name):  # Some mounts accept the flag, and ignore it.
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), target.path_of(new_name))
    if _rename_with(_NO_REPLACE, source, name, target, new_name):
        return
    if not source.has_folder(name) and _try_link(source, name, target, new_name):
        try:
            source.remove(name)
        except PermissionError:
            target.remove(new_name)
            raise
    elif target.stat(new_name):
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), target.path_of(new_name))
    else:
        # For a folder, a plain rename replaces at most an empty one.
        rename(source, name, target, new_name)


def probe_swap(folder: Folder, first: str, second: str) -> Swap:
    """Find out how this disk can swap files, by trying it on two of runclerk's own.

    Some mounts report an exchange, and have done a plain rename.
    """

    def inodes() -> list[int]:
        listed = folder.names()  # The kernel's own cache of names believes the report.
        return [
            status.st_ino
            for name in (first, second)
            if name in listed and (status := folder.stat(name))
        ]

    before = inodes()
    if _rename_with(_EXCHANGE, folder, first, folder, second) and inodes() == before[::-1]:
        return "exchange"
    linked = _try_link(folder, second, folder, second + _SPARE)
    folder.remove(second + _SPARE)
    return "link" if linked else "rename"


def exchange(
    ours: Folder, name: str, target: Folder, target_name: str, swap: Swap = "exchange"
) -> None:
    """Give two files each other's place. Whatever was at the target ends up under `name`."""
    if swap == "exchange" and _rename_with(_EXCHANGE, ours, name, target, target_name):
        return
    _link(target, target_name, ours, name + _SPARE)
    try:
        rename(ours, name, target, target_name)
    except OSError:
        ours.remove(name + _SPARE)
        raise
    rename(ours, name + _SPARE, ours, name)


def fix_exchanges(ours: Folder, prefix: str = "") -> None:
    """Finish or undo exchanges that were made in three steps, and cut short."""
    for spare in ours.names():
        if spare.startswith(prefix) and spare.endswith(_SPARE):
            name = spare.removesuffix(_SPARE)
            if ours.stat(name):
                ours.remove(spare)
            else:
                rename(ours, spare, ours, name)

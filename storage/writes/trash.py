"""The folder in staging where `deletion` keeps what it has set aside.

It holds the entries as `0`, `1` and so on, and a list of the paths that they came from. While the
list is there, nothing has been decided, and after a crash all is put back. Removing the list
commits the deletion.
"""

import json
import os
from collections.abc import Callable, Sequence
from contextlib import suppress

from runclerk.storage.flush import flush
from runclerk.storage.folder import ABSENT, Folder, is_inside, write_all
from runclerk.storage.writes.renames import rename_new

PREFIX = "deleting."
_LIST = "paths.json"
_VERSION = 1

Rescue = Callable[[Folder, str, str], None]


def write_list(trash: Folder, paths: Sequence[str]) -> None:
    """Put on disk the list of where the entries come from, relative to the workspace."""
    with trash.open_file(_LIST, os.O_WRONLY | os.O_CREAT) as descriptor:
        write_all(descriptor, json.dumps({"version": _VERSION, "paths": paths}).encode())
        flush(descriptor)
    flush(trash.descriptor)


def commit(trash: Folder) -> None:
    """Make the deletion final by removing its list."""
    trash.remove(_LIST)
    # Unflushed, a power cut could bring back the list, and with it half of a folder.
    flush(trash.descriptor)


def _origins(trash: Folder) -> dict[str, str]:
    with suppress(ValueError, KeyError, TypeError):
        if (listed := json.loads(trash.read_bytes(_LIST)))["version"] == _VERSION:
            return {
                str(number): path for number, path in enumerate(listed["paths"]) if is_inside(path)
            }
    return {}


def clear(top: Folder, staging: Folder, name: str, rescue: Rescue) -> None:
    """Finish a deletion that was committed, or undo one that was not.

    An entry that cannot go back to its place is rescued.
    """

    with staging.child(name) as trash:
        if trash.stat(_LIST):
            origins = _origins(trash)
            for entry in trash.names():
                if entry != _LIST and not (
                    entry in origins and _put_back(trash, entry, top, origins[entry])
                ):
                    rescue(trash, entry, origins.get(entry, entry))
    remove(staging, name)


def remove(parent: Folder, name: str) -> None:
    """Remove a file, a link or a whole folder."""
    if not parent.has_folder(name):
        parent.remove(name)
        return
    with parent.child(name) as folder:
        for entry in folder.names():
            remove(folder, entry)
    os.rmdir(name, dir_fd=parent.descriptor)


def _put_back(trash: Folder, entry: str, top: Folder, path: str) -> bool:
    try:
        with top.parent_of(path) as (folder, name), folder.keeping_mtime():
            rename_new(trash, entry, folder, name)
            flush(folder.descriptor)
    except OSError as error:
        if isinstance(error, FileExistsError) or error.errno in ABSENT:
            return False
        raise
    return True

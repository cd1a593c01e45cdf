"""Notices a copy or a deletion under way in unwatched folders, such as `node_modules`."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from runclerk.storage.folder import Folder
from runclerk.storage.listing import DEPTH_LIMIT

_BETWEEN_COUNTS = 0.5


class Entries(NamedTuple):
    total: int
    last_change: float
    """When an entry last came or went."""


def count_entries(top: Folder, folders: Iterable[str]) -> Entries:
    """Count the entries at every depth of the folders, without reading any file's status."""
    total = 0
    newest = 0.0
    horizon = time.time() + 3600

    def walk(parent: Folder, relative: str, depth: int) -> None:
        nonlocal total, newest
        with suppress(OSError), parent.child(relative) as folder:
            with os.scandir(folder.descriptor) as listing:
                entries = [(entry.name, entry.is_dir(follow_symlinks=False)) for entry in listing]
            total += len(entries)
            if depth < DEPTH_LIMIT:
                for name, is_folder in entries:
                    if is_folder:
                        walk(folder, name, depth + 1)
            # Last, so that a subfolder which vanished during the walk shows here.
            mtime = os.fstat(folder.descriptor).st_mtime
            if mtime < horizon:
                newest = max(newest, mtime)

    for relative in folders:
        walk(top, relative, 0)
    return Entries(total, newest)


class DeletionProbe:
    """Detects that a tree is being deleted, from two counts of its entries some time apart."""

    def __init__(self) -> None:
        self._last: tuple[int, float] | None = None

    def wait_left(self, top: Folder) -> float:
        """Return the seconds until it is worth asking again, or 0 once the tree stops shrinking."""
        if self._last:
            left = self._last[1] + _BETWEEN_COUNTS - time.monotonic()
            if left > 0:
                return left
        total = count_entries(top, ["."]).total
        shrinking = self._last is None or total < self._last[0]
        self._last = (total, time.monotonic()) if shrinking else None
        return _BETWEEN_COUNTS if shrinking else 0

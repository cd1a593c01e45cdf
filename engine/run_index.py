"""Keeps the listing, digests and manifest rows of large, active runs in memory.

A pass then costs only as much as what changed. An index may be thrown away at any time: the next
pass then scans the whole run.
"""

import stat
import threading
from collections.abc import Collection
from dataclasses import dataclass

from runclerk.handlers.manifest.job import RenderedManifest
from runclerk.model.state import Life
from runclerk.storage.folder import Folder, Stamp, stamp_of
from runclerk.storage.listing import Ignore, Listing

SMALLEST = 500
"""The fewest files for which a run gets an index. A smaller run is scanned in milliseconds."""
_CAPACITY = 60_000
"""The most files in all indexes together. Each takes about 700 bytes."""
_OPEN_FOLDER = stat.S_IFDIR | stat.S_IRUSR | stat.S_IXUSR


@dataclass
class RunIndex:
    """What is held in memory for one run between passes."""

    listing: Listing
    digests: dict[str, tuple[Stamp, str]]
    manifest: RenderedManifest
    life: Life
    valid_for: object
    """The folder and the settings that it was made with."""
    pending: set[str]
    """Files whose rows may be behind."""

    def refresh(self, folder: Folder, paths: Collection[str], ignore: Ignore) -> bool | None:
        """Look at these files again, and return whether anything differs.

        Return None if only a whole scan can tell.
        """
        listing = self.listing
        folders = set[str]()
        for path in {*paths, *self.pending}:
            prefix = path[: path.rfind("/") + 1]
            name = path.rpartition("/")[2]
            if name and f"{path}/" in listing.folders:
                prefix = f"{path}/"
                name = ""
            if prefix not in listing.folders:
                return None
            if name and not self._refresh_file(folder, prefix, name, ignore):
                return None
            folders.add(prefix)
        differs = bool(self.pending)
        for prefix in folders:
            status = folder.stat(prefix[:-1] or ".")
            if status is None or status.st_mode & _OPEN_FOLDER != _OPEN_FOLDER:
                return None
            differs |= listing.folders[prefix] != status.st_mtime_ns
            listing.folders[prefix] = status.st_mtime_ns
        return differs

    def _refresh_file(self, folder: Folder, prefix: str, name: str, ignore: Ignore) -> bool:
        path = prefix + name
        listing = self.listing
        try:
            status = folder.stat(path)
        except PermissionError:
            return False
        # A `.gz` takes over its original's row, which needs the run's metadata and all its rows.
        if (
            path in listing.others
            or (status and not stat.S_ISREG(status.st_mode))
            or path.endswith(".gz")
        ):
            return False
        files = listing.ignored if ignore.file(prefix, name) else listing.files
        stamp = status and stamp_of(status)
        if stamp == files.get(path):
            return True
        if stamp:
            files[path] = stamp
        else:
            del files[path]
        self.pending.add(path)
        return path != self.manifest.name


class RunIndexes:
    """The indexes of all runs, by absolute path.

    A pass takes its index out, and puts it back only if it is still accurate.
    """

    def __init__(self) -> None:
        self._indexes: dict[str, RunIndex] = {}
        self._lock = threading.Lock()

    def take(self, path: str) -> RunIndex | None:
        with self._lock:
            return self._indexes.pop(path, None)

    def put(self, path: str, index: RunIndex) -> None:
        """Store an index, and drop the least recently used ones to make room."""
        with self._lock:
            self._indexes[path] = index
            while self._size() > _CAPACITY:
                del self._indexes[next(iter(self._indexes))]

    def has_room_for(self, files: int) -> bool:
        with self._lock:
            return self._size() + files <= _CAPACITY

    def _size(self) -> int:
        return sum(len(index.listing.files) for index in self._indexes.values())


def is_worth_indexing(files: int, life: Life) -> bool:
    return SMALLEST <= files <= _CAPACITY and life in ("active", "unknown")

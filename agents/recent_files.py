"""Finds a client's recent transcripts among thousands, without looking at each every time."""

import os
import re
from contextlib import suppress

from runclerk.agents.protocol import RECENT

_SCAN_EVERY = 120.0
_MOST_WATCHED = 24


def _mtime(path: str) -> float:
    try:
        return os.stat(path).st_mtime
    except OSError:
        return 0


class RecentFiles:
    """The files at a fixed depth below a folder that were written to lately.

    A new file shows in its folder's mtime. An old one that is resumed shows at the next scan.
    """

    def __init__(self, top: str, *patterns: str) -> None:
        """Take a regular expression for the names at each depth. The last is for the files."""
        self._top = top
        self._patterns = [*map(re.compile, patterns)]
        self._files: dict[str, float] = {}
        self._watched: dict[str, tuple[float, int]] = {}
        """The mtime and depth of the folders in which a new file is likely."""
        self._scanned_at = 0.0
        self._newest_first: list[str] = []

    def scan_soon(self) -> None:
        self._scanned_at = 0

    def newest_first(self, now: float) -> list[str]:
        if abs(now - self._scanned_at) > _SCAN_EVERY:
            self._scanned_at = now
            self._files = {}
            self._watched = {}
            changed = [(self._top, 0)]
        else:
            folders = self._watched.items()
            changed = [(path, depth) for path, (mtime, depth) in folders if _mtime(path) != mtime]
        if changed:
            for folder, depth in changed:
                self._scan(folder, depth, now)
            likely = sorted(self._watched, key=self._watched.__getitem__)[-_MOST_WATCHED:]
            self._watched = {path: self._watched[path] for path in (self._top, *likely)}
            self._newest_first = sorted(self._files, key=self._files.__getitem__, reverse=True)
        return self._newest_first

    def _scan(self, folder: str, depth: int, now: float) -> None:
        self._watched[folder] = _mtime(folder), depth
        names = []
        with suppress(OSError):
            names = os.listdir(folder)
        holds_files = depth == len(self._patterns) - 1
        for name in filter(self._patterns[depth].fullmatch, names):
            path = f"{folder}/{name}"
            if not holds_files and path not in self._watched:
                self._scan(path, depth + 1, now)
            elif holds_files and path not in self._files:
                mtime = _mtime(path)
                if now - mtime < RECENT:
                    self._files[path] = mtime

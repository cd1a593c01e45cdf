"""Holds back a workspace that is still being cloned, copied or deleted. A new `.runclerk/` could make that fail."""

import os
import time
from collections.abc import Container
from contextlib import suppress

from runclerk.storage import git
from runclerk.storage.churn import count_entries
from runclerk.storage.copiers import copier_in
from runclerk.storage.folder import Folder

_QUIET = 1.0
_LONGEST_WAIT = 6.0
"""An agent may never stop adding files. A known copier, a checkout and a deletion are waited for beyond this."""


class Arrivals:
    def __init__(self) -> None:
        self._seen: dict[str, tuple[float, int]] = {}
        """By folder: since when it has been waited for, and how many entries it last had."""

    def wait_left(self, folder: str) -> float:
        """Seconds until it is worth asking again; 0 if the workspace may be taken on."""
        with Folder.open(folder) as top:
            entries = count_entries(top, ["."])
        now = time.monotonic()
        since, total_before = self._seen.get(folder, (now, entries.total))
        self._seen[folder] = since, entries.total
        if entries.total < total_before or _is_in_use(folder):
            return _QUIET
        quiet_left = min(_QUIET, entries.last_change + _QUIET - time.time())
        return max(0, min(quiet_left, since + _LONGEST_WAIT - now))

    def keep_only(self, folders: Container[str]) -> None:
        self._seen = {folder: seen for folder, seen in self._seen.items() if folder in folders}


def _is_in_use(folder: str) -> bool:
    repository = git.repository_of(folder)
    # A repository may be far larger than the project, as when it is the home folder.
    project = repository.top if repository and folder.count("/") - repository.top.count("/") <= 2 else None
    with suppress(OSError):
        if repository and repository.is_writing_index(lease=True):
            return True
    return copier_in(project or folder, os.path.dirname(folder)) is not None

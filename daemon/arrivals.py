"""Holds back a workspace that is still being cloned, copied or deleted. A new `.runclerk/` could make that fail."""

import os
import time
from contextlib import suppress

from runclerk.git import repositories
from runclerk.model import waits
from runclerk.storage.folder import Folder
from runclerk.storage.system.churn import count_entries
from runclerk.storage.system.copiers import copier_in


class Arrival:
    def __init__(self, folder: str) -> None:
        self._folder, self._since, self._entries = folder, time.monotonic(), 0

    def wait_left(self) -> float:
        """Seconds until it is worth asking again; 0 if the workspace may be taken on."""
        if _is_in_use(self._folder):
            return waits.NEW_WORKSPACE
        with Folder.open(
            self._folder
        ) as top:  # Last, so that a deletion has the least time to begin unseen.
            entries = count_entries(top, ["."])
        is_shrinking = entries.total < self._entries
        self._entries = entries.total
        quiet_left = min(
            waits.NEW_WORKSPACE, entries.last_change + waits.NEW_WORKSPACE - time.time()
        )
        return (
            waits.NEW_WORKSPACE
            if is_shrinking
            else max(0, min(quiet_left, self._since + waits.BUSY_NEW_WORKSPACE - time.monotonic()))
        )


def _is_in_use(folder: str) -> bool:
    repository = repositories.repository_of(folder)
    # A repository may be far larger than the project, as when it is the home folder.
    project = (
        repository.top
        if repository and folder.count("/") - repository.top.count("/") <= 2
        else None
    )
    with suppress(OSError):
        if repository and repository.is_writing_index(lease=True):
            return True
    return copier_in(project or folder, os.path.dirname(folder)) is not None

"""Holds back a workspace that is still being cloned, copied or deleted.

A new `.runclerk/` could make that operation fail.
"""

import os
import time
from contextlib import suppress

from runclerk.git import repositories
from runclerk.model import waits
from runclerk.storage.folder import Folder
from runclerk.storage.system.churn import count_entries
from runclerk.storage.system.copiers import copier_in


class Arrival:
    """A newly found workspace that is waited for until it stops changing."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._since = time.monotonic()
        self._entries = 0

    def wait_left(self) -> float:
        """Return the seconds until it is worth asking again; 0 if the workspace is ready."""
        if _is_in_use(self._folder):
            return waits.NEW_WORKSPACE
        # Count last, so that a deletion has the least time to begin unseen.
        with Folder.open(self._folder) as top:
            entries = count_entries(top, ["."])
        is_shrinking = entries.total < self._entries
        self._entries = entries.total
        quiet_left = min(
            waits.NEW_WORKSPACE, entries.last_change + waits.NEW_WORKSPACE - time.time()
        )
        if is_shrinking:
            return waits.NEW_WORKSPACE
        patience_left = self._since + waits.BUSY_NEW_WORKSPACE - time.monotonic()
        return max(0, min(quiet_left, patience_left))


def _is_in_use(folder: str) -> bool:
    """Return whether git is writing its index, or a program is copying the project."""
    repository = repositories.repository_of(folder)
    # A repository may be far larger than the project, as when it is the home folder.
    project = None
    if repository and folder.count("/") - repository.top.count("/") <= 2:
        project = repository.top
    with suppress(OSError):
        if repository and repository.is_writing_index(lease=True):
            return True
    return copier_in(project or folder, os.path.dirname(folder)) is not None

"""Finds a run's history, wherever the run was when that was stored."""

import os
from collections.abc import Mapping
from sqlite3 import Connection

from runclerk.history.store import versions
from runclerk.history.store.versions import StoredRun
from runclerk.layouts import same_run
from runclerk.layouts.base import Layout
from runclerk.layouts.same_run import Sighting
from runclerk.model.run import Run
from runclerk.storage.folder import Folder
from runclerk.storage.system.identity import identity_of


class RunFinder:
    """Matches the runs of one workspace to the runs in the history's store."""

    def __init__(
        self, address: str, top: Folder, layout: Layout, inodes: Mapping[str, int]
    ) -> None:
        """Set up the finder. `inodes` has the inode of each run, by relative path."""
        self.address = address
        self._top = top
        self._layout = layout
        self._inodes = inodes

    def _identity(self, folder: Folder) -> str:
        """Return a string that identifies this run's folder.

        Two layouts may each have some files of one folder, so for a run of named files it includes
        the layout's name.
        """
        inode, born = identity_of(folder.descriptor)
        layout_name = self._layout.name if self._layout.spec.run_files else ""
        return f"{inode} {born or self.address} {layout_name}"

    def describe(self, run: Run) -> StoredRun:
        """Return the run in the form that the store uses, without an id."""
        name = os.path.basename(run.folder.path)
        identity = self._identity(run.folder)
        return StoredRun(
            None, self.address, run.relative, name, identity, run.state.status, run.state.title
        )

    def identify(self, database: Connection, run: Run) -> tuple[StoredRun, StoredRun | None]:
        """Return the run as it is, and as the history last saw it."""
        now = self.describe(run)
        names = {now.name, *same_run.earlier_names(self._layout, run.relative)}
        stored = {
            Sighting(old.relative, old.identity): old
            for old in versions.runs_like(database, now, names)
        }
        matches = same_run.matches(self._layout, Sighting(now.relative, now.identity), stored)
        before = None
        for sighting in matches:
            if self._may_continue(stored[sighting], now):
                before = stored[sighting]
                break
        if before and run.state.life == "broken":  # Its state file is faulty, or has gone.
            now = now._replace(status=before.status, title=before.title)
        return now._replace(id=before and before.id), before

    def _may_continue(self, old: StoredRun, now: StoredRun) -> bool:
        """Return whether the old folder is this one, or has gone and left its place to this one."""
        if old.identity == now.identity:
            return True
        is_vacated = old.relative == now.relative or not self._top.has_folder(old.relative)
        return is_vacated and self.place_of(old) is None

    def place_of(self, old: StoredRun) -> str | None:
        """Return where the old run's own folder is now; None if it is not in this workspace."""
        inode = int(old.identity.partition(" ")[0])
        candidates = [relative for relative, other in list(self._inodes.items()) if other == inode]
        for relative in candidates:
            if self._top.has_folder(relative):
                with self._top.child(relative) as folder:
                    if self._identity(folder) == old.identity:
                        return relative
        return None

"""Finds a run's history, wherever the run was when that was stored."""

import os
from collections.abc import Collection, Mapping
from sqlite3 import Connection

from runclerk.history.store import versions
from runclerk.history.store.versions import SINGLE_FILE, StoredRun
from runclerk.layouts import same_run
from runclerk.layouts.base import Layout
from runclerk.layouts.same_run import Sighting
from runclerk.model.run import Run
from runclerk.storage.folder import Folder
from runclerk.storage.system.identity import identity_of


def is_own_files(layout: Layout, relative: str) -> bool:
    """Return whether this stored run stands for the files of a workspace that lie in no run."""
    return relative == "." and not layout.is_single_run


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

    def _identity(self, folder: Folder, relative: str) -> str:
        """Return a string that identifies this run's folder.

        Two layouts may each have some files of one folder, so for a run of named files, and for a
        workspace's own files, it includes the layout's name.
        """
        inode, born = identity_of(folder.descriptor)
        is_shared = self._layout.spec.run_files or is_own_files(self._layout, relative)
        layout_name = self._layout.name if is_shared else ""
        return f"{inode} {born or self.address} {layout_name}"

    def describe(self, run: Run) -> StoredRun:
        """Return the run in the form that the store uses, without an id."""
        name = os.path.basename(run.path)
        identity = (
            f"{SINGLE_FILE}{run.path}" if run.file else self._identity(run.folder, run.relative)
        )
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
        is_vacated = old.relative == now.relative or not same_run.has_run(
            self._top, self._layout, old.relative
        )
        return is_vacated and not self.places_of([old])

    def places_of(self, runs: Collection[StoredRun]) -> dict[StoredRun, str]:
        """Return where each run's own folder is now, for those that are in this workspace."""
        by_identity = {run.identity: run for run in runs}
        inodes = {int(identity.partition(" ")[0]) for identity in by_identity}
        places = {}
        for relative, inode in list(self._inodes.items()):
            if inode in inodes and self._top.has_folder(relative):
                with self._top.child(relative) as folder:
                    run = by_identity.get(self._identity(folder, relative))
                if run:
                    places[run] = relative
        return places

"""Finds a run's history, wherever the run was when that was kept."""

import os
import re
from collections.abc import Mapping
from sqlite3 import Connection

from runclerk.history.store import versions
from runclerk.history.store.versions import KeptRun
from runclerk.layouts.base import Layout
from runclerk.model.run import Run
from runclerk.storage.folder import Folder
from runclerk.storage.system.identity import identity_of


class RunFinder:
    def __init__(self, address: str, top: Folder, layout: Layout, inodes: Mapping[str, int]) -> None:
        """`inodes` has those of the workspace's runs, by relative path."""
        self.address, self._top, self._layout, self._inodes = address, top, layout, inodes

    def _identity(self, folder: Folder) -> str:
        """Two layouts may each have some files of one folder."""
        inode, born = identity_of(folder.descriptor)
        return f"{inode} {born or self.address} {self._layout.name if self._layout.spec.run_files else ''}"

    def describe(self, run: Run) -> KeptRun:
        name, identity = os.path.basename(run.folder.path), self._identity(run.folder)
        return KeptRun(None, self.address, run.relative, name, identity, run.state.status, run.state.title)

    def identify(self, database: Connection, run: Run) -> tuple[KeptRun, KeptRun | None]:
        """The run as it is, and as the history last saw it.

        It is the same folder, under any name. Failing that, it is a new folder in the place of one that has gone, as
        after a checkout, or one that was copied to `completed/` or to its tool's archive and then deleted.
        """
        now, is_archived = self.describe(run), self._layout.run_places.is_archived(run.relative)
        names = {now.name, re.sub(r"^\d{4}-\d\d-\d\d-", "", now.name)} if is_archived else {now.name}
        like = versions.runs_like(database, now, names)
        before = next((old for old in like if old.identity == now.identity), None)
        for old in sorted(like, key=lambda old: old.relative != run.relative) if before is None else ():
            is_same = old.relative == run.relative or (
                not self._top.has_folder(old.relative)
                and (is_archived or self._layout.key(old.relative) == self._layout.key(run.relative))
            )
            if is_same and self.place_of(old) is None:
                before = old
                break
        if before and run.state.life == "broken":  # Its state file is faulty, or has gone.
            now = now._replace(status=before.status, title=before.title)
        return now._replace(id=before and before.id), before

    def place_of(self, old: KeptRun) -> str | None:
        """Where in this workspace that very folder is now."""
        inode = int(old.identity.partition(" ")[0])
        for relative in [relative for relative, other in list(self._inodes.items()) if other == inode]:
            if self._top.has_folder(relative):
                with self._top.child(relative) as folder:
                    if self._identity(folder) == old.identity:
                        return relative
        return None

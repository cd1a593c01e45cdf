"""A stored run together with its workspace, which give its place on the disk."""

import os
from collections.abc import Iterable
from sqlite3 import Connection
from typing import NamedTuple

from runclerk.history.store import versions
from runclerk.history.store.versions import StoredRun, StoredWorkspace
from runclerk.schemas.errors import RunclerkError
from runclerk.storage.folder import ABSENT, NARRATIVE_LIMIT, Folder, is_within, joined


class Located(NamedTuple):
    """A run and its workspace, as the history records them."""

    run: StoredRun
    """Its `id` is None if it has no history."""
    workspace: StoredWorkspace

    @property
    def path(self) -> str:
        return os.path.normpath(f"{self.workspace.path}/{self.run.relative}")

    @property
    def folder(self) -> str:
        """The folder that holds its files. That is its path, unless it is a single file."""
        return os.path.dirname(self.path) if self.run.is_file else self.path

    def facts(self) -> dict[str, str]:
        """Return the keys that say which run a row of JSON is about."""
        return {"id": self.run.short_name, "path": self.path, "project": self.workspace.project}

    def lies_in(self, top: str) -> bool:
        """Return whether it lies below a folder. A project's worktrees do, wherever they are."""
        return is_within(self.path, top) or is_within(self.workspace.project, top)

    def on_disk(self, file: str) -> bytes | None:
        """Return what one of its files holds now, or None if that has gone."""
        relative = self.run.relative if self.run.is_file else joined(self.run.relative, file)
        try:
            with Folder.open(self.workspace.path) as top:
                content = top.read(relative, NARRATIVE_LIMIT)
        except OSError as error:
            if error.errno in ABSENT:
                return None
            raise
        return content.data if content else None

    def if_readable(self, file: str) -> bytes | None:
        """Return what `on_disk` does, or None for a file that cannot be read."""
        try:
            return self.on_disk(file)
        except (OSError, RunclerkError):
            return None


def with_workspaces(database: Connection, runs: Iterable[StoredRun]) -> list[Located]:
    """Return each run with its workspace."""
    workspaces = {each.address: each for each in versions.workspaces(database)}
    return [Located(run, workspaces[run.address]) for run in runs if run.address in workspaces]

"""Follows a root over time: whether it is there, and which workspaces it holds."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress

from runclerk.engine.settings import Root
from runclerk.layouts import registry
from runclerk.schemas.errors import Finding, finding_for
from runclerk.schemas.policy import CustomShape
from runclerk.storage import spelling

_SEARCH_SHARE = 0.0005
"""The share of the time that deep searches of one root may take."""


def missing_finding(path: str) -> Finding:
    fix = "runclerk picks it up when it returns. If it is gone for good, run `runclerk remove` on it."
    return Finding("missing-root", path, "this folder is not there", fix)


class FollowedRoot:
    def __init__(self, root: Root, custom: Sequence[CustomShape]) -> None:
        self.root, self._custom = root, custom
        self.real_path = spelling.real_path(root.path)
        self.workspaces: dict[str, str] = {}
        """Every workspace that it has held, with the layout that it was first found to have."""
        self.finding: Finding | None = None
        self.present = False
        self._identity: os.stat_result | None = None
        self._searched = False
        self._next_deep_search = 0.0

    def refresh(self) -> None:
        first, self._searched = not self._searched, True
        try:
            status = os.stat(f"{self.root.path}/.")
            if self._identity is None or not os.path.samestat(status, self._identity):
                # A root that has only just appeared may be halfway through a copy, and look like another layout.
                if not first and not self.workspaces and abs(time.time() - status.st_ctime) < 0.5:
                    return
                self._identity, real_path = status, spelling.real_path(self.root.path)
                if real_path != self.real_path:
                    self.real_path, self.workspaces = real_path, {}
            self.present = True
            if not self._is_settled():
                self._search()
        except (FileNotFoundError, NotADirectoryError):
            self.present, self.finding = False, None
        except OSError as error:
            self.finding = finding_for(error, self.root.path, "search it")

    def _is_settled(self) -> bool:
        """A root that is a workspace can gain others only in a few fixed places."""
        homes = (f"{self.real_path}/{home}" for home in registry.HOMES)
        return self.real_path in self.workspaces and not any(
            home not in self.workspaces and os.access(home, os.F_OK) for home in homes
        )

    def _search(self) -> None:
        started, thorough = time.thread_time(), time.monotonic() >= self._next_deep_search
        with suppress(FileNotFoundError):
            found = registry.search(self.real_path, self.root.layout, self._custom, self.workspaces, thorough=thorough)
            self.workspaces = {**found.workspaces, **self.workspaces}
            self.finding = found.finding
        if thorough:
            self._next_deep_search = time.monotonic() + min(600, (time.thread_time() - started) / _SEARCH_SHARE) - 5

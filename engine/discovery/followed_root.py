"""Follows a root over time: whether it is there, and which workspaces it holds."""

import os
from collections.abc import Sequence

from runclerk.engine.config.config_file import Root
from runclerk.engine.discovery.search import RootContents, RootSearch
from runclerk.layouts import registry
from runclerk.schemas.errors import Finding, finding_for
from runclerk.schemas.layout_spec import LayoutSpec
from runclerk.storage.state import root_folders
from runclerk.storage.state.app_paths import AppPaths
from runclerk.storage.system import spelling


def missing_finding(path: str) -> Finding:
    fix = (
        "runclerk picks it up when it returns. If it is gone for good, run `runclerk remove` on it."
    )
    return Finding("missing-root", path, "this folder is not there, or not mounted", fix)


class FollowedRoot:
    """A root, with the result of its latest search."""

    def __init__(self, root: Root, custom: Sequence[LayoutSpec], places: AppPaths) -> None:
        self.root = root
        self._places = places
        self.recogniser = registry.recogniser(root.layout, custom)
        self.real_path = spelling.real_path(root.path)
        self.contents = RootContents()
        self.workspaces: dict[str, str] = {}
        """Layout names by address.

        A root that is itself a workspace keeps its entry while it is missing.
        """
        self.finding: Finding | None = None
        self.present = False
        self.held_projects = False
        self._identity: tuple[int, int] | None = None
        self._search: RootSearch | None = None

    def _identify(self) -> tuple[int, int] | None:
        """Return the device and inode of the root's folder, or None while it is away."""
        try:
            status = os.stat(f"{self.root.path}/.")
        except (FileNotFoundError, NotADirectoryError):
            return None
        identity = status.st_dev, status.st_ino
        if identity != self._identity and root_folders.is_unmounted(self._places, self.real_path):
            return None
        return identity

    def has_moved(self) -> bool:
        """Return whether the root's path leads elsewhere than at the last successful search."""
        try:
            return self._identify() != self._identity
        except OSError:
            return self._identity is not None

    def forget_search(self) -> None:
        """Have the next search look at everything again."""
        self._search = None

    def refresh(self) -> None:
        """Search the root again, or record why it cannot be searched."""
        try:
            identity = self._identify()
            if identity is None:
                raise FileNotFoundError
            if identity != self._identity or self._search is None:
                real_path = spelling.real_path(self.root.path)
                self._identity = identity
                if real_path != self.real_path:
                    self.real_path = real_path
                    self.workspaces = {}
                    self.held_projects = False
                root_folders.note(self._places, self.real_path)
                self._search = RootSearch(self.root, self.real_path, self.recogniser, tracks=True)
            self.workspaces = {
                path: name for path, name in self.workspaces.items() if path == self.real_path
            }
            self.contents = self._search.run(self.workspaces, held_projects=self.held_projects)
        except (FileNotFoundError, NotADirectoryError):
            self.present = False
            self.finding = None
            self.contents = RootContents()
            self._identity = None
            return
        except OSError as error:
            self.finding = finding_for(error, self.root.path, "search it")
            self._identity = None
            return
        self.present = True
        self.held_projects = self.held_projects or bool(self.contents.projects)
        self.workspaces = {
            address: found.layout for address, found in self.contents.workspaces.items()
        }
        self.finding = next(
            (each for each in self.contents.findings if each.code == "no-workspace"), None
        )

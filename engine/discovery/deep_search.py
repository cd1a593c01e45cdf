"""Finds the folders that may hold a workspace, in a project that is too large to inspect whole.

It only lists names, and asks git where even that would take long.
"""

import os
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from runclerk.engine.discovery.inspection import FolderStamp, stamp_at
from runclerk.engine.discovery.pruning import is_entered_in_project
from runclerk.git import repositories
from runclerk.layouts import projects
from runclerk.schemas.errors import Problem

BEFORE_ASKING_GIT = 2000
MOST_WITHOUT_GIT = 50_000
"""So many folders are listed before git is asked, and where git knows nothing of them."""
_FRESH_FOR = 60
_STALE_AFTER = 600
"""An earlier result serves for this many seconds while git's index stays the same."""
_ENTRY = rb"(?:(\d{6}) \w+ \d\t)?([^\0]+)\0"


class Deep(NamedTuple):
    """What was found in the rest of a project."""

    folders: list[str]
    """The folders with an entry whose name may lead to a workspace."""
    repositories: list[str]
    """The repositories inside it, which have yet to be searched."""
    trouble: str | None
    index_path: str | None
    """The path of git's index, whose change calls for another search."""
    index_stamp: FolderStamp
    found_at: float


class DeepSearch:
    """Searches large projects, and remembers each result for a while."""

    def __init__(self, is_marker: Callable[[str], object]) -> None:
        self._is_marker = is_marker
        self._earlier: dict[str, Deep] = {}
        self._latest: dict[str, Deep] = {}

    def begin(self) -> None:
        """Begin a search of the root, and forget the projects that the last one did not ask for."""
        self._earlier = self._latest
        self._latest = {}

    def find(self, project: str, unlisted: list[str]) -> Deep:
        """Return what lies in and below the folders of a project that have not been inspected."""
        deep = self._earlier.get(project)
        if deep is None or not _still_holds(deep):
            deep = self._search(project, unlisted)
        self._latest[project] = deep
        return deep

    def _search(self, project: str, unlisted: list[str]) -> Deep:
        repository = repositories.repository_of(project)
        index = repository and f"{repository.git_folder}/index"
        deep = Deep([], [], None, index, stamp_at(index) if index else None, time.monotonic())
        if repository:
            if self._list(deep, unlisted, BEFORE_ASKING_GIT):
                return deep
            try:
                unlisted = self._ask_git(deep, repository, project)
            except Problem as problem:
                return deep._replace(
                    trouble=f"only a part of it was searched: {problem.finding.message}"
                )
        if self._list(deep, unlisted, MOST_WITHOUT_GIT):
            return deep
        return deep._replace(trouble=f"the search of it ends after {MOST_WITHOUT_GIT:,} folders")

    def _list(self, deep: Deep, unlisted: list[str], most: int) -> bool:
        """List the folders, the shallowest first. Return False if there are more than `most`."""
        waiting = deque(unlisted)
        for _ in range(most):
            if not waiting:
                break
            path = waiting.popleft()
            with suppress(OSError), os.scandir(path) as listing:
                entries = {entry.name: entry.is_dir(follow_symlinks=False) for entry in listing}
                if ".git" in entries:
                    deep.repositories.append(path)
                    continue
                if any(name in entries for name in projects.STATE_EVIDENCE):
                    continue  # What lies in a run is its output.
                if any(map(self._is_marker, entries)):
                    deep.folders.append(path)
                below = (name for name, is_folder in entries.items() if is_folder)
                waiting += (f"{path}/{name}" for name in below if is_entered_in_project(name))
        return not waiting

    def _ask_git(self, deep: Deep, repository: repositories.Repository, project: str) -> list[str]:
        """Add the folders in which git knows of a marker, whether tracked, new or ignored.

        Return the ignored folders, which git does not look into.
        """
        others = ("-z", "--others", "--exclude-standard", "--", repository.pathspec(project))
        start = len(project) + 1
        seen = set()
        ignored: list[str] = []
        # A listing names a folder only where git does not go into it.
        listings = ((["--stage"], deep.repositories), (["--ignored", "--directory"], ignored))
        for options, closed_folders in listings:
            for mode, raw_name in repository.records(_ENTRY, "ls-files", *options, *others):
                path = os.path.join(repository.top, os.fsdecode(raw_name))
                is_folder = mode == b"160000" or path.endswith("/")
                path = path.rstrip("/")
                if is_folder and _is_reached(path[start:]):
                    closed_folders.append(path)
                while len(path) > start and path not in seen:
                    folder, _, name = path.rpartition("/")
                    if self._is_marker(name) and _is_reached(folder[start:]):
                        deep.folders.append(folder)
                    seen.add(path)
                    path = folder
        return ignored


def _is_reached(relative: str) -> bool:
    return all(map(is_entered_in_project, filter(None, relative.split("/"))))


def _still_holds(deep: Deep) -> bool:
    age = time.monotonic() - deep.found_at
    is_unchanged = deep.index_path is not None and stamp_at(deep.index_path) == deep.index_stamp
    return age < (_STALE_AFTER if is_unchanged else _FRESH_FOR)

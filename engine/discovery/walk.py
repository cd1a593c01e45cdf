"""Goes down from a root to each project, and on to the projects' worktrees."""

import os
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from runclerk.engine.discovery import pruning
from runclerk.engine.discovery.deep_search import DeepSearch
from runclerk.engine.discovery.inspection import Attention, FolderStamp, Inspection
from runclerk.layouts import projects
from runclerk.schemas.errors import Finding

MOST_FOLDERS = 20_000
"""How many folders outside any project are searched."""
MOST_IN_A_PROJECT = 200
"""How many of a project's folders are inspected and followed. The rest get a `DeepSearch`."""
_MOST_IN_A_NAMED_PROJECT = 2000
"""The limit instead of `MOST_IN_A_PROJECT` where the root itself is the project."""
_CLOSELY_FOLLOWED = 4
"""So many levels below the root, a new project is noticed at once."""


class _Step(NamedTuple):
    path: str
    depth: int
    project: str | None
    """The repository around it, or else the outermost project. Its packages share its limit."""
    goes_deeper: bool = True


@dataclass
class Walk:
    """What a walk found below a root."""

    folders: dict[str, Inspection] = field(default_factory=dict)
    workspaces: dict[str, str] = field(default_factory=dict)
    """Layout names by address."""
    findings: list[Finding] = field(default_factory=list)
    projects: list[str] = field(default_factory=list)
    """The projects below the root."""
    has_hints: bool = False
    """Whether the root, or a folder near it, looks somewhat like a project."""
    has_excluded: bool = False
    stamps: dict[str, tuple[FolderStamp, Attention]] = field(default_factory=dict)


class Walker:
    """Inspects the folders below a root.

    It goes breadth first, so that a limit costs the deepest folders.
    """

    def __init__(
        self,
        inspect: Callable[[str], Inspection],
        is_excluded: Callable[[str], bool],
        deep_search: DeepSearch,
        *,
        follows_worktrees: bool,
    ) -> None:
        self._inspect = inspect
        self._is_excluded = is_excluded
        self._deep_search = deep_search
        self._follows_worktrees = follows_worktrees
        self._result = Walk()
        self._closed: set[str] = set()
        self._steps: deque[_Step] = deque()
        self._room: dict[str | None, int] = {None: MOST_FOLDERS}
        self._unlisted: dict[str, list[str]] = {}
        """By project, the folders that it had no room for."""
        self._is_cut_short = False

    def walk(self, root: str, closed: Iterable[str]) -> Walk:
        """Return what a root holds. `closed` are workspaces that are known already."""
        self._closed.update(closed)
        self._deep_search.begin()
        self._steps.append(_Step(root, 0, None))
        while self._steps or self._unlisted:
            if self._steps:
                self._visit(self._steps.popleft())
            else:
                self._search_deep(*self._unlisted.popitem())
        return self._result

    def _visit(self, step: _Step) -> None:
        path, depth, project, goes_deeper = step
        result = self._result
        if path in result.folders or path in self._closed:
            return
        if not goes_deeper and self._is_in_workspace(path):
            return
        if depth and self._is_excluded(path):
            result.has_excluded = True
            return
        folder = result.folders[path] = self._inspect(path)
        main = folder.main_checkout
        if depth and main and (not self._follows_worktrees or self._is_excluded(main)):
            result.has_excluded = True
            return
        is_output = folder.is_run or path.rpartition("/")[2] in pruning.NOT_SOURCE
        is_dead_end = depth > 0 and not folder.is_project and is_output
        is_far = project is not None or depth > _CLOSELY_FOLLOWED
        _note_stamps(
            result, path, folder, is_minor=is_dead_end or (is_far and not folder.is_project)
        )
        if is_dead_end:
            return
        _collect(result, step, folder)
        self._closed.update(folder.workspaces)
        for top in folder.worktrees:
            if not self._is_in_workspace(top):
                self._steps.append(_Step(top, max(depth, 1), None))
        is_own_project = folder.is_repository or (folder.is_project and project is None)
        if is_own_project and (depth or not projects.is_home(path)):
            project = path
            self._room[path] = MOST_IN_A_PROJECT if depth else _MOST_IN_A_NAMED_PROJECT
        if goes_deeper:
            self._go_below(step._replace(project=project), folder)

    def _is_in_workspace(self, path: str) -> bool:
        while path and path not in self._closed:
            path = path.rpartition("/")[0]
        return bool(path)

    def _go_below(self, step: _Step, folder: Inspection) -> None:
        path, depth, project, _ = step
        names = filter(
            pruning.is_entered_in_project if project else pruning.is_entered, folder.subfolders
        )
        paths = [os.path.join(path, name) for name in names]
        if len(paths) <= self._room[project]:
            self._room[project] -= len(paths)
            self._steps.extend(_Step(each, depth + 1, project) for each in paths)
        elif project:
            unlisted = self._unlisted.setdefault(project, [])
            unlisted += (each for each in paths if each not in self._closed)
        elif not (folder.trouble or self._is_cut_short):
            self._is_cut_short = True
            reason = f"the search ends after {MOST_FOLDERS:,} folders"
            self._result.findings.append(_unsearched(path, reason))

    def _search_deep(self, project: str, unlisted: list[str]) -> None:
        deep = self._deep_search.find(project, unlisted)
        depth = _CLOSELY_FOLLOWED + 1
        self._steps.extend(_Step(path, depth, project, False) for path in sorted({*deep.folders}))
        self._steps.extend(_Step(path, depth, project) for path in sorted({*deep.repositories}))
        if deep.index_path:
            self._result.stamps[deep.index_path] = deep.index_stamp, Attention.OCCASIONAL
        if deep.trouble:
            self._result.findings.append(_unsearched(project, deep.trouble))


def _collect(result: Walk, step: _Step, folder: Inspection) -> None:
    path, depth, project, _ = step
    placed = [address for address in folder.workspaces if not address.endswith(("/runs", "/.runs"))]
    # A run may have a `runs/` or a `task_plan.md` of its own. A tool's own folder marks a project.
    if depth and (folder.is_project or any(map(os.path.isdir, placed))):
        result.projects.append(path)
        parent = os.path.dirname(path)
        if parent in result.stamps:  # Where there is one project, more may come.
            result.stamps[parent] = result.stamps[parent][0], Attention.WATCHED
    result.has_hints |= folder.has_hints and depth <= 2
    if project and not folder.is_project:
        result.workspaces.update(
            {address: folder.workspaces[address] for address in filter(os.path.isdir, placed)}
        )
    else:
        result.workspaces.update(folder.workspaces)
    result.findings += folder.links
    if folder.trouble and (folder.is_project or not project):
        result.findings.append(_unsearched(path, folder.trouble))


def _note_stamps(result: Walk, path: str, folder: Inspection, *, is_minor: bool) -> None:
    """Add a folder's stamps to the result, and lower the attention that a minor folder gets.

    A project's own folders are many and busy, and seldom come to hold a workspace.
    """
    for each, (stamp, attention) in folder.stamps.items():
        if is_minor and each == path and not folder.workspaces:
            attention = Attention.OCCASIONAL
        result.stamps[each] = stamp, max(attention, result.stamps.get(each, (None, attention))[1])


def _unsearched(path: str, reason: str) -> Finding:
    return Finding(
        "unsearched",
        path,
        reason,
        "Add any project in it by itself, or put it in the root's `exclude`.",
    )

"""Goes down from a root to each project, and on to the projects' worktrees."""

import os
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from runclerk.engine.discovery.inspection import Attention, FolderStamp, Inspection
from runclerk.layouts import projects
from runclerk.schemas.errors import Finding
from runclerk.storage.folder import is_within

DEPTH = 4
MOST_FOLDERS = 20_000
_MOST_IN_A_PROJECT = 200
"""How many of a project's folders are searched for other projects, such as monorepo packages."""
_MOST_IN_A_NAMED_PROJECT = 2000
"""The limit instead of `_MOST_IN_A_PROJECT` where the root itself is the project."""
_NEVER = frozenset(
    {"node_modules", "bower_components", "site-packages", "__pycache__", "lost+found"}
)
_NOT_ENTERED = frozenset({
    "vendor", "third_party", "third-party", "deps", "Pods", "venv", "env",
    "target", "build", "dist", "out", "Library",
})  # fmt: skip
"""Dependencies and build output. Outside a project, such a folder may itself be one."""
_NOT_IN_A_PROJECT = _NOT_ENTERED | {
    "src", "lib", "docs", "test", "tests", "__tests__", "testdata", "fixtures",
    "example", "examples", "samples", "template", "templates", *projects.RUNS_FOLDERS,
}  # fmt: skip
"""What looks like a project in these is a sample, and nobody's work."""


class _Step(NamedTuple):
    path: str
    depth: int
    project: str | None
    """The nearest project around it."""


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


def walk(
    root: str,
    inspect: Callable[[str], Inspection],
    is_excluded: Callable[[str], bool],
    *,
    closed: Iterable[str],
    follows_worktrees: bool,
) -> Walk:
    """Inspect the folders below a root, and return what they hold.

    The walk is breadth first, so that a limit costs the deepest folders. `closed` are workspaces
    that are known already.
    """
    result = Walk()
    closed = set(closed)
    is_cut_short = False
    steps = deque([_Step(root, 0, None)])
    room: dict[str | None, int] = {None: MOST_FOLDERS}
    while steps:
        path, depth, project = steps.popleft()
        if path in result.folders or path in closed:
            continue
        if depth and is_excluded(path):
            result.has_excluded = True
            continue
        folder = result.folders[path] = inspect(path)
        if (
            depth
            and folder.main_checkout
            and (not follows_worktrees or is_excluded(folder.main_checkout))
        ):
            result.has_excluded = True
            continue
        is_dead_end = (
            depth > 0
            and not folder.is_project
            and (folder.is_run or path.rpartition("/")[2] in _NOT_ENTERED)
        )
        is_minor = is_dead_end or (project is not None and not folder.is_project)
        _note_stamps(result, path, folder, is_minor=is_minor)
        if is_dead_end:
            continue
        _collect(result, _Step(path, depth, project), folder)
        closed.update(folder.workspaces)
        outside_runs = (
            top for top in folder.worktrees if not any(is_within(top, other) for other in closed)
        )
        steps.extend(_Step(top, max(depth, 1), None) for top in outside_runs)
        if folder.is_project and (depth or not projects.is_home(path)):
            project = path
            room[path] = _MOST_IN_A_PROJECT if depth else _MOST_IN_A_NAMED_PROJECT
        barred = _NOT_IN_A_PROJECT if project else ()
        names = [
            name
            for name in folder.subfolders
            if not (name[0] == "." or name in _NEVER or name in barred)
        ]
        if depth < DEPTH and len(names) <= room[project]:
            room[project] -= len(names)
            steps.extend(_Step(os.path.join(path, name), depth + 1, project) for name in names)
        elif depth < DEPTH and not (project or folder.trouble or is_cut_short):
            result.findings.append(
                _unsearched(path, f"the search ends after {MOST_FOLDERS:,} folders")
            )
            is_cut_short = True
    return result


def _collect(result: Walk, step: _Step, folder: Inspection) -> None:
    path, depth, project = step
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

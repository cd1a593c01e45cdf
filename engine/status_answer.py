"""Adds the runs and agents to the answer for `status`, and limits that to one project if asked."""

import os
from collections.abc import Sequence
from typing import Any

from runclerk.engine.agents.rows import agent_rows
from runclerk.engine.board import board
from runclerk.engine.config.config_file import Root
from runclerk.engine.environment import Environment
from runclerk.engine.lost_runs import LostRuns
from runclerk.engine.run_names import RunNames
from runclerk.engine.workspace import Workspace
from runclerk.schemas.errors import UsageError
from runclerk.schemas.text import suggestion
from runclerk.storage.folder import is_within
from runclerk.storage.system.spelling import real_path


def workspaces_at(workspaces: Sequence[Workspace], path: str) -> list[Workspace]:
    """Return the workspaces below a folder, with their worktrees, or else those of its project."""
    below = [
        each
        for each in workspaces
        if is_within(each.link or each.path, path) or is_within(each.project, path)
    ]
    checkouts = (each.origin.checkout for each in workspaces)
    around = max((each for each in checkouts if is_within(path, each)), key=len, default=None)
    return below or (workspaces_at(workspaces, around) if around and around != path else [])


def project_named(workspaces: Sequence[Workspace], name: str) -> str:
    """Return the folder of the project or worktree that a table shows by this name, or raise."""
    labels = {}
    for workspace in workspaces:
        worktree = workspace.origin.worktree
        folder = worktree or workspace.project
        labels[folder] = f"{workspace.project}@{os.path.basename(folder)}" if worktree else folder
    ending = f"/{name.strip('/')}"
    folders = [each for each in labels if each.endswith(ending) or labels[each].endswith(ending)]
    if len(folders) > 1:
        raise UsageError(f'"{name}" is ambiguous; give one of these paths: {", ".join(folders)}')
    if not folders:
        hint = suggestion(name, map(os.path.basename, labels.values()), "give a folder's path")
        raise UsageError(f'there is no folder or project "{name}"; {hint}')
    return folders[0]


def with_runs(
    answer: dict[str, Any],
    environment: Environment,
    workspaces: Sequence[Workspace],
    roots: Sequence[Root],
    lost_runs: LostRuns,
    path: str | None,
) -> dict[str, Any]:
    """Return the answer with its runs, agents and lost runs. `path` may be a project's name.

    With a path, `is_followed` says whether there is such a project under the roots.
    """
    root_paths = [real_path(root.path) for root in roots]
    answer = {
        **answer,
        "agents": list(agent_rows(environment.agents.alive(), workspaces, roots)),
        "lost_runs": lost_runs.rows(workspaces, root_paths),
    }
    shown = workspaces
    if path:
        path = path if os.path.isabs(path) else project_named(workspaces, path)
        shown = workspaces_at(workspaces, path)
        answer = _limited(answer, [path, *(each.origin.checkout for each in shown)])
        answer["is_followed"] = bool(shown) or any(is_within(path, root) for root in root_paths)
    return answer | board(shown, RunNames(workspaces), environment.clock())


def _limited(answer: dict[str, Any], folders: list[str]) -> dict[str, Any]:
    """Return the answer without what lies outside these folders."""

    def is_inside(row: dict[str, Any]) -> bool:
        paths = filter(None, map(row.get, ("path", "run", "project")))
        return any(is_within(path, folder) for path in paths for folder in folders)

    lists = answer.keys() & {"workspaces", "agents", "lost_runs", "recent"}
    return answer | {key: [*filter(is_inside, answer[key])] for key in lists}

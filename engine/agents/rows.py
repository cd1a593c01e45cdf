"""Lists the live agents in followed projects, as `status` shows them."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

from runclerk.engine.config.config_file import Root
from runclerk.engine.config.exclusion import excluder
from runclerk.engine.known_agents import Agent
from runclerk.engine.record import Record
from runclerk.engine.workspace import Workspace
from runclerk.layouts import projects
from runclerk.storage.folder import is_within
from runclerk.storage.system.spelling import real_path


def are_wanted(roots: Sequence[Root]) -> bool:
    """Return whether the clients' files may be read at all."""
    return any(root.options.get("agents", True) for root in roots)


def agent_rows(
    agents: Sequence[Agent], workspaces: Sequence[Workspace], roots: Sequence[Root]
) -> Iterator[dict[str, Any]]:
    """Yield a row for each agent in one of these workspaces' projects, or under these roots."""
    by_address = {workspace.address: workspace for workspace in workspaces}
    for agent in agents:
        workspace = by_address.get(agent.run[0]) if agent.run else None
        project = workspace.project if workspace else _project_of(agent, workspaces, roots)
        if project:
            run = workspace.top.path_of(agent.run[1]) if workspace and agent.run else None
            yield {
                **agent.facts(),
                "project": project,
                "title": agent.title,
                "run": run,
                "why": agent.why,
                "needs_you": agent.state == "asking" and not _has_open_run(agent, workspace),
            }


def _has_open_run(agent: Agent, workspace: Workspace | None) -> bool:
    """Return whether a run shows what this agent is doing, or will after its first pass."""
    if not (workspace and agent.run):
        return False
    record: Record | None = workspace.table.records.get(agent.run[1])
    if record and record.summary:
        return not record.summary.finished
    return not (record and record.identity)


def _project_of(agent: Agent, workspaces: Sequence[Workspace], roots: Sequence[Root]) -> str | None:
    """Return the followed project that an agent's working folder is in, or None."""
    around = [each for each in workspaces if is_within(agent.folder, each.origin.checkout)]
    if around:
        nearest = max(around, key=lambda workspace: len(workspace.origin.checkout))
        return nearest.project if nearest.settings.agents else None
    worktree = projects.worktree_around(agent.folder)
    folder = worktree[1] + agent.folder.removeprefix(worktree[0]) if worktree else agent.folder
    places = {real_path(root.path): root for root in roots}
    top = max((place for place in places if is_within(folder, place)), key=len, default=None)
    if top is None or not are_wanted([places[top]]):
        return None
    project = folder
    while project != top and not projects.is_project(project):
        project = os.path.dirname(project)
    is_excluded = project != top and excluder(top, places[top].exclude)(project)
    return None if is_excluded else project

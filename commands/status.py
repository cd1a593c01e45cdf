"""`status` without a daemon: the same runs, from a quick look at their files."""

import os
from typing import Any

from runclerk.commands.runs import look_at_runs
from runclerk.commands.session import Session
from runclerk.engine.extra_versions import keep_own_files
from runclerk.engine.lost_runs import LostRuns
from runclerk.engine.run_listing import list_runs
from runclerk.engine.status_answer import project_named, with_runs, workspaces_at
from runclerk.model.mode import QUICK_LOOK
from runclerk.schemas import VERSION
from runclerk.schemas.errors import finding_for
from runclerk.storage.state.app_paths import AppPaths


def without_daemon(places: AppPaths, path: str | None = None) -> dict[str, Any]:
    """Return the status in the form of the daemon's answer, from a dry run of each workspace.

    A `path` that is under no root is looked at as if it were one.
    """
    with Session(places) as session:
        environment = session.environment
        workspaces = []
        roots = list(environment.config.roots)
        try:
            workspaces = session.workspaces() if roots else []
        except OSError as error:
            session.root_findings.append(finding_for(error, roots[0].path, "search it"))
        answer: dict[str, Any] = {
            "running": False,
            "pid": None,
            "version": VERSION,
            "roots": [{"path": root.path, "layout": root.layout} for root in roots],
            "workspaces": [],
        }
        if path and not os.path.isabs(path):
            path = project_named(workspaces, path)
        is_followed = not path or bool(workspaces_at(workspaces, path))
        if path and not is_followed:
            roots += environment.config.given_roots([path])
            workspaces += session.workspaces([path])
        findings = [*session.root_findings, *environment.hooks.findings()]
        shown = workspaces_at(workspaces, path) if path else workspaces
        for workspace in workspaces:
            if workspace not in shown:
                list_runs(workspace, QUICK_LOOK)  # Its runs' names are taken.
                continue
            look_at_runs(workspace)
            own = keep_own_files(workspace, QUICK_LOOK)
            findings += (
                each for each in (own.findings if own else ()) if each.code == "overwritten"
            )
        answer["root_findings"] = [finding._asdict() for finding in findings]
        lost = LostRuns(environment, has_passes=False)
        answer = with_runs(answer, environment, workspaces, roots, lost, path)
        if not is_followed:
            answer["is_followed"] = False
            answer["runs"] = [row | {"name": row["path"]} for row in answer["runs"]]
        return answer

"""`status` without a daemon: the same runs, from a quick look at their files."""

from typing import Any

from runclerk.commands.runs import look_at_runs
from runclerk.commands.session import Session
from runclerk.engine.board import board
from runclerk.engine.extra_versions import keep_own_files
from runclerk.engine.lost_runs import LostRuns
from runclerk.model.mode import QUICK_LOOK
from runclerk.schemas import VERSION
from runclerk.schemas.errors import finding_for
from runclerk.storage.state.app_paths import AppPaths
from runclerk.storage.system.spelling import real_path


def without_daemon(places: AppPaths) -> dict[str, Any]:
    """Return the status in the form of the daemon's answer, from a dry run of each workspace."""
    with Session(places) as session:
        environment = session.environment
        workspaces = []
        roots = environment.config.roots
        try:
            workspaces = session.workspaces() if roots else []
        except OSError as error:
            session.root_findings.append(finding_for(error, roots[0].path, "search it"))
        findings = [*session.root_findings, *environment.hooks.findings()]
        for workspace in workspaces:
            look_at_runs(workspace)
            own = keep_own_files(workspace, QUICK_LOOK)
            findings += (
                each for each in (own.findings if own else ()) if each.code == "overwritten"
            )
        root_paths = [real_path(root.path) for root in roots]
        return {
            "running": False,
            "pid": None,
            "version": VERSION,
            "roots": [{"path": root.path, "layout": root.layout} for root in roots],
            "workspaces": [],
            "root_findings": [finding._asdict() for finding in findings],
            "lost_runs": LostRuns(environment, has_passes=False).rows(workspaces, root_paths),
            **board(workspaces, environment.clock()),
        }

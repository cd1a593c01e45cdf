"""Picks entries from the activity log."""

import os
import time
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from runclerk.storage.folder import is_within
from runclerk.storage.state import activity
from runclerk.storage.state.app_paths import AppPaths
from runclerk.storage.system.spelling import real_path

STATE_JOB = "state"
"""The job under which a transition is listed."""


def actions(
    run: str | None,
    within: float | None,
    *,
    follow: bool,
    project: str | None = None,
    transitions: bool = False,
) -> Iterator[dict[str, Any]]:
    """Yield the log's entries that match the run, the age and the project."""
    places = AppPaths.find()
    workspace = None
    # An id needs no run to exist any more, only to be in the log. Anything else is looked up.
    if (
        run
        and all(entry["run"] != run for entry in _entries(places))
        and not (follow and "/" not in run)
    ):
        from runclerk.commands.history.stored_runs import locate
        from runclerk.commands.session import Session

        with Session(places) as session:
            located = locate(session, run)
        run = located.run.name
        workspace = located.workspace.path
    oldest = 0 if within is None else time.time() - within
    in_project = project and _project_test(project)
    for entry in _entries(places, follow=follow, transitions=transitions):
        is_wanted = (
            entry["time"] >= oldest
            and (run is None or entry["run"] in (run, run.removesuffix(".md")))
            and workspace in (None, entry["workspace"])
        )
        if is_wanted and (not in_project or in_project(entry["workspace"])):
            yield entry


def _entries(
    places: AppPaths, *, follow: bool = False, transitions: bool = True
) -> Iterator[dict[str, Any]]:
    """Yield the log's entries, giving each transition the keys of an action too."""
    for entry in activity.read(places, follow=follow, transitions=transitions):
        kind = entry.get("transition")
        if kind:
            run = os.path.basename(entry["path"]).removesuffix(".md")
            status = entry["status"]
            detail = kind
            if kind == "moved":
                detail = f"moved from {os.path.relpath(entry['previous_path'], entry['workspace'])}"
            entry = {
                **entry,
                "job": STATE_JOB,
                "run": run,
                "kind": None,
                "facts": {},
                "detail": detail,
                "reason": status and f"its status is {status}",
            }
        yield entry


def _project_test(project: str) -> Callable[[str], bool]:
    """Return a function that says whether a workspace is in the project.

    It goes by the workspace's path, since its project may have gone.
    """
    from runclerk.layouts.projects import worktree_around

    is_path = "/" in project or project in (".", "..", "~")
    folder = real_path(os.path.expanduser(project))

    @cache
    def holds(workspace: str) -> bool:
        paths = [workspace, *(worktree_around(workspace) or ())]
        return any(
            is_within(path, folder) if is_path else project.lower() in path.lower().split("/")
            for path in paths
        )

    return holds

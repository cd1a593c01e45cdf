"""`add`: what each new root holds, and what runclerk would write there."""

from typing import NamedTuple

from runclerk.commands.copies import same_runs
from runclerk.commands.runs import look_at_runs
from runclerk.commands.session import Session
from runclerk.engine import settings
from runclerk.engine.settings import Root
from runclerk.engine.workspace import Workspace
from runclerk.layouts.recognition import shows_evidence
from runclerk.schemas.layout_spec import JOBS
from runclerk.storage import project_folders
from runclerk.storage.spelling import real_path


class Listed(NamedTuple):
    workspace: Workspace
    runs: int
    jobs: tuple[str, ...]
    """Those that are on there."""


class Candidate(NamedTuple):
    root: Root
    workspaces: list[Listed]
    projects: int
    """Below the root, worktrees included."""
    doubtful: Listed | None
    """The root itself, if it would be kept as a folder of runs though nothing in it shows that it is one."""

    def distinct_runs(self) -> int:
        """Equal copies in several worktrees count once, as in `runs`."""
        opened = (listed.workspace for listed in self.workspaces)
        return len(same_runs((each, run.relative) for each in opened for run in each.table.summaries()))


def candidates(session: Session, paths: list[str], layout: str | None) -> list[Candidate]:
    """Nothing is written. Raises if any of the paths is not a folder."""
    opened, found = session.workspaces(paths, layout), []
    for root in session.environment.settings.given_roots(paths, layout):
        contents, path = session.contents(root), real_path(root.path)
        kinds = {(each.folder, each.layout) for each in contents.workspaces.values()}
        listed = [_listed(workspace) for workspace in opened if (workspace.path, workspace.layout.name) in kinds]
        plain = (each for each in listed if (each.workspace.path, each.workspace.layout.name) == (path, "plain"))
        doubtful = next((each for each in plain if not shows_evidence(each.workspace.top)), None)
        found.append(Candidate(root, listed, len(contents.projects), doubtful))
    return found


def _listed(workspace: Workspace) -> Listed:
    look_at_runs(workspace)  # Only its state tells whether a folder is a run.
    jobs = tuple(job for job in JOBS if getattr(workspace.policy, job))
    return Listed(workspace, len(workspace.table.summaries()), jobs)


def add(session: Session, candidate: Candidate, layout: str | None) -> bool:
    """False if the settings had it already."""
    if candidate.projects:
        project_folders.note(session.places, real_path(candidate.root.path), holds_projects=True)
    return settings.edit_roots(session.places, candidate.root.path, present=True, layout=layout)

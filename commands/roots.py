"""`add` and `remove`: what a new root holds, and what runclerk writes there or takes back."""

import os
from collections.abc import Collection
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from runclerk.commands.eject import traces
from runclerk.commands.runs import look_at_runs
from runclerk.commands.session import Session
from runclerk.engine.config import config_file
from runclerk.engine.config.config_file import Root
from runclerk.engine.contexts import pass_context, read_run
from runclerk.engine.copies import same_runs
from runclerk.engine.outcomes import log_activity
from runclerk.engine.run_listing import list_runs
from runclerk.engine.workspace import Workspace
from runclerk.git import gitignore_edits, kept_rules, visibility
from runclerk.layouts.recognition import shows_evidence
from runclerk.layouts.tools.plain.layout import ObservedPlain
from runclerk.model.mode import QUICK_LOOK, Mode
from runclerk.schemas.errors import IgnoreLine
from runclerk.schemas.layout_spec import JOBS
from runclerk.storage.state import activity, project_folders, root_folders
from runclerk.storage.state.activity import Action
from runclerk.storage.system.spelling import real_path

_RUNS_FORESEEN = 20


class Listed(NamedTuple):
    """A workspace as `add` lists it."""

    workspace: Workspace
    runs: int
    jobs: tuple[str, ...]
    """The jobs that are on in the workspace."""


class Candidate(NamedTuple):
    """A root that is about to be added, with what it holds."""

    root: Root
    workspaces: list[Listed]
    projects: int
    """The number of projects below the root, worktrees included."""
    doubtful: Listed | None
    """The root itself, if it would be managed as a folder of runs with no sign that it is one."""

    def distinct_runs(self) -> int:
        """Count the runs. Equal copies in several worktrees count once, as in `runs`."""
        opened = (listed.workspace for listed in self.workspaces)
        return len(
            same_runs((each, run.relative) for each in opened for run in each.table.summaries())
        )


def candidates(
    session: Session, paths: list[str], layout: str | None, jobs: Collection[str] = ()
) -> list[Candidate]:
    """Return what each path holds, and write nothing. Raise if any is not a folder."""
    opened = session.workspaces(paths, layout)
    found = []
    for workspace in opened:
        workspace.checkout.opted_in |= set(jobs)
    for root in session.environment.config.given_roots(paths, layout):
        contents = session.contents(root)
        path = real_path(root.path)
        kinds = {(each.folder, each.layout) for each in contents.workspaces.values()}
        listed = [
            _listed(workspace)
            for workspace in opened
            if (workspace.path, workspace.layout.name) in kinds
        ]
        doubtful = None
        for each in listed:
            is_plain_root = (each.workspace.path, each.workspace.layout.name) == (path, "plain")
            if is_plain_root and not shows_evidence(each.workspace.top):
                doubtful = each
                break
        found.append(Candidate(root, listed, len(contents.projects), doubtful))
    return found


def _listed(workspace: Workspace) -> Listed:
    look_at_runs(workspace)  # Only its state shows whether a folder is a run.
    jobs = tuple(job for job in JOBS if getattr(workspace.settings, job))
    return Listed(workspace, len(workspace.table.summaries()), jobs)


def add(
    session: Session, candidate: Candidate, layout: str | None, jobs: Collection[str] = ()
) -> bool:
    """Put a root in the settings, with these jobs turned on. Return False if nothing changed."""
    root_folders.note(session.places, real_path(candidate.root.path))
    if candidate.projects:
        project_folders.note(session.places, real_path(candidate.root.path), holds_projects=True)
    return config_file.edit_roots(
        session.places, candidate.root.path, present=True, layout=layout, jobs=jobs
    )


def withheld(workspace: Workspace) -> list[tuple[str, str]]:
    """Return the path of each run in which a job is withheld, with the reason."""
    if isinstance(workspace.layout, ObservedPlain):
        return [(workspace.path, ObservedPlain.explanation(workspace.path))]
    records = sorted(workspace.table.records.items())
    return [
        (workspace.top.path_of(path), reason) for path, record in records for reason in record.stays
    ]


def lines_needed(workspace: Workspace) -> list[IgnoreLine]:
    """Return what `.gitignore` needs now, and will need once the runs have finished and aged."""
    lines = workspace.ignore_lines()
    layout = workspace.layout
    settings = workspace.settings
    newest = sorted(workspace.table.summaries(), key=lambda run: -run.last_change)[:_RUNS_FORESEEN]
    for summary in newest:
        with suppress(FileNotFoundError), read_run(workspace, summary.relative, QUICK_LOOK) as run:
            destination = (
                None if layout.in_completed(run.relative) else layout.completed_path(run.relative)
            )
            if settings.relocate and destination:
                with run.guard("check it"):
                    visibility.require_untracked(
                        run, run.relative, asked=visibility.is_asked(run, "relocate"), remedy=""
                    )
                    visibility.require_same_after_move(
                        run, run.relative, destination, (), is_leaving=True, asked=False
                    )
            if settings.compress:
                logs = map(run.folder.path_of, filter(layout.is_output, run.listing.files))
                for log in islice(logs, _RUNS_FORESEEN):
                    with run.guard("check it"):
                        if not visibility.tracked(run, log):
                            visibility.require_same_for_sibling(run, log, f"{log}.gz", "")
            lines += run.ignore_lines
    return list(dict.fromkeys(lines))


def add_lines(session: Session, workspace: Workspace, lines: list[IgnoreLine]) -> list[Action]:
    """Add lines to `.gitignore`, and any that those make necessary."""
    with session.owning(workspace):
        context = pass_context(workspace, Mode())

        def next_lines() -> list[IgnoreLine]:
            look_at_runs(workspace)
            return lines_needed(workspace)

        gitignore_edits.add_all(context, lines, next_lines)
        log_activity(workspace, context.actions)
    return context.actions


def remove_exclude_rules(session: Session, root: str) -> None:
    """Remove the exclude rules of a removed root, except for folders that another root manages."""
    found = session.workspaces([root]) if os.path.isdir(root) else []
    managed = set()
    if session.usual_roots():
        managed = {workspace.path for workspace in session.workspaces()}
    folders = {workspace.path for workspace in found}
    logged = {action["workspace"] for action in activity.read(session.places)}
    folders |= traces.former_workspaces(real_path(root), folders, logged)
    for workspace in found:
        if workspace.path not in managed:
            list_runs(workspace, QUICK_LOOK)
            runs = map(workspace.top.path_of, workspace.table.runs)
            folders.update(run for run in runs if os.path.lexists(f"{run}/.git"))
    for folder in sorted(folders - managed):
        kept_rules.remove_own(folder)

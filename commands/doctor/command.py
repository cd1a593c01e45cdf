"""`verify` and `doctor`: the slow checks of every run, and the fixes that a person may ask for."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from functools import partial

from runclerk.commands.doctor import secrets, verification
from runclerk.commands.runs import daemon_findings
from runclerk.commands.session import Session
from runclerk.engine import batch
from runclerk.engine.contexts import pass_context, read_run
from runclerk.engine.outcomes import log_activity
from runclerk.engine.run_listing import list_runs
from runclerk.engine.workspace import Workspace
from runclerk.git import conflicts, gitignore_edits
from runclerk.model.mode import EXAMINE, Mode
from runclerk.model.run import Run
from runclerk.schemas.errors import Finding, IgnoreLine, Problem
from runclerk.storage.state.activity import Action


def _each_run(workspace: Workspace, progress: batch.Progress | None) -> Iterator[Run]:
    list_runs(workspace, EXAMINE)
    for done, relative in enumerate(sorted(workspace.table.runs), 1):
        # The run may have just moved.
        with suppress(FileNotFoundError), read_run(workspace, relative, EXAMINE) as run:
            if progress:
                run.checkpoint = partial(progress, done - 1, len(workspace.table.runs))
            yield run
        if progress:
            progress(done, len(workspace.table.runs))


def verify(
    workspace: Workspace, progress: batch.Progress | None = None
) -> tuple[int, int, list[Finding]]:
    """Check each run against its manifest. Return the counts of runs and files, and the faults."""
    counts: list[int] = []
    problems: list[Finding] = []
    if not workspace.settings.manifest:
        return 0, 0, problems
    for run in _each_run(workspace, progress):
        if (run.state.life != "broken" or run.findings) and not run.state.untouched:
            run.findings.clear()
            with run.guard("verify it"):
                problems += verification.verify(run, workspace.layout, counts.append)
            problems += run.findings
    return len(counts), sum(counts), problems


def doctor(
    session: Session,
    root: str | None,
    progress_for: Callable[[str], AbstractContextManager[batch.Progress | None]],
    *,
    fix: bool,
) -> tuple[list[Action], list[Finding]]:
    """Examine a root, or all of them, after making the fixes. Return the actions and findings."""
    workspaces = session.workspaces([root] if root else [])
    actions = []
    findings = [*session.root_findings, *session.environment.hooks.findings()]
    for workspace in workspaces:
        if fix:
            actions += make_fixes(session, workspace, more_to_come=workspace is not workspaces[-1])
        with progress_for(workspace.path) as progress:
            findings += examine(session, workspace, progress)
    with suppress(Problem):  # Each workspace has reported a history that cannot be read.
        findings += secrets.search_history(session, root)
    return actions, findings


def examine(
    session: Session, workspace: Workspace, progress: batch.Progress | None = None
) -> list[Finding]:
    """Return every finding: a pass's, those that only the daemon has met, and the slow checks'."""
    batch.sweep(workspace, EXAMINE)
    context = pass_context(workspace, EXAMINE)
    with context.guard("examine it"):
        workspace.layout.doctor_checks(context)
    with context.guard("check the history"):
        session.environment.history.check(renew=False)
    for run in _each_run(workspace, progress):
        for path in run.listing.files:
            context.findings += secrets.search(run.folder, path)
    folders = {*workspace.structure, *workspace.layout.side_folders(workspace.top)}
    for folder in folders - workspace.table.runs.keys():
        for name in workspace.top.names(folder):
            path = os.path.normpath(f"{folder}/{name}")
            if workspace.top.has_file(path):
                context.findings += secrets.search(workspace.top, path)
    return sorted({*workspace.findings(), *context.findings, *daemon_findings(session, workspace)})


def make_fixes(
    session: Session, workspace: Workspace, *, more_to_come: bool = False
) -> list[Action]:
    """Make the fixes of `doctor --fix`, and return the actions.

    Accept what only a person may accept, resolve conflicts in runclerk's files, and add missing
    ignore rules.
    """
    mode = Mode(fix=True, more_to_come=more_to_come)
    with session.owning(workspace):
        context = pass_context(workspace, mode)
        with context.guard("check the history"):
            session.environment.history.check(renew=True)
        with context.guard("resolve its conflicts"):
            conflicts.merge_manifests(context, workspace.layout)
        actions = batch.sweep(workspace, mode)

        def next_lines() -> list[IgnoreLine]:
            actions.extend(batch.sweep(workspace, mode))
            return workspace.ignore_lines()

        gitignore_edits.add_all(context, workspace.ignore_lines(), next_lines)
        with context.guard("resolve its conflicts"):
            conflicts.mark_resolved(context, workspace.layout)
        with context.guard("fix it"):
            workspace.layout.doctor_checks(context)
        log_activity(workspace, context.actions)
    return actions + context.actions

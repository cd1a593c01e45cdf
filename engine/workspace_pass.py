"""The pass over a workspace itself, which follows the passes over its runs.

It does the layout's own work, then writes the overview.
"""

import dataclasses
import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager

from runclerk.engine.contexts import pass_context
from runclerk.engine.extra_versions import keep_own_files
from runclerk.engine.observed_cleanup import clear_leftovers
from runclerk.engine.outcomes import log_activity
from runclerk.engine.quiet import schedule_retry
from runclerk.engine.record import Record
from runclerk.engine.workspace import Workspace, no_checkpoint
from runclerk.git import hiding, kept_rules
from runclerk.handlers.relocation import job as relocation
from runclerk.history.upkeep import tidy_history
from runclerk.layouts import registry
from runclerk.layouts.tools.plain.layout import Plain
from runclerk.model.context import PassContext
from runclerk.model.mode import Mode
from runclerk.schemas.errors import Problem, finding_for
from runclerk.storage import modes
from runclerk.storage.digests import Checkpoint
from runclerk.storage.folder import Folder, joined
from runclerk.storage.listing import SIDECAR
from runclerk.storage.writes.sidecar import WORKSPACE_KEY, Sidecar

_GITIGNORE_RECHECK = 15.0
"""Seconds between checks of `.gitignore`. No event reports an edit outside the workspace."""


def workspace_pass(
    workspace: Workspace, mode: Mode, checkpoint: Checkpoint = no_checkpoint
) -> PassContext:
    """Do the work that belongs to no single run, and return the context with its results."""
    context = pass_context(workspace, mode, checkpoint)
    runs = workspace.table.summaries()
    spec = None
    with context.guard("check the workspace"):
        spec = workspace.layout.workspace_chores(context, runs)
        context.findings += workspace.sidecar.rescue_findings()
    with context.guard("remove a link to a run that has gone"):
        relocation.remove_dead_links(
            context, workspace.layout, workspace.containers, workspace.table.records
        )
    may_write_overview = mode.skip_hashing or _refresh_exclude_rules(workspace, context)
    if workspace.layout.spec.observed and not mode.skip_hashing:
        with context.guard("clear it of runclerk's files"):
            if not workspace.layout.spec.run_files:
                clear_leftovers(context, workspace.layout, workspace.containers)
            _clear_former_guess(workspace, context)
    with workspace.table.reporting():
        vacated, gone = (set[str](), []) if mode.dry_run else workspace.table.conclude(context.now)
        log_activity(workspace, [], gone)
    own = keep_own_files(workspace, mode)
    if own:
        context.findings += own.findings
        context.again |= own.again
        if own.wake:
            context.wake_at(own.wake)
    tidy_history(workspace.history, context, vacated, workspace.environment.away_roots)
    with context.guard("check its ignore rules"):
        kept_rules.drop_covered(context)
    ignore_lines = tuple(context.ignore_lines)
    workspace.own_record = workspace.own_record._replace(
        findings=tuple(context.findings), ignore_lines=ignore_lines
    )
    if workspace.ignore_lines():
        context.wake_at(context.now + _GITIGNORE_RECHECK)
    if spec and workspace.settings.overview and may_write_overview and not mode.skip_hashing:
        with context.guard("write the overview"), _at_overview(workspace, context) as there:
            if there:
                if there is not context:
                    base = there.open_folder.relative
                    runs = [
                        run._replace(relative=posixpath.relpath(run.relative, base)) for run in runs
                    ]
                runs += spec.neighbours
                denied = modes.denied_for(workspace.top, *context.sources)
                for run in runs:
                    denied |= run.denied
                workspace.overview.update(
                    there, workspace.layout, spec, runs, workspace.findings(), denied
                )
    failures = schedule_retry(context, workspace.own_record.failures)
    workspace.own_record = Record(
        findings=tuple(dict.fromkeys(context.findings)),
        waiting=context.waiting,
        wake=context.wake,
        again=context.again,
        failures=failures,
        stays=tuple(context.stays),
        ignore_lines=ignore_lines,
    )
    if not mode.dry_run:
        log_activity(workspace, context.actions)
    return context


def _clear_former_guess(workspace: Workspace, context: PassContext) -> None:
    """Remove runclerk's files from a project that was once taken for a plain workspace.

    That may have happened before its tool was known or had begun.
    """
    config = workspace.environment.config
    path = workspace.origin.checkout
    if not os.access(f"{path}/{SIDECAR}", os.F_OK) or config.root_for(path).layout != "auto":
        return
    with Folder.open(path) as project:
        was_plain = Sidecar(project).metadata(WORKSPACE_KEY).get("layout") == Plain.name
        recogniser = registry.recogniser("auto", config.custom)
        if (
            was_plain
            and path not in recogniser.search(path, thorough=False, fallback=False).workspaces
        ):
            settings = dataclasses.replace(context.settings, manifest=False, overview=False)
            there = dataclasses.replace(
                context,
                top=project,
                open_folder=workspace.open_folder(project, "."),
                settings=settings,
            )
            clear_leftovers(there, workspace.layout, ())
            context.trouble = context.trouble or there.trouble


def _refresh_exclude_rules(workspace: Workspace, context: PassContext) -> bool:
    """Hide runclerk's files from git, and return whether the overview may be written.

    It may not if it has yet to be created, and could not be hidden first.
    """
    if not (workspace.settings.manifest or workspace.settings.overview):
        return True
    table = workspace.table
    top = workspace.top
    folders = dict.fromkeys(list(table.runs), ()) | {
        path: each.manifests for path, each in list(table.records.items())
    }
    with context.guard("hide runclerk's files from git"):
        with _at_overview(workspace, context) as there:
            verdicts = hiding.overview_verdicts(there) if there else {}
        overviews = {
            joined(workspace.layout.spec.overview_folder, name): verdicts[name] for name in verdicts
        }
        folders["."] = (*folders.get(".", ()), *overviews.items())
        try:
            hiding.refresh(context, workspace.layout, folders, workspace.containers)
            return True
        except OSError as error:
            finding = finding_for(error, top.path, "write git's info/exclude")
        except Problem as problem:
            finding = problem.finding
        raise Problem("git-failed", finding.path, finding.message, hiding.FIX)
    return any(map(top.has_file, hiding.overview_verdicts(context)))


@contextmanager
def _at_overview(workspace: Workspace, context: PassContext) -> Iterator[PassContext | None]:
    """Yield the context as seen from the layout's overview folder, or None if that is absent."""
    place = workspace.layout.spec.overview_folder
    if place == "." or not context.top.has_folder(place):
        yield context if place == "." else None
        return
    with context.top.child(place) as folder:
        open_folder = workspace.open_folder(folder, place)
        there = dataclasses.replace(context, top=folder, open_folder=open_folder)
        yield there
        context.wake = there.wake

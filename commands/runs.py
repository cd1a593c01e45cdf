"""`runs`: makes a row for each run.

Why a run waits is learned from a dry run of the jobs that would act on it.
"""

from typing import Any

from runclerk.commands import run_filters
from runclerk.commands.find_run import run_names
from runclerk.commands.session import Session
from runclerk.engine import batch, copies
from runclerk.engine.board import RunFacts
from runclerk.engine.duplicates import late_folder_of
from runclerk.engine.outcomes import load_records
from runclerk.engine.reconcile import reconcile
from runclerk.engine.record import Record
from runclerk.engine.run_listing import list_runs
from runclerk.engine.workspace import Workspace, no_checkpoint
from runclerk.layouts.tools.plain.layout import ObservedPlain
from runclerk.model.mode import QUICK_LOOK
from runclerk.model.state import Summary
from runclerk.schemas import text
from runclerk.schemas.errors import FAILURES, Finding
from runclerk.schemas.text import RELOCATION_OFF, shell_word
from runclerk.storage.folder import is_within
from runclerk.storage.state.activity import Action

RowsByPlace = dict[copies.Place, dict[str, Any]]


def _daemon_entry(session: Session, workspace: Workspace) -> dict[str, Any] | None:
    entries = session.daemon_status["workspaces"] if session.daemon_status else []
    wanted = workspace.path, workspace.layout.shown_name
    return next((entry for entry in entries if (entry["path"], entry["layout"]) == wanted), None)


def daemon_findings(session: Session, workspace: Workspace) -> list[Finding]:
    """Return the failures that the daemon met in real writes, which a dry run cannot find."""
    entry = _daemon_entry(session, workspace)
    if not entry:
        return []
    return [Finding(**found) for found in entry["finding_details"] if found["code"] in FAILURES]


def _why_waiting(
    session: Session, workspace: Workspace, record: Record, due: list[Action]
) -> tuple[str | None, float | None]:
    if record.waiting:
        reason, until = record.waiting
        if until:
            return f"{reason}: {text.duration(max(1, until - workspace.clock()))} left", until
        return reason, until
    if not due:
        return None, None
    job = "its move" if any(action.job == "relocate" for action in due) else "tidying"
    entry = _daemon_entry(session, workspace)
    place = due[0].path
    folder = workspace.top.path_of(record.summary.relative) if record.summary else place
    for failure in daemon_findings(session, workspace):
        if is_within(failure.path, folder):
            return failure.message, None
    if entry is None:
        return f"{job} is due, but no daemon keeps this workspace; run `runclerk sync`", None
    if entry["state"] == "paused":
        return f"{job} is due, but the workspace is paused", None
    return f"{job} is next in line", None


def _left_to_its_tool(workspace: Workspace, run: Summary) -> str | None:
    """Return why a finished run stays in an observed workspace.

    That is normal there, so there is seldom anything to say.
    """
    spec = workspace.layout.spec
    if isinstance(workspace.layout, ObservedPlain):
        return ObservedPlain.explanation(workspace.path)
    if spec.archive_command:
        command = spec.archive_command.replace("{id}", shell_word(run.id))
        return f"it is not archived yet; `{command}` does that"
    return spec.refusal("relocate") if workspace.options.get("relocate") else None


def run_row(
    session: Session,
    facts: RunFacts,
    workspace: Workspace,
    run: Summary,
    record: Record,
    due: list[Action],
) -> dict[str, Any]:
    """Return a run's row: its facts, and why it waits or stays."""
    late = late_folder_of(workspace, run.relative)
    if late:
        outcome = reconcile(workspace, late, QUICK_LOOK, no_checkpoint)
        theirs = outcome.record or Record()
        due = [*due, *outcome.actions]
        record = record._replace(stays=record.stays + theirs.stays, waiting=theirs.waiting)
    waiting, until = _why_waiting(session, workspace, record, due)
    stays = "; ".join(record.stays) or None
    if not (stays or waiting or workspace.layout.in_completed(run.relative)):
        if workspace.layout.spec.observed and not workspace.settings.relocate:
            stays = _left_to_its_tool(workspace, run) if run.finished else None
        elif run.finished and not (
            workspace.settings.relocate and workspace.layout.completed_path(run.relative)
        ):
            stays = RELOCATION_OFF
        elif run.finished and record.findings:
            stays = record.findings[0].message
        elif run.finished or run.life == "unknown":
            stays = "its status is unknown"
    return {
        **facts.of(workspace, run),
        "finished": run.finished,
        "running": workspace.layout.is_running(run.status, finished=run.finished),
        "overwritten": bool(record.overwrite),
        "waiting": waiting,
        "waiting_until": until,
        "stays": stays,
        "workspace": workspace.path,
        "layout": workspace.layout.shown_name,
        "phase": run.phase,
        "artifacts": run.artifacts,
        "bytes": run.size,
        "findings": len(record.findings),
    }


def run_facts(session: Session) -> RunFacts:
    return RunFacts(session.names or run_names(session), session.environment.clock())


def look_at_runs(workspace: Workspace) -> list[Action]:
    """Fill the run table by a dry run, and return what is due."""
    load_records(workspace)
    list_runs(workspace, QUICK_LOOK)
    return batch.reconcile_runs(workspace, workspace.table.paths(), QUICK_LOOK)


def rows_of(
    session: Session, facts: RunFacts, workspace: Workspace, due: list[Action]
) -> RowsByPlace:
    """Return a row for each run in a workspace's table. `due` is what a dry run would have done."""
    by_id: dict[str | None, list[Action]] = {}
    for action in due:
        by_id.setdefault(action.run, []).append(action)
    rows = {}
    for relative, record in sorted(workspace.table.records.copy().items()):
        if record.summary:
            folder = workspace.top.path_of(relative)
            own = [
                each for each in by_id.get(record.summary.id, ()) if is_within(each.path, folder)
            ]
            rows[workspace, relative] = run_row(
                session, facts, workspace, record.summary, record, own
            )
    return rows


def every_run(session: Session, workspaces: list[Workspace]) -> list[dict[str, Any]]:
    """Return a row for each run of these workspaces, as their files are now."""
    facts = run_facts(session)
    rows: RowsByPlace = {}
    for workspace in workspaces:
        rows |= rows_of(session, facts, workspace, look_at_runs(workspace))
    return without_copies(rows, copies.current_folder())


def without_copies(rows: RowsByPlace, here: str) -> list[dict[str, Any]]:
    """Return one row for a run that is the same in several worktrees, with its other `copies`."""
    others = {
        first: [rows[copy]["path"] for copy in rest]
        for first, *rest in copies.same_runs(rows, here)
    }
    return [{**row, "copies": others[place]} for place, row in rows.items() if place in others]


def listing(
    session: Session, rows: list[dict[str, Any]], order: str | None = None, **conditions: Any
) -> dict[str, Any]:
    """Return the rows that meet a `Filter`'s conditions, with hints and the roots' findings.

    An empty `order` is the usual one, and None leaves them in the order of their paths.
    """
    wanted = run_filters.Filter(**conditions)
    kept = list(filter(wanted.keeps, rows)) if conditions else rows
    return {
        "rows": kept if order is None else run_filters.in_order(kept, order),
        "hints": list(wanted.hints(rows)),
        "findings": [finding._asdict() for finding in session.root_findings],
        "unsearched": [finding._asdict() for finding in session.unsearched()],
    }

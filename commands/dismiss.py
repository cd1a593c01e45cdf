"""`dismiss`: takes a run out of those that need the user, until it changes again."""

from typing import Any

from runclerk.commands.doctor import one_run
from runclerk.commands.find_run import AmbiguousRunError, place_now
from runclerk.commands.history.stored_runs import DeletedRunError, find_run_or_offer_restore
from runclerk.commands.runs import run_facts
from runclerk.commands.session import Session
from runclerk.engine import batch
from runclerk.engine.activity import judge, standing
from runclerk.engine.contexts import open_run
from runclerk.engine.outcomes import load_records
from runclerk.engine.record import Record
from runclerk.engine.run_listing import list_runs
from runclerk.engine.workspace import Workspace
from runclerk.history.located import Located
from runclerk.model.mode import Mode
from runclerk.model.state import Summary
from runclerk.schemas.errors import RunclerkError
from runclerk.storage.state import dismissed_deletions


def dismiss(session: Session, name: str) -> dict[str, Any]:
    """Dismiss a run, even a deleted one. Return its facts, with the accepted overwrites."""
    try:
        workspace, relative = find_run_or_offer_restore(session, name)
    except DeletedRunError as error:
        if len(error.runs) > 1:
            raise AmbiguousRunError(name, (each.path for each in error.runs)) from error
        return _dismiss_deleted(session, error.runs[0])
    return _dismiss_present(session, workspace, relative)


def _dismiss_deleted(session: Session, located: Located) -> dict[str, Any]:
    dismissed_deletions.note(session.places, located.path, session.environment.clock())
    return {**located.facts(), "name": located.run.short_name, "accepted": []}


def _dismiss_present(session: Session, workspace: Workspace, relative: str) -> dict[str, Any]:
    with session.owning(workspace):
        load_records(workspace)
        list_runs(workspace, Mode())
        run, record = _after_pass(workspace, relative)
        agent = workspace.agent_of(run.relative)
        verdict = judge(run, agent, workspace.clock())
        with open_run(workspace, run.relative, Mode()) as opened:
            opened.remember(dismissed=standing(run, agent, verdict))
        run, _ = _after_pass(workspace, run.relative)
    accepted = [finding.path for finding in record.findings if finding.code == "overwritten"]
    for path in accepted:
        one_run.doctor(session, path, fix=True)
    return {**run_facts(session).of(workspace, run), "accepted": accepted}


def _after_pass(workspace: Workspace, relative: str) -> tuple[Summary, Record]:
    """Give a run a pass even if its files are unchanged, and return what that learned."""
    records = workspace.table.records
    records[relative] = records.get(relative, Record())._replace(signature=b"")
    batch.reconcile_runs(workspace, [relative], Mode())
    record = records.get(place_now(workspace, relative), Record())
    if record.summary is None:
        raise RunclerkError(f"{workspace.top.path_of(relative)} is not a run")
    return record.summary, record

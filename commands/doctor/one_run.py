"""`doctor RUN` and `doctor FILE`: the checks and fixes of one run, or of one overwritten file."""

import os
from typing import NamedTuple

from runclerk.commands.doctor import secrets
from runclerk.commands.find_run import (
    AmbiguousRunError,
    NoSuchRunError,
    find_run,
    place_now,
    run_at,
    run_names,
)
from runclerk.commands.history.stored_runs import opened, run_with_versions_of
from runclerk.commands.runs import daemon_findings
from runclerk.commands.session import Session
from runclerk.engine import batch
from runclerk.engine.config.config_file import absolute
from runclerk.engine.contexts import read_run
from runclerk.engine.copies import Place
from runclerk.engine.extra_versions import keep_own_files
from runclerk.engine.outcomes import load_records, log_activity
from runclerk.engine.record import CACHE_KIND, Record
from runclerk.engine.run_listing import list_runs
from runclerk.engine.workspace import Workspace
from runclerk.history.located import Located
from runclerk.history.overwrites import acceptance
from runclerk.history.run_finder import is_own_files
from runclerk.history.store import versions
from runclerk.model.mode import EXAMINE, Mode
from runclerk.schemas.errors import Finding
from runclerk.storage.folder import is_within
from runclerk.storage.state.activity import Action
from runclerk.storage.system.spelling import real_path


class Result(NamedTuple):
    actions: list[Action]
    findings: list[Finding]


def doctor(session: Session, name: str, *, fix: bool) -> Result | None:
    """Examine the run or file that `name` means, after its fixes. Return None if it is a root."""
    path = real_path(absolute(name))
    owner = run_with_versions_of(session, path) if "/" in name or os.path.isfile(path) else None
    if owner:
        return _for_file(session, owner, path, fix=fix)
    place = _run_meant(session, name, path)
    if place is None:
        return None
    workspace, relative = place
    actions = []
    if fix:
        with session.owning(workspace):
            actions = _one_pass(workspace, relative, Mode(fix=True))
            actions += batch.finish(workspace, Mode())
        relative = place_now(workspace, relative)
    folder = workspace.top.path_of(relative)
    findings = _findings(workspace, relative)
    with read_run(workspace, relative, EXAMINE) as run:
        for file in run.listing.files:
            findings += secrets.search(run.folder, file)
    findings += secrets.search_history(session, folder)
    live = daemon_findings(session, workspace)
    findings += (finding for finding in live if is_within(finding.path, folder))
    return Result(actions, sorted(set(findings)))


def _run_meant(session: Session, name: str, path: str) -> Place | None:
    """Return the run that `name` means. A folder that is its own workspace counts as a root."""
    if os.path.isdir(path):
        _require_one_meaning(session, name, path)
        is_root = any(real_path(root.path) == path for root in session.usual_roots())
        place = None if is_root else run_at(session, path)
        return place if place and place[1] != "." else None
    try:
        return find_run(session, name)
    except NoSuchRunError:
        return None


def _require_one_meaning(session: Session, name: str, folder: str) -> None:
    """Raise if a bare name is both a folder here and a run elsewhere. `--fix` would hit one."""
    if "/" in name or name in (".", "..", "~"):
        return
    runs = [workspace.top.path_of(run) for workspace, run in run_names(session).runs_named(name)]
    if runs and folder not in runs:
        raise AmbiguousRunError(name, [folder, *runs])


def _one_pass(workspace: Workspace, relative: str, mode: Mode) -> list[Action]:
    load_records(workspace)
    list_runs(workspace, mode._replace(fix=False))
    return batch.reconcile_runs(workspace, [relative], mode)


def _findings(workspace: Workspace, relative: str, mode: Mode = EXAMINE) -> list[Finding]:
    """Return the findings of a pass over a run, or over the workspace's own files."""
    if is_own_files(workspace.layout, relative):
        own = keep_own_files(workspace, mode)
        return own.findings if own else []
    _one_pass(workspace, relative, mode)
    return list(workspace.table.records.get(relative, Record()).findings)


def _for_file(session: Session, owner: Located, path: str, *, fix: bool) -> Result:
    """Examine one file. The only fix is to accept that it was overwritten."""
    relative = owner.run.relative
    file = os.path.relpath(path, owner.folder)
    actions = []
    with opened(session, owner.workspace) as workspace:
        if fix:
            with session.owning(workspace):
                _findings(workspace, relative, Mode())  # No pass may have seen the overwrite yet.
                with workspace.history.store.writing() as database:
                    last = versions.last_versions(database, owner.run.id or 0, [file]).get(file)
                    versions.accept_overwrite(database, owner.run.id or 0, file)
                session.environment.cache.put(workspace.address, CACHE_KIND, relative, None)
            if last and last.overwrote:
                actions = [acceptance(workspace.clock(), workspace.path, owner.folder, last)]
                log_activity(workspace, actions)
        findings = _findings(workspace, relative)
    return Result(actions, [finding for finding in findings if finding.path == path])

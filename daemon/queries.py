"""Answers to `runs`, `show`, `cat`, `verify` and `doctor`. They read the tree itself, so they need no daemon."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from runclerk.daemon import sweep
from runclerk.daemon.reconciler import reconcile
from runclerk.daemon.record import Record
from runclerk.daemon.session import Session
from runclerk.daemon.workspace import Workspace, no_checkpoint
from runclerk.handlers import manifest, secrets, verification
from runclerk.layouts import markdown
from runclerk.layouts.visit import NARRATIVE, Mode, RunVisit, Summary
from runclerk.schemas import text
from runclerk.schemas.errors import FAILURES, Finding, RunclerkError, UsageError
from runclerk.storage import compressed
from runclerk.storage.activity import Action
from runclerk.storage.folder import MIB, Folder, is_inside, is_within

_GLANCE = Mode(dry_run=True, glance=True)
_EXAMINE = Mode(dry_run=True, hurry=True)
_CURRENT = re.compile(r"(?i)当前|current\b")
_TAIL, _EVENTS = 30, 10


def _daemon_entry(session: Session, workspace: Workspace) -> dict[str, Any] | None:
    entries = session.daemon_status["workspaces"] if session.daemon_status else []
    return next((entry for entry in entries if entry["path"] == workspace.path), None)


def _daemon_findings(session: Session, workspace: Workspace) -> list[Finding]:
    """Failures that only a real write meets, which a look at the tree cannot find."""
    entry = _daemon_entry(session, workspace)
    return [Finding(**found) for found in entry["finding_details"] if found["code"] in FAILURES] if entry else []


def _why_waiting(
    session: Session, workspace: Workspace, record: Record, due: list[Action]
) -> tuple[str | None, float | None]:
    if record.waiting:
        reason, until = record.waiting
        return (
            f"{reason}: {text.duration(max(1, until - workspace.clock()))} left" if until else reason,
            until,
        )
    if not due:
        return None, None
    job = "its move" if any(action.job == "relocate" for action in due) else "tidying"
    entry, place = _daemon_entry(session, workspace), due[0].path
    folder = workspace.top.path_of(record.summary.relative) if record.summary else place
    failure = next((found for found in _daemon_findings(session, workspace) if is_within(found.path, folder)), None)
    if failure:
        return failure.message, None
    if entry is None:
        return f"{job} is due, but no daemon keeps this workspace; run `runclerk sync`", None
    if entry["state"] == "paused":
        return f"{job} is due, but the workspace is paused", None
    return f"{job} is next in line", None


def _describe(
    session: Session, workspace: Workspace, run: Summary, record: Record, due: list[Action]
) -> dict[str, Any]:
    waiting, until = _why_waiting(session, workspace, record, due)
    stays = None
    if not workspace.layout.in_completed(run.relative) and not waiting:
        if run.finished and not (workspace.policy.relocate and workspace.layout.completed_path(run.relative)):
            stays = "relocation is off here"
        elif run.finished or run.life == "unknown":
            stays = next((found.message for found in record.findings if run.finished), "its status is unknown")
    return {
        "id": run.id,
        "path": workspace.top.path_of(run.relative),
        "status": run.status,
        "finished": run.finished,
        "waiting": waiting,
        "waiting_until": until,
        "stays": stays,
        "workspace": workspace.path,
        "group": run.extra.get("group"),
        "title": run.title,
        "phase": run.phase,
        "artifacts": run.artifacts,
        "last_change": run.last_change,
        "findings": len(record.findings),
    }


def runs(session: Session, workspace: Workspace) -> list[dict[str, Any]]:
    workspace.load_records()
    workspace.survey(_GLANCE)
    due: dict[str | None, list[Action]] = {}
    for action in sweep.settle(workspace, {*workspace.runs, *workspace.records}, _GLANCE):
        due.setdefault(action.run, []).append(action)
    rows = []
    for relative, record in sorted(workspace.records.items()):
        if record.summary:
            folder = workspace.top.path_of(relative)
            own = [action for action in due.get(record.summary.id, ()) if is_within(action.path, folder)]
            rows.append(_describe(session, workspace, record.summary, record, own))
    return rows


def _last_lines(folder: Folder, path: str, count: int) -> list[str]:
    if not folder.has_file(path):
        return []
    with folder.open_file(path) as descriptor:
        tail = os.pread(descriptor, MIB, max(0, os.fstat(descriptor).st_size - MIB))
    return _lines(tail)[-count:]


def _lines(data: bytes) -> list[str]:
    return [line.decode("utf-8-sig", "replace") for line in data.rstrip().splitlines()]


def _current_plan(plan: bytes, phase: str) -> list[str]:
    """The section of the current phase; failing that, one headed "current", or the plan's beginning."""
    found = markdown.headings(plan)
    tests = (
        lambda heading: bool(phase) and heading == phase,
        _CURRENT.match,
        lambda heading: heading == "Steps",
    )
    for test in tests:
        for index, heading in enumerate(found):
            if test(heading.text):
                return _lines(markdown.section(plan, found, index))[:60]
    return _lines(plan)[:_TAIL]


def show(session: Session, workspace: Workspace, relative: str) -> dict[str, Any]:
    outcome = reconcile(workspace, relative, _GLANCE, no_checkpoint)
    record, layout = outcome.record, workspace.layout
    if record is None or record.summary is None:
        raise RunclerkError(f"{workspace.top.path_of(relative)} is not a run of the {layout.name} layout")
    with workspace.open_run(relative, _GLANCE) as run:
        details: dict[str, Any] = {"plan": [], "files": []}
        with run.guard("read it", layout.plan_file):
            details["plan"] = _current_plan(run.text(layout.plan_file), run.state.phase)
        details["files"] = _files(run)
        logs = [path for path in sorted(run.listing.files) if layout.is_event_log(path)]
        return {
            **_describe(session, workspace, record.summary, record, list(outcome.actions)),
            "layout": layout.name,
            "finding_details": [finding._asdict() for finding in dict.fromkeys([*record.findings, *run.findings])],
            "narrative": _last_lines(run.folder, NARRATIVE, _TAIL),
            "plan_file": layout.plan_file,
            "events": [line for path in logs for line in _last_lines(run.folder, path, _EVENTS)][-_EVENTS:],
            **details,
        }


def _files(run: RunVisit) -> list[dict[str, Any]]:
    document = None
    with run.guard("read it", run.manifest_name):
        document = manifest.load(run)[0]
    listed = (row for row in (document["artifacts"] if document else ()) if isinstance(row, dict))
    rows = {row["path"]: row for row in listed if isinstance(row.get("path"), str)}
    return [
        {
            "path": path,
            "size": stamp[0],
            **{key: rows.get(path, {}).get(key) for key in ("sha", "type", "original")},
        }
        for path, stamp in sorted(run.listing.files.items())
        if path != run.manifest_name
    ]


def cat(workspace: Workspace, relative: str, name: str) -> Iterator[bytes]:
    path = name.removeprefix("./")
    if not is_inside(path):
        raise UsageError(f'"{name}" is not a path inside the run')
    with workspace.open_run(relative, _GLANCE) as run:
        if run.folder.has_folder(path):
            raise RunclerkError(f'"{name}" is a folder; `runclerk show` lists the files of a run')
        if run.folder.stat(path):
            yield from run.folder.chunks(path)
        elif run.folder.has_file(f"{path}.gz"):
            yield from compressed.unpacked(run.folder, f"{path}.gz")
        else:
            close = text.nearest(path, (file.removesuffix(".gz") for file in run.listing.files))
            raise RunclerkError(f'{run.id} has no file "{name}"' + (f'; did you mean "{close}"?' if close else ""))


def _each_run(workspace: Workspace, progress: sweep.Progress | None) -> Iterator[RunVisit]:
    workspace.survey(_EXAMINE)
    for done, relative in enumerate(sorted(workspace.runs), 1):
        with (
            suppress(FileNotFoundError),
            workspace.open_run(relative, _EXAMINE) as run,
        ):  # It may have just moved.
            if progress:
                run.checkpoint = partial(progress, done - 1, len(workspace.runs))
            yield run
        if progress:
            progress(done, len(workspace.runs))


def verify(workspace: Workspace, progress: sweep.Progress | None = None) -> tuple[int, int, list[Finding]]:
    """How many runs and files were checked, and what is wrong."""
    counts: list[int] = []
    problems: list[Finding] = []
    for run in _each_run(workspace, progress) if workspace.policy.manifest else ():
        if (run.state.life != "broken" or run.findings) and not run.state.untouched:
            run.findings.clear()
            with run.guard("verify it"):
                problems += verification.verify(run, workspace.layout, counts.append)
            problems += run.findings
    return len(counts), sum(counts), problems


def examine(session: Session, workspace: Workspace, progress: sweep.Progress | None = None) -> list[Finding]:
    """Every finding: those of a pass, those that only the daemon has met, and the slow checks of `doctor`."""
    sweep.sweep(workspace, _EXAMINE)
    visit = workspace.visit(_EXAMINE)
    with visit.guard("examine it"):
        workspace.layout.examine(visit)
    for run in _each_run(workspace, progress):
        for path in run.listing.files:
            visit.findings += secrets.search(run.folder, path)
    for folder in {*workspace.structure, *workspace.layout.side_folders(workspace.top)} - workspace.runs.keys():
        for name in workspace.top.names(folder):
            if workspace.top.has_file(path := os.path.normpath(f"{folder}/{name}")):
                visit.findings += secrets.search(workspace.top, path)
    return sorted({*workspace.findings(), *visit.findings, *_daemon_findings(session, workspace)})

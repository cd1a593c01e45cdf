"""`show` and `cat`. They read the tree itself, so they need no daemon."""

import os
import re
from collections.abc import Iterator
from typing import Any

from runclerk.commands.runs import run_row
from runclerk.commands.session import Session
from runclerk.engine.reconcile import reconcile
from runclerk.engine.workspace import Workspace, no_checkpoint
from runclerk.handlers import manifest
from runclerk.model import markdown
from runclerk.model.mode import Mode
from runclerk.model.run import Run
from runclerk.schemas import text
from runclerk.schemas.errors import RunclerkError, UsageError
from runclerk.storage import compressed
from runclerk.storage.folder import MIB, Folder, is_inside

_QUICK_LOOK = Mode(dry_run=True, skip_hashing=True)
_CURRENT = re.compile(r"(?i)当前|current\b")
_TAIL, _EVENTS = 30, 10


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
    outcome = reconcile(workspace, relative, _QUICK_LOOK, no_checkpoint)
    record, layout = outcome.record, workspace.layout
    if record is None or record.summary is None:
        raise RunclerkError(f"{workspace.top.path_of(relative)} is not a run of the {layout.shown_name} layout")
    with workspace.read_run(relative, _QUICK_LOOK) as run:
        details: dict[str, Any] = {"plan": [], "files": []}
        with run.guard("read it", plan_file := layout.plan_of(run)):
            details["plan"] = _current_plan(run.text(plan_file), run.state.phase)
        details["files"] = _files(run)
        logs = [path for path in sorted(run.listing.files) if layout.is_event_log(path)]
        return {
            **run_row(session, workspace, record.summary, record, list(outcome.actions)),
            "finding_details": [finding._asdict() for finding in dict.fromkeys([*record.findings, *run.findings])],
            "narrative": _last_lines(run.folder, layout.narrative, _TAIL),
            "narrative_file": layout.narrative,
            "plan_file": plan_file,
            "events": [line for path in logs for line in _last_lines(run.folder, path, _EVENTS)][-_EVENTS:],
            **details,
        }


def _files(run: Run) -> list[dict[str, Any]]:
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
    with workspace.read_run(relative, _QUICK_LOOK) as run:
        if run.folder.has_folder(path):
            raise RunclerkError(f'"{name}" is a folder; `runclerk show` lists the files of a run')
        if run.folder.stat(path):
            yield from run.folder.chunks(path)
        elif run.folder.has_file(f"{path}.gz"):
            yield from compressed.unpacked(run.folder, f"{path}.gz")
        else:
            close = text.nearest(path, (file.removesuffix(".gz") for file in run.listing.files))
            raise RunclerkError(f'{run.id} has no file "{name}"' + (f'; did you mean "{close}"?' if close else ""))

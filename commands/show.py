"""`show` and `cat`. They read the tree itself, so they need no daemon."""

import os
import re
from collections import deque
from collections.abc import Iterator
from typing import Any

from runclerk.commands.runs import run_facts, run_row
from runclerk.commands.session import Session
from runclerk.engine.contexts import read_run
from runclerk.engine.duplicates import late_folder_of
from runclerk.engine.reconcile import reconcile
from runclerk.engine.workspace import Workspace, no_checkpoint
from runclerk.handlers.manifest import job as manifest
from runclerk.layouts.base import Layout
from runclerk.model import markdown
from runclerk.model.mode import QUICK_LOOK
from runclerk.model.run import Run
from runclerk.schemas import text
from runclerk.schemas.errors import RunclerkError, UsageError
from runclerk.storage import decoding
from runclerk.storage.folder import MIB, MTIME_NS, SIZE, Folder, is_inside
from runclerk.storage.writes import compressed

_CURRENT = re.compile(r"(?i)当前|current\b")
_COLOUR = re.compile(rb"\x1b\[[\d;]*[mK]")
_TAIL = 30
_WHOLE_PLAN = 400
_EVENTS = 10
_LOG = 10


def _tail(folder: Folder, path: str) -> bytes:
    if not folder.has_file(path):
        return b""
    with folder.open_file(path) as descriptor:
        start = os.pread(descriptor, 4, 0)
        offset = max(0, os.fstat(descriptor).st_size - MIB) // 4 * 4
        # Only the file's start shows its encoding.
        mark = start if offset and decoding.is_wide(start) else b""
        return b"".join(decoding.narrowed([mark + os.pread(descriptor, MIB + 4, offset)]))


def _last_lines(folder: Folder, path: str, count: int) -> list[str]:
    return _lines(_tail(folder, path))[-count:]


def _newest_log(run: Run, layout: Layout) -> tuple[str | None, list[str]]:
    """Return the newest log's original name, and its last lines as a terminal would show them."""
    files = run.listing.files
    patterns = run.settings.output_patterns or ()
    names = ((path, path.removesuffix(".gz")) for path in files if files[path][SIZE])
    logs = [
        (path, name)
        for path, name in names
        if layout.is_output(name) or layout.matches_output(name, patterns)
    ]
    if not logs:
        return None, []
    path, name = max(logs, key=lambda log: files[log[0]][MTIME_NS])
    if path == name:
        data = _tail(run.folder, path)
    else:
        data = b"".join(deque(compressed.unpacked(run.folder, path), 2))
    redrawn = b"\n".join(
        line.rstrip(b"\r").rpartition(b"\r")[2]
        for line in data[-MIB:].rstrip().split(b"\n")[-_LOG:]
    )
    return name, [] if b"\0" in redrawn else _lines(_COLOUR.sub(b"", redrawn))


def _lines(data: bytes) -> list[str]:
    return [line.decode("utf-8-sig", "replace") for line in data.rstrip().splitlines()]


def _current_plan(plan: bytes, phase: str) -> list[str]:
    """Return the plan's section for the current phase.

    Failing that, return one headed "current" or "Steps", or else the plan's beginning.
    """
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


def show(
    session: Session, workspace: Workspace, relative: str, *, whole_plan: bool = False
) -> dict[str, Any]:
    """Return the details of a run: its row, findings, files, and the ends of its notes and logs."""
    facts = run_facts(session)
    outcome = reconcile(workspace, relative, QUICK_LOOK, no_checkpoint)
    record = outcome.record
    layout = workspace.layout
    if record is None or record.summary is None:
        raise RunclerkError(
            f"{workspace.top.path_of(relative)} is not a run of the {layout.shown_name} layout"
        )
    with read_run(workspace, relative, QUICK_LOOK) as run:
        details: dict[str, Any] = {"plan": [], "files": [], "log_file": None, "log": []}
        plan_file = run.file or run.spelled(layout.plan_of(run))
        with run.guard("read it", plan_file, reading=True):
            plan = run.markdown(plan_file)
            whole = _lines(plan[:MIB])[:_WHOLE_PLAN] if whole_plan else None
            details["plan"] = whole or _current_plan(plan, run.state.phase)
        with run.guard("read its newest log", reading=True):
            details["log_file"], details["log"] = _newest_log(run, layout)
        details["files"] = _files(run)
        logs = [path for path in sorted(run.listing.files) if layout.is_event_log(path)]
        row = run_row(session, facts, workspace, record.summary, record, list(outcome.actions))
        findings = dict.fromkeys([*record.findings, *run.findings])
        narrative = [] if run.file else _last_lines(run.folder, run.narrative_name, _TAIL)
        events = [line for path in logs for line in _last_lines(run.folder, path, _EVENTS)]
        return {
            **row,
            "finding_details": [finding._asdict() for finding in findings],
            "narrative": narrative,
            "narrative_file": run.narrative_name,
            "plan_file": plan_file,
            "events": events[-_EVENTS:],
            **details,
        }


def _files(run: Run) -> list[dict[str, Any]]:
    document = None
    with run.guard("read it", run.manifest_name, reading=True):
        document = manifest.load(run)[0]
    artifacts = document["artifacts"] if document else ()
    listed = (row for row in artifacts if isinstance(row, dict))
    rows = {row["path"]: row for row in listed if isinstance(row.get("path"), str)}
    return [
        {
            "path": path,
            "size": stamp[SIZE],
            **{key: rows.get(path, {}).get(key) for key in ("sha", "type", "original")},
        }
        for path, stamp in sorted(run.listing.files.items())
        if path != run.manifest_name
    ]


def cat(workspace: Workspace, relative: str, name: str) -> Iterator[bytes]:
    """Yield the content of a run's file, even if it is compressed or lies in a late write."""
    path = name.removeprefix("./")
    if not is_inside(path):
        raise UsageError(f'"{name}" is not a path inside the run')
    with read_run(workspace, relative, QUICK_LOOK) as run:
        path = run.spelled(path)
        if run.folder.has_folder(path):
            raise RunclerkError(f'"{name}" is a folder; `runclerk show` lists the files of a run')
        if run.folder.stat(path):
            yield from run.folder.chunks(path)
        elif run.folder.has_file(f"{path}.gz"):
            yield from compressed.unpacked(run.folder, f"{path}.gz")
        else:
            late = late_folder_of(workspace, relative)
            if late and workspace.top.has_file(f"{late}/{path}"):
                yield from workspace.top.chunks(f"{late}/{path}")
                return
            close = text.nearest(path, (file.removesuffix(".gz") for file in run.listing.files))
            hint = f'; did you mean "{close}"?' if close else ""
            raise RunclerkError(f'{run.id} has no file "{name}"{hint}')

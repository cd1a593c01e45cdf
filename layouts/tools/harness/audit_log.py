"""Lines for Ultimate Harness's audit log. Each is written once, wherever a crash falls."""

import json
import os
from typing import Any

from runclerk.git import operations
from runclerk.model.context import PassContext, RunContext
from runclerk.schemas.text import timestamp
from runclerk.storage import modes
from runclerk.storage.folder import CTIME_NS, Content
from runclerk.storage.writes import appends, replace, undo
from runclerk.storage.writes.sidecar import fingerprint

AUDIT_LOG = "audit/events.ndjson"


def _line(job: str, when: float, detail: str, facts: dict[str, Any]) -> str:
    event = {"event": f"runclerk.{job}", "timestamp": timestamp(when), **facts, "detail": detail}
    return json.dumps(event, separators=(",", ":"), default=str) + "\n"


def _append_once(context: PassContext, line: str) -> None:
    """Append a line to the audit log, unless it is there already.

    A line's time is that of its cause, so a second attempt has the same bytes.
    """
    if not (
        context.top.has_file(AUDIT_LOG)
        and line.encode() in context.top.read_bytes(AUDIT_LOG, 1 << 30)
    ):
        operations.require_uncommitted(context, context.top, AUDIT_LOG)
        with undo.noting_mtimes(context.top, "audit", AUDIT_LOG):
            appends.append_lines(context.top, AUDIT_LOG, line.encode())


def note_run(run: RunContext, job: str, when: float, detail: str) -> None:
    """Log what a job did to a run."""
    _append_once(
        run, _line(job, when, detail, {"mission_id": run.relative.split("/")[1], "run_id": run.id})
    )


def note_compression(run: RunContext) -> None:
    """Log each compressed file that has not been logged yet.

    This goes by the files, which outlast a pass that was killed.
    """
    files = run.listing.files
    noted = run.open_folder.metadata.get("audited") or []
    packed = sorted(
        path
        for path in run.open_folder.metadata.get("compressed", ())
        if f"{path}.gz" in files and path not in files
    )
    if not run.mode.dry_run:
        for path in packed:
            if path not in noted:
                when = files[f"{path}.gz"][CTIME_NS] / 1e9
                note_run(run, "compress", when, f"compressed {path}")
    run.remember(audited=packed or None)


def repair(
    context: PassContext, path: str, seen: Content | None, data: bytes, verdict: object
) -> None:
    """Replace a generated file, and say so in the log."""
    facts: dict[str, Any] = {"mission_id": path.split("/")[1], "path": path}
    # A verdict lives only in the mirror, so it goes on record before that is replaced.
    if seen and verdict:
        record = {**facts, "verdict": verdict}
        line = _line("verdict.kept", seen.status.st_mtime, "the verdict on the run before", record)
        _append_once(context, line)
    finish_repair(context)
    context.open_folder.remember(
        repair=[path, fingerprint(data), _line("repair", context.now, f"wrote {path}", facts)]
    )
    undo.keep_original(context.open_folder, path, seen, data)
    sources = (
        source for source in context.sources if source.endswith(f"/{os.path.basename(path)}")
    )
    replace.replace(
        context.open_folder, path, seen, data, denied=modes.denied_for(context.top, *sources)
    )
    finish_repair(context, done=True)


def finish_repair(context: PassContext, *, done: bool = False) -> None:
    """Log the repair that was last begun, if it took place."""
    if not context.mode.dry_run and (begun := context.open_folder.metadata.get("repair")):
        path, sha, line = begun
        if done or (
            context.top.has_file(path) and fingerprint(context.top.read_bytes(path)) == sha
        ):
            _append_once(context, line)
        context.open_folder.remember(repair=None)

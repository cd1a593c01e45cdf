"""What the daemon answers to each control request."""

import os
from contextlib import ExitStack
from typing import Any

from runclerk.daemon.live_workspace import LiveWorkspace
from runclerk.daemon.service import Daemon
from runclerk.engine.roots import missing_finding
from runclerk.schemas import VERSION
from runclerk.schemas.errors import FAILURES, Finding, RunclerkError, UsageError

_MOST_FINDINGS = 50
_HORIZON = 1.0


def _entry(path: str, layout: str, state: str, findings: list[Finding], **counts: Any) -> dict[str, Any]:
    first = sorted(findings, key=lambda finding: finding.code not in FAILURES)[:_MOST_FINDINGS]
    return {
        "path": path,
        "layout": layout,
        "state": state,
        "active": 0,
        "finished": 0,
        "pending": 0,
        "findings": len(findings),
        "waiting": 0,
        "saved_bytes": 0,
        "next_compression": None,
        **counts,
        "finding_details": [finding._asdict() for finding in first],
    }


def _tended_entry(tended: LiveWorkspace, pending: int) -> dict[str, Any]:
    workspace = tended.workspace
    runs = workspace.summaries()
    finished = sum(run.life == "finished" for run in runs)
    working = "scanning" if tended.scanning else "polling" if tended.polling else "watching"
    return _entry(
        tended.path,
        workspace.layout.name,
        "paused" if tended.paused else working,
        tended.findings(),
        active=len(runs) - finished,
        finished=finished,
        pending=(pending + tended.hasher.backlog) or int(tended.overview_behind),
        waiting=sum(record.waiting is not None for record in list(workspace.records.values())),
        saved_bytes=sum(run.saved for run in runs),
        next_compression=tended.next_compression if workspace.policy.compress else None,
    )


def status(daemon: Daemon) -> dict[str, Any]:
    backlog, kept = daemon.queue.backlog(_HORIZON), daemon.tended
    entries = {path: _tended_entry(tended, backlog.get(tended, 0)) for path, tended in kept.items()}
    for followed in daemon.roots:
        absent = {} if followed.present or followed.finding else {followed.real_path: followed.root.layout}
        for path, layout in (followed.workspaces or absent).items():
            entries.setdefault(path, _entry(path, layout, "missing", [missing_finding(path)]))
    findings = [daemon.settings_finding, daemon.watcher_finding, *(followed.finding for followed in daemon.roots)]
    return {
        "running": True,
        "pid": os.getpid(),
        "version": VERSION,
        "uptime": daemon.environment.clock() - daemon.started,
        "poll": daemon.poll,
        "roots": [{"path": followed.root.path, "layout": followed.root.layout} for followed in daemon.roots],
        "workspaces": [entries[path] for path in sorted(entries)],
        "root_findings": [finding._asdict() for finding in findings if finding],
        "recent": [action._asdict() for action in list(daemon.recent)],
    }


def answer(daemon: Daemon, request: dict[str, Any], loans: ExitStack) -> dict[str, Any]:
    command, path = request.get("command"), request.get("path")
    match command:
        case "status":
            return status(daemon)
        case "pause" | "resume":
            return {"workspaces": daemon.set_paused(path, command == "pause")}
        case "reload" | "add" | "remove":
            watched = any(followed.real_path == path for followed in daemon.roots)
            daemon.reload(path if command == "add" else None, path if command == "remove" else None)
            return {"watched": watched}
        case "stop":
            daemon.stop()
            return {"pid": os.getpid()}
        case "lend":
            tended = daemon.tended.get(path or "")
            if tended and tended.paused:
                raise RunclerkError(f"{path} is paused; run `runclerk resume` first")
            if tended:
                loans.enter_context(tended.lent())
            return {"lent": tended is not None}
    raise UsageError(f"unknown command {command!r}")

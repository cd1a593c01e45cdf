"""What the daemon answers to each control request."""

import os
from contextlib import ExitStack
from typing import Any

from runclerk.daemon.live_workspace import LiveWorkspace
from runclerk.daemon.service import Daemon
from runclerk.engine.discovery.followed_root import missing_finding
from runclerk.engine.status_answer import with_runs
from runclerk.schemas import VERSION
from runclerk.schemas.errors import FAILURES, Finding, RunclerkError, UsageError

_MOST_FINDINGS = 50
_HORIZON = 1.0


def _entry(
    path: str, layout: str, state: str, findings: list[Finding], **counts: Any
) -> dict[str, Any]:
    """Return a workspace's entry in the status. Failures come first among its findings."""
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


def _live_entry(
    live: LiveWorkspace, pending: int, next_compression: float | None
) -> dict[str, Any]:
    workspace = live.workspace
    runs = workspace.table.summaries()
    finished = sum(run.life == "finished" for run in runs)
    if live.scanning:
        working = "scanning"
    elif live.router.polling:
        working = "polling"
    else:
        working = "watching"
    return _entry(
        live.path,
        workspace.layout.shown_name,
        "paused" if live.ownership.paused else working,
        live.findings(),
        active=len(runs) - finished,
        finished=finished,
        pending=(pending + live.hasher.backlog) or int(live.overview_behind),
        waiting=sum(
            record.waiting is not None for record in list(workspace.table.records.values())
        ),
        saved_bytes=sum(run.saved for run in runs),
        next_compression=next_compression if workspace.settings.compress else None,
    )


def status(daemon: Daemon) -> dict[str, Any]:
    """Return the state of the daemon and of each workspace, for the `status` request."""
    backlog = daemon.queue.backlog(_HORIZON)
    entries = {}
    for path, live in daemon.workspaces.live.items():
        pending = backlog.get(live, 0)
        next_compression = daemon.workspaces.scheduler.next_compression(path)
        entries[path] = _live_entry(live, pending, next_compression)
    for followed in daemon.workspaces.roots:
        path = followed.real_path
        if not (followed.present or followed.finding):
            layout = followed.workspaces.get(path, followed.root.layout)
            entries.setdefault(path, _entry(path, layout, "missing", [missing_finding(path)]))
    for address, found in daemon.workspaces.arriving.items():
        entries.setdefault(address, _entry(found.folder, found.layout, "scanning", []))
    findings = [daemon.settings_finding, daemon.watcher_finding, *daemon.workspaces.findings()]
    findings += [*daemon.environment.hooks.findings(), *daemon.workers.findings()]
    findings.append(daemon.tick_finding)
    return {
        "running": True,
        "pid": os.getpid(),
        "version": VERSION,
        "uptime": daemon.environment.clock() - daemon.started,
        "poll": daemon.poll,
        "roots": [
            {"path": followed.root.path, "layout": followed.root.layout}
            for followed in daemon.workspaces.roots
        ],
        "workspaces": [entries[path] for path in sorted(entries)],
        "root_findings": [finding._asdict() for finding in findings if finding],
        "recent": [action._asdict() for action in list(daemon.recent)],
    }


def answer(daemon: Daemon, request: dict[str, Any], loans: ExitStack) -> dict[str, Any]:
    """Carry out a request and return the reply. A lent workspace comes back when `loans` closes."""
    command = request.get("command")
    path = request.get("path")
    match command:
        case "status":
            reply = status(daemon)
            if request.get("with_runs"):
                workspaces = [live.workspace for live in daemon.workspaces.live.values()]
                roots = [followed.root for followed in daemon.workspaces.roots]
                lost = daemon.workspaces.lost_runs
                reply = with_runs(reply, daemon.environment, workspaces, roots, lost, path)
            return reply
        case "query":
            return daemon.answer_query(daemon, request)
        case "sessions":
            return {"sessions": daemon.agents.sessions()}
        case "pause" | "resume":
            return {"workspaces": daemon.set_paused(path, command == "pause")}
        case "reload" | "add" | "remove":
            watched = any(followed.real_path == path for followed in daemon.workspaces.roots)
            daemon.reload(path if command == "add" else None, path if command == "remove" else None)
            return {"watched": watched}
        case "stop":
            daemon.stop()
            return {"pid": os.getpid()}
        case "lend":
            live = daemon.workspaces.live.get(path or "")
            if live and live.ownership.paused:
                raise RunclerkError(f"{path} is paused; run `runclerk resume` first")
            if live:
                loans.enter_context(live.ownership.lent())
            return {"lent": live is not None}
    raise UsageError(f"unknown command {command!r}")

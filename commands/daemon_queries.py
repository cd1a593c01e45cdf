"""Answers `runs`, `show` and `history` inside the daemon, which has all of it loaded already.

Wherever the answer could differ from the command's own, it declines, and the command does the work.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from runclerk.commands import runs, show
from runclerk.commands.find_run import find_run
from runclerk.commands.history import file_versions
from runclerk.commands.session import Session
from runclerk.daemon.control import requests
from runclerk.daemon.live_workspace import LiveWorkspace
from runclerk.daemon.service import Daemon
from runclerk.engine.run_names import RunNames
from runclerk.schemas.errors import RunclerkError
from runclerk.storage.folder import is_within


class _Declined(RunclerkError):
    """The daemon cannot be sure of the answer."""


def answer(daemon: Daemon, request: dict[str, Any]) -> dict[str, Any]:
    """Return a query's result under `result`, or nothing if the daemon declines."""
    query = _QUERIES.get(request.get("query", ""))
    if query is None or not daemon.knows_every_workspace():
        return {}
    daemon.environment.cache.flush()
    with suppress(RunclerkError, OSError, KeyError), Session(daemon.places) as session:
        if session.environment.config != daemon.environment.config:
            return {}
        session.environment.agents = daemon.environment.agents
        session.daemon_status = requests.status(daemon)
        session.names = RunNames(live.workspace for live in daemon.workspaces.live.values())
        return {"result": query(daemon, session, request)}
    return {}


def _runs(daemon: Daemon, session: Session, request: dict[str, Any]) -> dict[str, Any]:
    """List the runs from the daemon's records. A workspace that is changing is read anew."""
    backlog = daemon.queue.backlog(0.1)
    facts = runs.run_facts(session)
    rows: runs.RowsByPlace = {}
    for address, live in sorted(_workspaces_in(daemon, request.get("root")).items()):
        if live.is_up_to_date and not backlog.get(live):
            rows |= runs.rows_of(session, facts, live.workspace, [])
        else:
            workspace = session.open_workspace(address, daemon.workspaces.found[address])
            rows |= runs.rows_of(session, facts, workspace, runs.look_at_runs(workspace))
    findings = daemon.workspaces.findings()
    session.root_findings = [
        each for each in findings if is_within(each.path, request.get("root") or "/")
    ]
    return runs.listing(session, runs.without_copies(rows, request["here"]), **request["options"])


def _workspaces_in(daemon: Daemon, root: str | None) -> dict[str, LiveWorkspace]:
    """Return the workspaces of one of the daemon's roots, or of all."""
    live = daemon.workspaces.live
    if root is None:
        return live
    for followed in daemon.workspaces.roots:
        if followed.real_path == root:
            return {address: live[address] for address in followed.contents.workspaces}
    raise _Declined


def _path_of(daemon: Daemon, session: Session, name: str) -> str:
    """Return the path of the one run that a name means. Of several, the command has to choose."""
    if os.path.isabs(name):
        return name
    assert session.names
    is_listing = any(live.scanning for live in daemon.workspaces.live.values())
    matches = session.names.runs_named(name)
    if is_listing or len(matches) != 1 or f"{matches[0][1]}.2" in matches[0][0].table.runs:
        raise _Declined
    workspace, relative = matches[0]
    return workspace.address if relative == "." else workspace.top.path_of(relative)


def _show(daemon: Daemon, session: Session, request: dict[str, Any]) -> dict[str, Any]:
    place = find_run(session, _path_of(daemon, session, request["run"]))
    return show.show(session, *place, **request["options"])


def _history(daemon: Daemon, session: Session, request: dict[str, Any]) -> list[dict[str, Any]]:
    path = _path_of(daemon, session, request["run"])
    return file_versions.rows(session, *file_versions.run_and_file(session, path, request["file"]))


_QUERIES: dict[str, Callable[[Daemon, Session, dict[str, Any]], Any]] = {
    "runs": _runs,
    "show": _show,
    "history": _history,
}

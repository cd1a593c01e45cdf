"""Collects what agents did, from the activity log, the history and the files as they are now."""

import hashlib
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from runclerk.commands.changes.ticked import Tick, ticked
from runclerk.commands.history import stored_runs
from runclerk.commands.runs import look_at_runs, run_facts
from runclerk.commands.session import Session
from runclerk.engine.contexts import read_run
from runclerk.engine.record import Record
from runclerk.engine.workspace import Workspace
from runclerk.git import reflog, repositories
from runclerk.history import deleted_runs
from runclerk.history.located import Located, with_workspaces
from runclerk.history.store import versions
from runclerk.model.mode import QUICK_LOOK
from runclerk.model.run import Run
from runclerk.schemas.errors import RunclerkError
from runclerk.schemas.transition import Transition
from runclerk.storage.folder import is_within
from runclerk.storage.state import activity

Event = dict[str, Any]


def _event(name: str, time: float, text: str | None = None, file: str | None = None) -> Event:
    return {"event": name, "time": time, "text": text, "file": file}


def changes(session: Session, root: str | None, since: float) -> list[dict[str, Any]]:
    """Return an item for each run in which something happened, by project and then by time."""
    workspaces = session.workspaces([root] if root else [])
    facts = run_facts(session)
    logged = _logged(session, since)
    items = []
    for workspace in workspaces:
        look_at_runs(workspace)
        transitions = [*logged.get(workspace.path, ()), *_unlogged(workspace, since)]
        by_key = _events_by_key(transitions)
        for relative, record in workspace.table.records.items():
            if record.summary:
                own = by_key.get(workspace.layout.key(relative), {})
                if workspace.layout.in_completed(relative) and workspace.duplicates(relative):
                    own = {name: each for name, each in own.items() if name != "started"}
                events = _run_events(session, workspace, record, own, since)
                if events:
                    items.append({**facts.of(workspace, record.summary), "events": events})
    items += _gone_runs(session, root, logged, since)
    return sorted(items, key=lambda item: (item["project"], -item["events"][-1]["time"]))


def _logged(session: Session, since: float) -> dict[str, list[Transition]]:
    """Return the transitions in the activity log, by workspace."""
    found: dict[str, list[Transition]] = {}
    for entry in activity.read(session.places, transitions=True):
        if "transition" in entry and entry["time"] >= since:
            fields = {name: entry[name] for name in Transition._fields if name in entry}
            # An older line does not say whether its run was new, or only newly found.
            fields.setdefault("is_news", entry["transition"] != "appeared")
            found.setdefault(entry["workspace"], []).append(Transition(**fields))
    return found


def _unlogged(workspace: Workspace, since: float) -> Iterator[Transition]:
    """Yield the transitions that no pass has seen yet, as when no daemon is running."""
    for record, transition in workspace.table.unreported(workspace.clock()):
        if record.summary and record.summary.last_write >= since:
            yield transition._replace(time=record.summary.last_write)


def _events_by_key(transitions: list[Transition]) -> dict[str, dict[str, Event]]:
    """Return each run's start, overwrite and last end. A run that was reopened has no end."""
    found: dict[str, dict[str, Event]] = {}
    for each in transitions:
        events = found.setdefault(each.key, {})
        if each.previous_key and each.previous_key != each.key:
            events |= found.pop(each.previous_key, {})
        if not each.is_news:
            continue
        if each.transition == "appeared":
            events["started"] = _event("started", each.time)
        elif each.transition == "overwritten":
            events["overwritten"] = _event("overwritten", each.time)
        elif each.transition in ("finished", "failed"):
            events["end"] = _event(each.transition, each.time)
        elif each.transition == "active":
            events.pop("end", None)
    return found


def _run_events(
    session: Session, workspace: Workspace, record: Record, own: dict[str, Event], since: float
) -> list[Event]:
    """Return the events of a run that is there, in the order in which they happened."""
    run = record.summary
    assert run
    events = dict(own)
    overwrites = [each.path for each in record.findings if each.code == "overwritten"]
    if overwrites and run.last_write >= since:
        logged = events.get("overwritten", {"time": run.last_write})
        file = os.path.basename(overwrites[0])
        events["overwritten"] = _event("overwritten", logged["time"], file=file)
    elif "overwritten" in events:
        events["overwritten"] = events["overwritten"] | {"text": "since restored or accepted"}
    if "end" in events:
        events["end"] = events["end"] | {"text": run.reason or None}
    if run.touched < since:
        return _in_order(events, [])
    with suppress(OSError, RunclerkError), read_run(workspace, run.relative, QUICK_LOOK) as opened:
        return _with_ticks(
            session, opened, stored_runs.located_of(workspace, opened), events, since
        )
    return _in_order(events, [])  # `status` reports a run that cannot be read.


def _with_ticks(
    session: Session, run: Run | None, located: Located, events: dict[str, Event], since: float
) -> list[Event]:
    if "started" in events and _is_renamed_plan(session, run, located):
        events = {name: event for name, event in events.items() if name != "started"}
    return _in_order(events, ticked(session, run, located, since, is_new="started" in events))


def _in_order(events: dict[str, Event], ticks: list[Tick]) -> list[Event]:
    """Return a run's start, then its ticks, and then the rest by time."""
    ordered = sorted(
        events.values(), key=lambda event: (event["event"] != "started", event["time"])
    )
    middle = [_event("ticked", tick.time, tick.text, tick.file) for tick in ticks]
    count = int("started" in events)
    return [*ordered[:count], *middle, *ordered[count:]]


def _is_renamed_plan(session: Session, run: Run | None, located: Located) -> bool:
    """Return whether a single file began with a text that one of its project's had before."""
    if not (located.run.is_file and session.environment.history.exists()):
        return False
    stored = stored_runs.versions_of(session, located)
    sha = stored[0].sha if stored else hashlib.sha256(run.text() if run else b"").digest()
    with session.environment.history.reading() as database:
        others = with_workspaces(database, versions.runs_with(database, sha))
    return any(
        each.run.address == located.run.address
        and (each.run.id or 0) < (located.run.id or math.inf)
        and not os.path.lexists(each.path)
        for each in others
    )


def _gone_runs(
    session: Session, root: str | None, logged: dict[str, list[Transition]], since: float
) -> Iterator[dict[str, Any]]:
    """Yield an item for each run that has gone, with what was done in it before that."""
    store = session.environment.history
    by_key = {workspace: _events_by_key(transitions) for workspace, transitions in logged.items()}
    for located in stored_runs.deleted(session, stored_runs.stored_under(session, root)):
        last = deleted_runs.best_versions(store, located)
        when = max((version.ended or session.environment.clock() for version in last), default=0)
        if not last or when < since:
            continue
        key = stored_runs.layout_of(session, located.workspace).key(located.run.relative)
        events = dict(by_key.get(located.workspace.path, {}).get(key, {}))
        if _was_deleted(session, located, last[0].file):
            events["deleted"] = _event("deleted", when)
        ordered = _with_ticks(session, None, located, events, since)
        if ordered:
            yield {
                **located.facts(),
                "name": located.run.short_name,
                "title": located.run.title,
                "progress": None,
                "events": ordered,
            }


def _was_deleted(session: Session, located: Located, file: str) -> bool:
    """Return whether someone deleted a run, which did not go by a checkout, stash or rename."""
    store = session.environment.history
    since = max(version.time for version in stored_runs.versions_of(session, located))
    repository = repositories.repository_of(located.folder)
    is_worktree = not is_within(located.path, located.workspace.project)
    may_be_elsewhere = is_worktree and not os.path.isdir(located.workspace.path)
    with suppress(RunclerkError):
        if repository and reflog.taken_away(repository, [f"{located.folder}/{file}"], since):
            return False
        may_be_elsewhere |= bool(repository and reflog.has_stashed(repository, since))
    if located.run.is_file and deleted_runs.is_renamed(store, located):
        return False
    return not may_be_elsewhere or bool(deleted_runs.lost(store, [located]))

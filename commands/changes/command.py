"""Collects what agents did, from the activity log, the history and the files as they are now."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from runclerk.commands.changes.ticked import ticked
from runclerk.commands.history import stored_runs
from runclerk.commands.runs import look_at_runs, run_facts
from runclerk.commands.session import Session
from runclerk.engine.contexts import read_run
from runclerk.engine.record import Record
from runclerk.engine.workspace import Workspace
from runclerk.git import reflog, repositories
from runclerk.history import deleted_runs
from runclerk.history.located import Located
from runclerk.model.mode import QUICK_LOOK
from runclerk.schemas.errors import RunclerkError
from runclerk.schemas.transition import Transition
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
    items += _deleted(session, root, since)
    return sorted(items, key=lambda item: (item["project"], -item["events"][-1]["time"]))


def _logged(session: Session, since: float) -> dict[str, list[Transition]]:
    """Return the transitions in the activity log, by workspace."""
    found: dict[str, list[Transition]] = {}
    for entry in activity.read(session.places, transitions=True):
        if "transition" in entry and entry["time"] >= since:
            fields = {name: entry[name] for name in Transition._fields if name in entry}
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
    if "end" in events:
        events["end"] = events["end"] | {"text": run.reason or None}
    ticks = []
    with suppress(OSError, RunclerkError):  # `status` reports a run that cannot be read.
        if run.touched >= since:
            with read_run(workspace, run.relative, QUICK_LOOK) as opened:
                located = stored_runs.located_of(workspace, opened)
                spec = workspace.layout.spec
                ticks = ticked(session, opened, located, spec, since, is_new="started" in events)
    started = [events.pop("started")] if "started" in events else []
    middle = [_event("ticked", tick.time, tick.text, tick.file) for tick in ticks]
    return [*started, *middle, *sorted(events.values(), key=lambda event: event["time"])]


def _deleted(session: Session, root: str | None, since: float) -> Iterator[dict[str, Any]]:
    """Yield an item for each run that someone deleted. Git's doings are no news."""
    store = session.environment.history
    gone = stored_runs.deleted(session, stored_runs.stored_under(session, root))
    for located in gone:
        last = deleted_runs.best_versions(store, located)
        when = max((version.ended or session.environment.clock() for version in last), default=0)
        if when >= since and not _was_taken_by_git(session, located, last[0].file, since):
            yield {
                "id": located.run.short_name,
                "name": located.run.short_name,
                "path": located.path,
                "project": located.workspace.project,
                "worktree": None,
                "title": located.run.title,
                "progress": None,
                "events": [_event("deleted", when)],
            }


def _was_taken_by_git(session: Session, located: Located, file: str, since: float) -> bool:
    """Return whether a checkout took the run away, or it went with a worktree and lost nothing."""
    repository = repositories.repository_of(located.folder)
    with suppress(RunclerkError):
        if repository and reflog.taken_away(repository, [f"{located.folder}/{file}"], since):
            return True
    is_worktree = not located.path.startswith(located.workspace.project)
    has_gone_whole = is_worktree and not os.path.isdir(located.workspace.path)
    return has_gone_whole and not deleted_runs.lost(session.environment.history, [located])

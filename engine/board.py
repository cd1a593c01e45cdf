"""Picks the runs that `status` leads with, from what the workspaces already know."""

import heapq
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple

from runclerk.engine.copies import Place, same_runs
from runclerk.engine.record import Record
from runclerk.engine.workspace import Workspace
from runclerk.model.state import Summary

MOST_ROWS = 30
"""The most runs shown in each section."""
_FINISHED_FOR = 86400
"""For how many seconds a finished run is shown."""
_FAILED_FOR = 3 * 86400
"""For how many seconds a failed run is shown. Friday's failure is still there on Monday."""


class _Entry(NamedTuple):
    workspace: Workspace
    run: Summary
    overwritten: bool


def is_overwritten(record: Record) -> bool:
    return any(finding.code == "overwritten" for finding in record.findings)


def run_facts(workspace: Workspace, run: Summary, now: float) -> dict[str, Any]:
    """Return the fields that `status` and `runs` both show for a run."""
    return {
        "id": run.id,
        "path": workspace.top.path_of(run.relative),
        "title": run.title,
        "status": run.status,
        "activity": run.activity(now),
        "why": run.why or None,
        "progress": run.progress and {"done": run.progress[0], "total": run.progress[1]},
        "last_change": run.last_change,
        "last_write": run.last_write,
        "project": workspace.project,
        "worktree": workspace.origin.worktree,
        "group": run.extra.get("group"),
    }


def _distinct(checkouts: list[Workspace]) -> Iterator[_Entry]:
    """Yield each run once.

    Of equal copies the oldest is taken, because a checkout gives the others its own time.
    """
    maybe_copies: dict[Place, _Entry] = {}
    for workspace in checkouts:
        for relative, record in list(workspace.table.records.items()):
            if record.summary is None:
                continue
            entry = _Entry(
                workspace, record.summary, bool(record.findings) and is_overwritten(record)
            )
            if len(checkouts) == 1 or entry.overwritten:
                yield entry
            else:
                maybe_copies[workspace, relative] = entry
    for copies in same_runs(maybe_copies):
        yield min((maybe_copies[copy] for copy in copies), key=lambda entry: entry.run.last_write)


def _section(entry: _Entry, now: float) -> str:
    run = entry.run
    if entry.overwritten:
        return "needs_you"
    if run.finished:
        age = now - run.last_write
        if age < _FAILED_FOR and run.stage != "finished":
            return "needs_you"
        return "finished" if age < _FINISHED_FOR else "older"
    activity = run.activity(now)
    return activity if activity in ("working", "idle") else "needs_you"


def board(workspaces: Iterable[Workspace], now: float) -> dict[str, Any]:
    """Return the newest runs of each section, and how many runs each section has."""
    by_name: dict[Hashable, list[Workspace]] = {}
    for workspace in workspaces:
        by_name.setdefault(workspace.shared_name, []).append(workspace)
    sections: dict[str, list[_Entry]] = {
        name: [] for name in ("needs_you", "working", "idle", "finished", "older")
    }
    for checkouts in by_name.values():
        for entry in _distinct(checkouts):
            sections[_section(entry, now)].append(entry)
    counts = {name: len(entries) for name, entries in sections.items()}
    # A run that says it is running must not drop out of sight between working and stalling.
    sections["idle"] = [entry for entry in sections["idle"] if entry.run.stalls_at]
    del sections["older"]
    rows = []
    for name, entries in sections.items():
        newest = heapq.nlargest(MOST_ROWS, entries, key=lambda entry: entry.run.last_write)
        for workspace, run, overwritten in newest:
            facts = run_facts(workspace, run, now)
            rows.append({**facts, "overwritten": overwritten, "section": name})
    return {"runs": rows, "run_counts": counts}

"""Picks the runs that `status` leads with, from what the workspaces already know."""

import heapq
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from runclerk.engine.activity import is_dismissed, judge
from runclerk.engine.copies import Place, same_runs
from runclerk.engine.record import Record
from runclerk.engine.run_names import RunNames
from runclerk.engine.workspace import Workspace
from runclerk.git import recency, repositories
from runclerk.model.state import Summary
from runclerk.schemas.errors import Problem

MOST_ROWS = 30
"""The most runs shown in each section."""
_NO_RECORD = Record()
_BEGUN = ("running", "in_progress", "paused")
_SHOWN_FOR = 86400
"""For how many seconds a finished run is shown, or one that was left part-way."""
_FAILED_FOR = 3 * 86400
"""For how many seconds a failed run is shown. Friday's failure is still there on Monday."""


class _Entry(NamedTuple):
    workspace: Workspace
    run: Summary
    overwritten: bool


class RunFacts:
    """Makes the fields that every list of runs has, as of one moment."""

    def __init__(self, names: RunNames, now: float) -> None:
        self._names = names
        self._now = now
        self._branches: dict[Workspace, str | None] = {}

    def of(self, workspace: Workspace, run: Summary) -> dict[str, Any]:
        agent = workspace.agent_of(run.relative)
        verdict = judge(run, agent, self._now)
        record = workspace.table.records.get(run.relative, _NO_RECORD)
        return {
            "id": run.id,
            "name": self._names.of(workspace, run.relative),
            "path": workspace.top.path_of(run.relative),
            "title": run.title,
            "status": run.status,
            "activity": verdict.activity,
            "why": verdict.why or record.overwrite or None,
            "agent": agent and agent.facts(),
            "dismissed": is_dismissed(run, agent, verdict),
            "progress": run.progress and {"done": run.progress[0], "total": run.progress[1]},
            "last_change": run.last_change,
            "last_write": run.last_write,
            "project": workspace.project,
            "worktree": workspace.origin.worktree,
            "branch": self._branch(workspace),
            "group": run.extra.get("group"),
        }

    def _branch(self, workspace: Workspace) -> str | None:
        if workspace not in self._branches:
            repository = repositories.repository_of(workspace.link or workspace.path)
            self._branches[workspace] = None
            with suppress(Problem):
                self._branches[workspace] = repository and recency.branch_of(repository)
        return self._branches[workspace]


def _distinct(checkouts: list[Workspace]) -> Iterator[_Entry]:
    """Yield each run once, and only one of its equal copies."""
    maybe_copies: dict[Place, _Entry] = {}
    for workspace in checkouts:
        for relative, record in list(workspace.table.records.items()):
            if record.summary is None:
                continue
            entry = _Entry(workspace, record.summary, bool(record.findings and record.overwrite))
            if len(checkouts) == 1 or entry.overwritten or workspace.agent_of(relative):
                yield entry
            else:
                maybe_copies[workspace, relative] = entry
    for copies in same_runs(maybe_copies):
        yield min((maybe_copies[copy] for copy in copies), key=_seniority)


def _seniority(entry: _Entry) -> tuple[int, str]:
    """Return a key that sorts the oldest copy first, then the main checkout's."""
    return int(entry.run.last_write), entry.workspace.origin.worktree or ""


def _section(entry: _Entry, now: float) -> str:
    workspace, run, overwritten = entry
    age = now - run.last_write
    if overwritten:
        return "needs_you"
    if run.finished and age >= _FAILED_FOR:
        return "older"
    agent = workspace.agent_of(run.relative)
    verdict = judge(run, agent, now)
    if verdict.activity in ("blocked", "stalled", "failed"):
        is_only_a_copy = workspace.origin.worktree and run.is_from_git and not agent
        return "older" if is_only_a_copy or is_dismissed(run, agent, verdict) else "needs_you"
    if run.finished:
        return "finished" if age < _SHOWN_FOR else "older"
    return "working" if verdict.activity == "working" else "idle"


def _is_part_way(entry: _Entry, now: float) -> bool:
    """Return whether an idle run has a row: it may yet stall, or was left half done lately."""
    workspace, run, _ = entry
    agent = workspace.agent_of(run.relative)
    if is_dismissed(run, agent, judge(run, agent, now)):
        return False
    has_begun = bool(agent or (run.progress and run.progress[0])) or run.status.lower() in _BEGUN
    last_work = max(run.last_write, agent.since if agent else 0)
    return bool(run.stalls_at) or (has_begun and now - last_work < _SHOWN_FOR)


def board(workspaces: Iterable[Workspace], names: RunNames, now: float) -> dict[str, Any]:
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
    sections["idle"] = [entry for entry in sections["idle"] if _is_part_way(entry, now)]
    del sections["older"]
    facts = RunFacts(names, now)
    rows = []
    for name, entries in sections.items():
        newest = heapq.nlargest(MOST_ROWS, entries, key=lambda entry: entry.run.last_write)
        for workspace, run, overwritten in newest:
            rows.append({**facts.of(workspace, run), "overwritten": overwritten, "section": name})
    return {"runs": rows, "run_counts": counts}

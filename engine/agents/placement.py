"""Finds each session's run, which is the one that it last wrote in."""

import marshal
import os
from collections.abc import Iterator, Sequence
from functools import lru_cache

from runclerk.agents.protocol import Session
from runclerk.agents.roster import LABELS
from runclerk.engine.known_agents import Agent, AgentState, RunKey
from runclerk.engine.record import Record
from runclerk.engine.workspace import Workspace
from runclerk.model.state import words
from runclerk.storage.state.cache import Cache
from runclerk.storage.system.spelling import real_path

_MOST_RUNS = 20
_CACHE_KEY = "", "runs of agents", ""
_STATES: dict[str, tuple[AgentState, str]] = {
    "working": ("working", "is in the middle of a turn"),
    "question": ("asking", "is waiting for an answer"),
    "permission": ("asking", "is waiting for permission"),
    "ended": ("idle", "has ended its turn"),
}


class Placement:
    """Turns sessions into agents with runs. It remembers a run whose path a session has dropped."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._saved: dict[str, str] = cache.get(*_CACHE_KEY) or {}
        self._searched: dict[str, tuple[object, list[str]]] = {}
        """By session: what was searched, and a path in each of its runs, the newest first."""

    def save(self) -> None:
        """Store the paths that gave the runs, since the end of a long transcript may lack them."""
        paths = {id: paths[0] for id, (_, paths) in self._searched.items() if paths}
        if paths != self._saved:
            self._saved = paths
            self._cache.put(*_CACHE_KEY, marshal.dumps(paths))

    def agents(
        self, sessions: Sequence[Session], workspaces: Sequence[Workspace], now: float
    ) -> list[Agent]:
        """Return the agents. Of those with one run, the one that decides its activity is last."""
        by_folder: dict[str, list[Workspace]] = {}
        for workspace in workspaces:
            if workspace.settings.agents:
                by_folder.setdefault(workspace.top.path, []).append(workspace)
        listings = [workspace.containers for workspace in workspaces]
        searched = self._searched
        self._searched = {}
        runs: dict[str, RunKey | None] = {}
        written: dict[str, frozenset[RunKey]] = {}
        for session in sessions:
            saved = [self._saved[session.id]] if session.id in self._saved else []
            inputs, paths = searched.get(session.id, (None, saved))
            if inputs != (session.paths, listings):
                paths = _one_in_each_run(session.paths, by_folder) or paths
            self._searched[session.id] = (session.paths, listings), paths
            places = [_run_of(path, by_folder) for path in paths[: None if session.is_alive else 1]]
            runs[session.id] = places[0] if places else None
            written[session.id] = frozenset(filter(None, places))
        _hand_on_runs(sessions, runs)
        agents = _agents(sessions, runs, now)
        return [agent._replace(written=written[agent.session]) for agent in agents]

    def with_run_paths(self, session: Session) -> Session:
        """Return a session with only the paths that another process needs to find its runs."""
        paths = self._searched.get(session.id, (None, []))[1]
        return session._replace(paths=tuple(paths)) if paths else session

    def paths_of(self, sessions: Sequence[Session]) -> set[str]:
        """Return every path that may give one of these sessions its run."""
        return {*self._saved.values(), *(path for session in sessions for path in session.paths)}


def folders_above(path: str) -> list[str]:
    """Return the real folders that a file lies in, the nearest first."""
    return _upwards(path.rpartition("/")[0])


@lru_cache(maxsize=1024)
def _upwards(folder: str) -> list[str]:
    folder = real_path(folder or "/")
    return [folder.rsplit("/", up)[0] for up in range(folder.count("/"))]


def _one_in_each_run(paths: Sequence[str], by_folder: dict[str, list[Workspace]]) -> list[str]:
    """Return the first path in each of the first few runs that these paths lie in."""
    found: dict[tuple[Workspace, str], str] = {}
    for path in paths:
        place = next(_runs_at(path, by_folder), None)
        if place and len(found) < _MOST_RUNS:
            found.setdefault(place, path)
    return list(found.values())


def _run_of(path: str, by_folder: dict[str, list[Workspace]]) -> RunKey | None:
    return next(filter(None, (_place_now(*place) for place in _runs_at(path, by_folder))), None)


def _runs_at(path: str, by_folder: dict[str, list[Workspace]]) -> Iterator[tuple[Workspace, str]]:
    """Yield the runs that a file belongs to by its path, whether or not they are still there."""
    folders = folders_above(path)
    for top in filter(by_folder.__contains__, folders):
        inside = f"{folders[0]}/{os.path.basename(path)}"[len(top) + 1 :]
        for workspace in by_folder[top]:
            relative = _run_holding(workspace, inside)
            if relative:
                yield workspace, relative


def _run_holding(workspace: Workspace, path: str) -> str | None:
    if workspace.run_file(path):
        return path
    folder = os.path.dirname(path)
    while folder:
        container, name = os.path.split(folder)
        container = container or "."
        if container in workspace.containers and workspace.layout.is_run_name(container, name):
            return folder
        folder = os.path.dirname(folder)
    only = [name.lower() for name in workspace.ignore.only]
    return "." if workspace.layout.is_single_run and (not only or path.lower() in only) else None


def _place_now(workspace: Workspace, relative: str) -> RunKey | None:
    """Return where a run is, which may have been moved. A late write at its old place is no run."""
    table = workspace.table
    places = [each for each in (relative, *table.namesakes(relative)) if each in table.runs]
    read = [each for each in places if table.records.get(each, Record()).summary]
    return (workspace.address, (read or places)[0]) if places else None


def _hand_on_runs(sessions: Sequence[Session], runs: dict[str, RunKey | None]) -> None:
    """Give a working session with no run the run of one that ended in its folder as it began."""
    last_ended: dict[str, Session] = {}
    for session in sorted(sessions, key=lambda session: session.began):
        before = last_ended.get(session.folder)
        has_worked = session.turn != "ended" or session.works_until
        if before and has_worked and before.last_sign - 5 <= session.began <= before.works_until:
            runs[session.id] = runs[session.id] or runs[before.id]
        if runs[session.id] and not session.is_alive:
            last_ended[session.folder] = session


def _agents(sessions: Sequence[Session], runs: dict[str, RunKey | None], now: float) -> list[Agent]:
    agents: list[Agent] = []
    for session in sorted(sessions, key=lambda session: _weight(session, now)):
        run = runs[session.id]
        if run:  # A later session has taken over.
            agents = [each for each in agents if each.run != run or each.state != "gone"]
        is_dead_in_turn = not session.is_alive and session.turn != "ended"
        if session.is_alive or (run and (is_dead_in_turn or now < session.works_until)):
            agents.append(_agent(session, run, now))
    return agents


def _weight(session: Session, now: float) -> tuple[int, float]:
    """Return how much a session says about its run: asking, then working, then the latest."""
    if session.is_alive and session.turn != "ended":
        return (2 if session.turn == "working" else 3), session.since
    when = session.since if session.turn == "ended" else session.last_sign
    return now < session.works_until, when


def _agent(session: Session, run: RunKey | None, now: float) -> Agent:
    state, doing = _STATES[session.turn]
    since = session.since
    if not session.is_alive:
        doing = doing if state == "idle" else "died in the middle of a turn"
        state = "gone"
        since = session.last_sign
    return Agent(
        client=session.client,
        session=session.id,
        pid=session.pid,
        state=state,
        since=since,
        title=words(session.title),
        folder=next(iter(_upwards(session.folder)), "/"),
        run=run,
        keeps_run_working=state == "working" or (state != "asking" and now < session.works_until),
        why=f"{LABELS[session.client]} {doing}",
    )

"""The thread that follows the agents, and has a run looked at when its agent changes."""

import logging
import threading
from typing import Any

from runclerk.agents.protocol import Session
from runclerk.agents.roster import Roster
from runclerk.daemon.tasks import DaemonServices
from runclerk.daemon.workspace_set import WorkspaceSet
from runclerk.engine.agents.placement import Placement
from runclerk.engine.agents.rows import agent_rows, are_wanted
from runclerk.engine.hooks.calls import Change
from runclerk.engine.known_agents import Agent
from runclerk.schemas.transition import Transition, TransitionKind

log = logging.getLogger("runclerk")
_PAUSE = 2.0


class AgentWatch:
    """Reads the clients' files every two seconds. They lie outside every watched folder."""

    def __init__(self, services: DaemonServices, workspaces: WorkspaceSet) -> None:
        self._environment = services.environment
        self._workspaces = workspaces
        self._roster = Roster()
        self._placement = Placement(self._environment.cache)
        self._sessions: list[Session] = []
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._is_started = False
        self._started_at = self._environment.clock()
        self._reported: dict[tuple[str, float], dict[str, Any]] = {}
        """The prompts of agents without a run, for which the hooks have been called."""

    def start(self) -> None:
        """Begin to follow the agents, once some client has been installed."""
        if not self._is_started and self._roster.has_clients:
            self._is_started = True
            self._read()
            threading.Thread(target=self._follow, name="agents", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def sessions(self) -> list[Session]:
        """Return the sessions for a command, which would see less by a single look."""
        with self._lock:
            return [*map(self._placement.with_run_paths, self._sessions)]

    def rows(self, agents: list[Agent]) -> list[dict[str, Any]]:
        workspaces = [live.workspace for live in self._workspaces.live.values()]
        roots = [followed.root for followed in self._workspaces.roots]
        return list(agent_rows(agents, workspaces, roots))

    def place(self) -> None:
        """Find each agent's run, and queue the runs whose agent has changed."""
        known = self._environment.agents
        live = self._workspaces.live
        with self._lock:
            workspaces = [each.workspace for each in live.values()] if self._sessions else []
            agents = self._placement.agents(self._sessions, workspaces, self._environment.clock())
            changed = known.replace(agents)
            self._placement.save()
        for address, relative in changed:
            if address in live:
                live[address].on_agent_change(relative)

    def _follow(self) -> None:
        while not self._closed.wait(_PAUSE):
            self._read()

    def _read(self) -> None:
        try:
            before = self._sessions
            is_wanted = are_wanted([followed.root for followed in self._workspaces.roots])
            self._sessions = self._roster.read(self._environment.clock()) if is_wanted else []
            if before or self._sessions:
                self.place()
                self._report_prompts()
        except Exception:
            log.exception("fault in reading the agents' files")
            self._closed.wait(60)

    def _report_prompts(self) -> None:
        """Call the hooks for each new prompt of an agent that has no open run to do so."""
        if not self._environment.config.hooks:
            return
        prompts = {
            (agent.session, agent.since): row
            for agent in self._environment.agents.alive()
            if agent.state == "asking" and agent.since > self._started_at
            for row in self.rows([agent])
            if row["needs_you"]
        }
        answered = self._reported.keys() - prompts.keys()
        new = prompts.keys() - self._reported.keys()
        changes = [self._change("active", key[0], self._reported[key]) for key in answered]
        changes += [self._change("blocked", key[0], prompts[key]) for key in new]
        self._reported = prompts
        if changes:
            self._environment.hooks.fire(changes)

    def _change(self, kind: TransitionKind, session: str, row: dict[str, Any]) -> Change:
        project = row["project"]
        now = self._environment.clock()
        transition = Transition(now, kind, project, session, project, "asking", row["title"])
        event = "blocked" if kind == "blocked" else None
        return Change(transition, event, row["client"], row["why"], project, (project, session))

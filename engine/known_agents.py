"""The agents as last seen, for the passes and queries of one process."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

AgentState = Literal["working", "asking", "idle", "gone"]
RunKey = tuple[str, str]
"""A run's workspace address, and its path there."""


class Agent(NamedTuple):
    """An agent that is alive, or that has only just ended, or died in the middle of a turn."""

    client: str
    session: str
    pid: int | None
    state: AgentState
    since: float
    title: str
    folder: str
    run: RunKey | None
    keeps_run_working: bool
    """Whether it is in a turn, or the next client of a loop may be about to start."""
    why: str
    """One sentence on what it is doing."""

    def facts(self) -> dict[str, Any]:
        return {"client": self.client, "pid": self.pid, "state": self.state, "since": self.since}

    @property
    def is_in_turn(self) -> bool:
        return self.state in ("working", "asking")

    @property
    def bearing(self) -> str:
        """Return a value that changes whenever this agent's run needs another pass."""
        since = self.since if self.state in ("asking", "gone") else 0
        return f"{self.state} {self.keeps_run_working} {since}"


class KnownAgents:
    """The daemon keeps this up to date. A command sets `look`, which is called when needed."""

    def __init__(self) -> None:
        self.look: Callable[[], None] = lambda: None
        self._every: list[Agent] = []
        self._by_run: dict[RunKey, Agent] = {}

    def of_run(self, address: str, relative: str) -> Agent | None:
        self.look()
        return self._by_run.get((address, relative))

    def alive(self) -> list[Agent]:
        self.look()
        return [agent for agent in self._every if agent.state != "gone"]

    def replace(self, agents: list[Agent]) -> set[RunKey]:
        """Store the agents, of which the last for each run counts. Return the runs that changed."""
        before = {(run, agent.bearing) for run, agent in self._by_run.items()}
        self._every = agents
        self._by_run = {agent.run: agent for agent in agents if agent.run}
        after = {(run, agent.bearing) for run, agent in self._by_run.items()}
        return {run for run, _ in before ^ after}

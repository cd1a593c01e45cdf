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
    written: frozenset[RunKey] = frozenset()
    """Every run that it has written in lately."""

    def facts(self) -> dict[str, Any]:
        return {"client": self.client, "pid": self.pid, "state": self.state, "since": self.since}

    @property
    def is_in_turn(self) -> bool:
        return self.state in ("working", "asking")


class KnownAgents:
    """The daemon keeps this up to date. A command sets `look`, which is called when needed."""

    def __init__(self) -> None:
        self.look: Callable[[], None] = lambda: None
        self._every: list[Agent] = []
        self._by_run: dict[RunKey, Agent] = {}
        self._in_use: set[RunKey] = set()
        self._bearings: dict[RunKey, str] = {}

    def of_run(self, address: str, relative: str) -> Agent | None:
        self.look()
        return self._by_run.get((address, relative))

    def is_in_use(self, address: str, relative: str) -> bool:
        """Return whether an agent that is in a turn has written in a run, even if not last."""
        self.look()
        return (address, relative) in self._in_use

    def bearing(self, address: str, relative: str) -> str:
        """Return a value that changes whenever an agent gives a run cause for another pass."""
        self.look()
        return self._bearings.get((address, relative), "")

    def alive(self) -> list[Agent]:
        self.look()
        return [agent for agent in self._every if agent.state != "gone"]

    def replace(self, agents: list[Agent]) -> set[RunKey]:
        """Store the agents, of which the last for each run counts. Return the runs that changed."""
        self._every = agents
        self._by_run = {agent.run: agent for agent in agents if agent.run}
        self._in_use = {run for agent in agents if agent.is_in_turn for run in agent.written}
        bearings = dict.fromkeys(self._in_use, "in use")
        for run, agent in self._by_run.items():
            since = agent.since if agent.state in ("asking", "gone") else 0
            bearings[run] = f"{agent.state} {agent.keeps_run_working} {since} {run in bearings}"
        changed = {run for run, _ in bearings.items() ^ self._bearings.items()}
        self._bearings = bearings
        return changed

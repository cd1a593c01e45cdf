"""How a command learns of the agents: from the daemon, or else by one look at their files."""

import os
import time
from collections.abc import Collection, Sequence
from contextlib import ExitStack, closing, suppress
from functools import cached_property

from runclerk.agents.protocol import Session
from runclerk.agents.roster import Roster
from runclerk.daemon.control import client
from runclerk.engine.agents.placement import Placement, folders_above
from runclerk.engine.agents.rows import are_wanted
from runclerk.engine.environment import Environment
from runclerk.engine.outcomes import load_records
from runclerk.engine.run_listing import list_runs
from runclerk.engine.workspace import Workspace
from runclerk.model.mode import QUICK_LOOK
from runclerk.schemas.errors import RunclerkError

_LASTS = 2.0


class AgentLook:
    """Brings the environment's agents up to date when called, unless it has just done so."""

    def __init__(self, environment: Environment, workspaces: Collection[Workspace]) -> None:
        """`workspaces` is a view of those that the command has open."""
        self._environment = environment
        self._workspaces = workspaces
        self._pid = os.getpid()
        self._expires = 0.0
        self._count = -1
        self._roster = Roster()

    @cached_property
    def _placement(self) -> Placement:
        return Placement(self._environment.cache)

    def __call__(self) -> None:
        is_fresh = time.monotonic() < self._expires and len(self._workspaces) == self._count
        if is_fresh or os.getpid() != self._pid:  # A forked worker goes by its parent's look.
            return
        self._count = len(self._workspaces)
        is_wanted = are_wanted(self._environment.config.roots) or any(
            workspace.settings.agents for workspace in self._workspaces
        )
        now = self._environment.clock()
        sessions = self._sessions(now) if is_wanted else []
        agents = []
        if sessions:
            with ExitStack() as stack:
                agents = self._placement.agents(sessions, self._listed(stack, sessions), now)
        self._environment.agents.replace(agents)
        self._expires = time.monotonic() + _LASTS

    def _sessions(self, now: float) -> list[Session]:
        with suppress(RunclerkError):
            rows = client.ask(self._environment.places, "sessions", timeout=2)["sessions"]
            return [*map(Session._make, rows)]
        return self._roster.read(now)

    def _listed(self, stack: ExitStack, sessions: Sequence[Session]) -> list[Workspace]:
        """Return the workspaces that agents have written in, with their runs listed.

        Each is opened anew, since the command may be in the middle of a pass over its own.
        """
        paths = self._placement.paths_of(sessions)
        folders = {folder for path in paths for folder in folders_above(path)}
        listed = []
        for workspace in self._workspaces:
            if workspace.top.path in folders:
                with suppress(OSError):
                    listed.append(stack.enter_context(closing(workspace.reopened())))
                    load_records(listed[-1])
                    list_runs(listed[-1], QUICK_LOOK)
        return listed

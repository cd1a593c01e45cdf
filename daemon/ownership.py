"""Decides whether the daemon may work in a workspace."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from runclerk.daemon.arrivals import Arrival
from runclerk.daemon.queue import Lane
from runclerk.daemon.tasks import RESCAN, Tasks
from runclerk.engine.outcomes import load_records
from runclerk.engine.workspace import Workspace
from runclerk.schemas.errors import Finding, Problem, finding_for
from runclerk.storage.listing import SIDECAR
from runclerk.storage.system.churn import DeletionProbe

_RETRY = 3.0


class Ownership:
    """Lets tasks run only while the workspace is locked, and is neither paused nor lent."""

    def __init__(
        self, workspace: Workspace, tasks: Tasks, ask_for_tick: Callable[[float], None]
    ) -> None:
        self._workspace = workspace
        self._tasks = tasks
        self._ask_for_tick = ask_for_tick
        self.paused = False
        self.finding: Finding | None = None
        self._lock = threading.RLock()
        """Held while the workspace is being lent, locked or paused."""
        self._deletion = DeletionProbe()
        self.arrival: Arrival | None = None
        """Asked once more just before the first lock, which creates `.runclerk/`."""

    def claim(self, timeout: float = 0) -> None:
        """Lock the workspace and start work, unless it is paused or lent.

        This also makes `.runclerk/` again if it was deleted.
        """
        if not self._lock.acquire(blocking=False):
            return
        workspace = self._workspace
        tasks = self._tasks
        try:
            if tasks.closed or self.paused or (not tasks.held and workspace.sidecar.intact()):
                return
            tasks.hold()
            if not workspace.sidecar.intact():
                # If it went in an `rm -r` of the whole workspace, a new one would make that fail.
                left = self._deletion.wait_left(workspace.top) if workspace.sidecar.owned else 0
                left = left or (self.arrival.wait_left() if self.arrival else 0)
                if left:
                    self._ask_for_tick(left)
                    return
                workspace.acquire(timeout=timeout, sign=True)
                self.arrival = None
            self.finding = None
            tasks.put(RESCAN, Lane.SCAN)
            tasks.release()
        except Problem as problem:
            self.finding = problem.finding
            if timeout:
                raise
        except OSError as error:
            self.finding = finding_for(error, f"{workspace.path}/{SIDECAR}", "set it up")
        finally:
            self._lock.release()
            if self.finding and not self.paused:
                self._ask_for_tick(_RETRY)

    def set_paused(self, paused: bool) -> None:
        """Record whether the workspace is paused. Pausing returns once writing has stopped."""
        if paused != self.paused:
            with self._lock:
                self.paused = paused
                if paused:
                    self._tasks.hold()

    @contextmanager
    def lent(self) -> Iterator[None]:
        """Let a command own the workspace for a while. Events are still collected."""
        try:
            with self._lock:
                self._tasks.hold()
                self._workspace.release()
                self._workspace.environment.cache.flush()
                try:
                    yield
                finally:
                    load_records(self._workspace)
        finally:
            self.claim()

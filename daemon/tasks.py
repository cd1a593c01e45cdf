"""One workspace's share of the work queue, and what the daemon lends to each workspace."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Protocol

from runclerk.daemon.hash_pool import HashPool
from runclerk.daemon.queue import Lane, Task, WorkQueue
from runclerk.daemon.watch.protocol import Watcher
from runclerk.engine.environment import Environment
from runclerk.schemas.errors import Cancelled
from runclerk.storage.digests import Checkpoint
from runclerk.storage.state.activity import Action

_NEAR = 10.0
# A task's name is a run's relative path, or one of these, which no run has.
LIST_RUNS = "/list runs"
"""List the runs, and pass over those that came or went."""
RESCAN = "/rescan"
"""List the runs, and pass over all of them."""
WORKSPACE_PASS = "/workspace pass"
OWN_FILES = "/own files"
"""Store versions of the workspace's own Markdown."""
CHECK_OVERVIEW = "/check-overview"
"""See whether a change to the overview was someone else's."""


class TaskRunner(Hashable, Protocol):
    """Carries out the tasks of one workspace."""

    path: str

    def work(self, name: str, lane: Lane, heartbeat: Checkpoint) -> None: ...


@dataclass
class DaemonServices:
    """The parts of the daemon that its workspaces and roots share."""

    environment: Environment
    queue: WorkQueue[TaskRunner]
    pool: HashPool
    watcher: Watcher | None
    on_actions: Callable[[tuple[Action, ...]], None]
    ask_for_tick: Callable[[float], None]
    awake: set[TaskRunner] = field(default_factory=set)
    """The workspaces that the next tick has to attend to. Any thread may add one."""
    on_watch_limit: Callable[[], None] = lambda: None
    place_agents: Callable[[], None] = lambda: None


class Tasks:
    """A workspace's tasks in the shared queue.

    None runs while they are held, and they are held until the workspace is locked.
    """

    def __init__(
        self, queue: WorkQueue[TaskRunner], runner: TaskRunner, key_of: Callable[[str], str]
    ) -> None:
        self._queue = queue
        self._runner = runner
        self._key_of = key_of
        self.held = True
        self.closed = False
        queue.hold(runner)

    def put(self, name: str, lane: Lane, delay: float = 0) -> None:
        """Queue a task, unless the workspace is closed.

        Tasks on folders with one id never run together, and neither do those on the workspace
        itself.
        """
        if not self.closed:
            group = "/" if name.startswith("/") else self._key_of(name)
            self._queue.put(Task(self._runner, group, name), lane, delay)

    def cancel_timer(self, run: str) -> None:
        """Forget the distant timer of a run that has gone. A near one may be a new run's."""
        self._queue.cancel(Task(self._runner, self._key_of(run), run), Lane.TIMER, _NEAR)

    def hold(self) -> None:
        """Start no more tasks, and wait until the running ones have stopped."""
        self.held = True
        self._queue.hold(self._runner)

    def release(self) -> None:
        self.held = False
        self._queue.release(self._runner)

    def stop_if_held(self) -> None:
        if self.held:
            raise Cancelled

    def close(self) -> None:
        self.closed = True
        self.hold()
        self._queue.drop(self._runner)

"""The work queue."""

import heapq
import itertools
import threading
import time
from collections.abc import Hashable
from enum import Enum
from typing import Generic, NamedTuple, TypeVar

Scope = TypeVar("Scope", bound=Hashable)


class Lane(Enum):
    """A kind of work. Each lane has its own threads, so slow work never delays an event."""

    EVENT = "event"
    TIMER = "timer"
    SCAN = "scan"
    HEAVY = "heavy"


class Task(NamedTuple, Generic[Scope]):
    """One piece of work. Its scope is the workspace that it belongs to."""

    scope: Scope
    group: str
    name: str


class WorkQueue(Generic[Scope]):
    """Holds tasks until they are due.

    A task that is queued twice runs once, and tasks of one group never run together.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._ready = {lane: threading.Condition(self._lock) for lane in Lane}
        self._idle = threading.Condition(self._lock)
        self._heaps: dict[Lane, list[tuple[float, int, Task[Scope]]]] = {lane: [] for lane in Lane}
        self._due: dict[Lane, dict[Task[Scope], float]] = {lane: {} for lane in Lane}
        self._running: dict[tuple[Scope, str], set[tuple[Lane, Task[Scope]]]] = {}
        """The groups that have a running task, each with the tasks that wait for it."""
        self._held: dict[Scope, set[tuple[Lane, Task[Scope]]]] = {}
        self._order = itertools.count()
        self._closed = False

    def put(self, task: Task[Scope], lane: Lane, delay: float = 0) -> None:
        """Queue a task. If it is queued already, the earlier time holds."""
        with self._lock:
            self._put(task, lane, time.monotonic() + delay)

    def _put(self, task: Task[Scope], lane: Lane, when: float) -> None:
        due = self._due[lane]
        heap = self._heaps[lane]
        if due.get(task, when + 1) <= when:
            return
        due[task] = when
        heapq.heappush(heap, (when, next(self._order), task))
        if len(heap) > 2 * len(due) + 64:
            heap[:] = sorted(entry for entry in heap if due.get(entry[2]) == entry[0])
        if heap[0][2] == task or when <= time.monotonic():
            self._ready[lane].notify()

    def cancel(self, task: Task[Scope], lane: Lane, beyond: float) -> None:
        """Forget a task if it is due in more than `beyond` seconds."""
        with self._lock:
            if self._due[lane].get(task, 0) > time.monotonic() + beyond:
                del self._due[lane][task]

    def take(self, lane: Lane) -> Task[Scope] | None:
        """Wait for a task and return it; None once the queue is closed. Call `done` after it."""
        due = self._due[lane]
        heap = self._heaps[lane]
        with self._lock:
            while not self._closed:
                wait = heap[0][0] - time.monotonic() if heap else None
                if wait is None or wait > 0:
                    self._ready[lane].wait(wait and min(wait, 86400))
                    continue
                when, _, task = heapq.heappop(heap)
                if due.get(task) != when:
                    continue
                del due[task]
                if task.scope in self._held:
                    self._held[task.scope].add((lane, task))
                elif (task.scope, task.group) in self._running:
                    self._running[task.scope, task.group].add((lane, task))
                else:
                    self._running[task.scope, task.group] = set()
                    if due:
                        # Another thread takes over the wait for the next one.
                        self._ready[lane].notify()
                    return task
        return None

    def done(self, task: Task[Scope]) -> None:
        """Mark a task as finished, and queue those that waited for its group."""
        with self._lock:
            for lane, waiting in self._running.pop((task.scope, task.group)):
                self._put(waiting, lane, time.monotonic())
            self._idle.notify_all()

    def hold(self, scope: Scope) -> None:
        """Start no more of this scope's tasks, and wait for those that are running."""
        with self._lock:
            self._held.setdefault(scope, set())
            self._idle.wait_for(lambda: all(group[0] is not scope for group in self._running))

    def release(self, scope: Scope) -> None:
        """Let a held scope's tasks run again."""
        with self._lock:
            for lane, task in self._held.pop(scope, ()):
                self._put(task, lane, time.monotonic())

    def drop(self, scope: Scope) -> None:
        """Forget a held scope and its tasks."""
        with self._lock:
            self._held.pop(scope, None)
            for lane, due in self._due.items():
                for task in [task for task in due if task.scope is scope]:
                    del due[task]
                self._heaps[lane][:] = sorted(
                    entry for entry in self._heaps[lane] if entry[2].scope is not scope
                )

    def backlog(self, horizon: float) -> dict[Scope, int]:
        """Count each scope's groups that are running, held, or due within `horizon` seconds."""
        with self._lock:
            limit = time.monotonic() + horizon
            groups = {
                (task.scope, task.group)
                for due in self._due.values()
                for task, when in due.items()
                if when <= limit
            }
            groups.update(
                self._running,
                ((task.scope, task.group) for held in self._held.values() for _, task in held),
            )
        counts: dict[Scope, int] = {}
        for scope, _ in groups:
            counts[scope] = counts.get(scope, 0) + 1
        return counts

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for condition in self._ready.values():
                condition.notify_all()

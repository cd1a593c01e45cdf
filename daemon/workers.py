"""The threads that take tasks from the queue."""

import logging
import threading
import time
from functools import partial
from typing import NamedTuple

from runclerk.daemon.queue import Lane, WorkQueue
from runclerk.daemon.tasks import TaskRunner
from runclerk.schemas.errors import Finding, fault_finding
from runclerk.schemas.text import duration, printable

log = logging.getLogger("runclerk")
_THREADS = {Lane.EVENT: 2, Lane.TIMER: 2, Lane.SCAN: 1, Lane.HEAVY: 1}
_MOST = 32
"""The most threads of a lane, with those that relieve the others."""
RELIEVED_AFTER = 0.5
_STUCK_AFTER = 60


class _Heartbeat(NamedTuple):
    when: float
    path: str
    lane: Lane


class Workers:
    def __init__(self, queue: WorkQueue[TaskRunner]) -> None:
        self._queue = queue
        self._heartbeats: dict[int, _Heartbeat] = {}
        """The last sign of life of each busy worker."""
        self._threads = dict.fromkeys(_THREADS, 0)
        self._lock = threading.Lock()
        self._faults: dict[tuple[str, str], Finding] = {}
        """The tasks that raised an error the last time that they ran."""
        self.tasks_done = 0

    def start(self) -> None:
        for lane, count in _THREADS.items():
            for _ in range(count):
                self._add_thread(lane)

    def _add_thread(self, lane: Lane) -> None:
        with self._lock:
            self._threads[lane] += 1
        threading.Thread(target=self._work, args=(lane,), name=lane.value, daemon=True).start()

    def relieve(self) -> bool:
        """Add a thread to each lane whose threads all stand still. Return whether any was added.

        A git or a mount that does not answer then holds up only its own workspace.
        """
        since = time.monotonic() - RELIEVED_AFTER
        still = [each.lane for each in list(self._heartbeats.values()) if each.when < since]
        lanes = [lane for lane in set(still) if self._threads[lane] <= still.count(lane) < _MOST]
        for lane in lanes:
            self._add_thread(lane)
        return bool(lanes)

    def _leaves(self, lane: Lane) -> bool:
        """Return whether the calling thread is to end, because its lane has more than it needs."""
        with self._lock:
            busy = sum(each.lane is lane for each in list(self._heartbeats.values()))
            is_spare = self._threads[lane] - busy > _THREADS[lane]
            self._threads[lane] -= is_spare
            return is_spare

    def _work(self, lane: Lane) -> None:
        worker = threading.get_ident()

        def heartbeat(path: str) -> None:
            self._heartbeats[worker] = _Heartbeat(time.monotonic(), path, lane)

        while task := self._queue.take(lane):
            path = task.scope.path
            heartbeat(path)
            try:
                task.scope.work(task.name, lane, partial(heartbeat, path))
                self._faults.pop((path, task.name), None)
            except Exception as error:
                log.exception("fault in %s", printable(f"{path}: {task.name}"))
                self._faults[path, task.name] = fault_finding(error, path)
            finally:
                del self._heartbeats[worker]
                self.tasks_done += 1
                self._queue.done(task)
            if self._leaves(lane):
                return

    def longest_silence(self) -> float:
        """Return the most seconds for which any busy worker has shown no sign of life."""
        now = time.monotonic()
        return now - min((each.when for each in list(self._heartbeats.values())), default=now)

    def findings(self) -> list[Finding]:
        """Return a finding for each task that failed, or has long shown no sign of life."""
        found = list(self._faults.values())
        for when, path, _ in list(self._heartbeats.values()):
            silence = time.monotonic() - when
            if silence > _STUCK_AFTER:
                message = f"work here has stood still for {duration(silence)}, and may hold up more"
                fix = "Check that its disk or mount answers."
                found.append(Finding("stuck", path, message, fix))
        return found

"""The threads that take tasks from the queue."""

import logging
import threading
import time
from functools import partial

from runclerk.daemon.queue import Lane, WorkQueue
from runclerk.daemon.tasks import TaskRunner
from runclerk.schemas.errors import Finding, fault_finding
from runclerk.schemas.text import duration, printable

log = logging.getLogger("runclerk")
_THREADS = {Lane.EVENT: 2, Lane.TIMER: 2, Lane.SCAN: 1, Lane.HEAVY: 1}
_STUCK_AFTER = 60


class Workers:
    def __init__(self, queue: WorkQueue[TaskRunner]) -> None:
        self._queue = queue
        self._heartbeats: dict[int, tuple[float, str]] = {}
        """For each busy worker: its last sign of life, and the workspace that it is in."""
        self._faults: dict[tuple[str, str], Finding] = {}
        """The tasks that raised an error the last time that they ran."""
        self.tasks_done = 0

    def start(self) -> None:
        for lane, count in _THREADS.items():
            for _ in range(count):
                threading.Thread(
                    target=self._work, args=(lane,), name=lane.value, daemon=True
                ).start()

    def _work(self, lane: Lane) -> None:
        worker = threading.get_ident()

        def heartbeat(path: str) -> None:
            self._heartbeats[worker] = time.monotonic(), path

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

    def longest_silence(self) -> float:
        """Return the most seconds for which any busy worker has shown no sign of life."""
        now = time.monotonic()
        return now - min((when for when, _ in list(self._heartbeats.values())), default=now)

    def findings(self) -> list[Finding]:
        """Return a finding for each task that failed, or has long shown no sign of life."""
        found = list(self._faults.values())
        for when, path in list(self._heartbeats.values()):
            silence = time.monotonic() - when
            if silence > _STUCK_AFTER:
                message = f"work here has stood still for {duration(silence)}, and may hold up more"
                fix = "Check that its disk or mount answers."
                found.append(Finding("stuck", path, message, fix))
        return found

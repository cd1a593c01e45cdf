"""The threads that take tasks from the queue."""

import logging
import threading
import time

from runclerk.daemon.queue import Lane, WorkQueue
from runclerk.daemon.tasks import TaskRunner
from runclerk.schemas.text import printable

log = logging.getLogger("runclerk")
_THREADS = {Lane.EVENT: 2, Lane.TIMER: 2, Lane.SCAN: 1, Lane.HEAVY: 1}


class Workers:
    def __init__(self, queue: WorkQueue[TaskRunner]) -> None:
        self._queue = queue
        self._heartbeats: dict[int, float] = {}
        self.tasks_done = 0

    def start(self) -> None:
        for lane, count in _THREADS.items():
            for _ in range(count):
                threading.Thread(
                    target=self._work, args=(lane,), name=lane.value, daemon=True
                ).start()

    def _work(self, lane: Lane) -> None:
        worker = threading.get_ident()

        def heartbeat() -> None:
            self._heartbeats[worker] = time.monotonic()

        while task := self._queue.take(lane):
            heartbeat()
            try:
                task.scope.work(task.name, lane, heartbeat)
            except Exception:
                log.exception("fault in %s", printable(f"{task.scope.path}: {task.name}"))
            finally:
                del self._heartbeats[worker]
                self.tasks_done += 1
                self._queue.done(task)

    def longest_silence(self) -> float:
        """Return the most seconds for which any busy worker has shown no sign of life."""
        return time.monotonic() - min(list(self._heartbeats.values()), default=time.monotonic())

"""Runs each workspace's rescans and compression on APScheduler."""

import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from apscheduler.executors.debug import DebugExecutor
from apscheduler.jobstores.base import JobLookupError
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.base import BaseTrigger
from apscheduler.triggers.interval import IntervalTrigger

from runclerk.schemas.cron import next_time

_CLOCK_JUMP = 2.0
"""If the two clocks drift apart by this many seconds, there was a suspend or one was set."""


class _Cron(BaseTrigger):  # type: ignore[misc]
    """Fires on a cron schedule, by the daemon's clock.

    APScheduler's own cron trigger numbers weekdays differently from cron, and skips a day at some
    clock changes.
    """

    def __init__(self, expression: str, clock: Callable[[], float], last: float) -> None:
        self._expression = expression
        self._clock = clock
        self.due_at = next_time(expression, last)

    def fire_time(self) -> datetime:
        """Return `due_at` by the system's clock. One in the past fires at once."""
        return datetime.now(UTC) + timedelta(seconds=self.due_at - self._clock())

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime:
        if previous_fire_time:
            # It may have fired a moment early.
            self.due_at = next_time(self._expression, self._clock() + 1)
        return self.fire_time()


class Scheduler:
    """Decides when each rescan and each round of compression is due."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._offset = clock() - time.monotonic()
        self._schedules: dict[str, _Cron] = {}
        self._scheduler = BackgroundScheduler(
            timezone=UTC,  # Left to itself it reads TZ, and fails on forms such as JST-9.
            executors={"default": DebugExecutor()},  # Jobs only queue work, and need no threads.
            job_defaults={"coalesce": True, "misfire_grace_time": None},
        )
        self._scheduler.start()

    def add_rescan(self, name: str, every: float, rescan: Callable[[], None]) -> None:
        """Call `rescan` every so many seconds; never if that is 0."""
        if every:
            self._scheduler.add_job(
                rescan, IntervalTrigger(seconds=every, timezone=UTC), id=f"rescan {name}"
            )

    def add_compression(
        self, name: str, cron: str, last: float, compress: Callable[[], None]
    ) -> None:
        """Call `compress` on the schedule. Times that were missed since `last` are made up once."""
        self._schedules[name] = _Cron(cron, self._clock, last)
        self._scheduler.add_job(compress, self._schedules[name], id=f"compress {name}")

    def next_compression(self, name: str) -> float | None:
        """Return when the workspace's next round is due."""
        schedule = self._schedules.get(name)
        return schedule and schedule.due_at

    def notice_clock_jump(self) -> None:
        """Set the timers again after a suspend, during which APScheduler's wait stands still."""
        offset = self._clock() - time.monotonic()
        if abs(offset - self._offset) > _CLOCK_JUMP:
            self._offset = offset
            for name, schedule in self._schedules.items():
                self._scheduler.modify_job(f"compress {name}", next_run_time=schedule.fire_time())

    def remove(self, name: str) -> None:
        del self._schedules[name]
        for job in ("compress", "rescan"):
            with suppress(JobLookupError):
                self._scheduler.remove_job(f"{job} {name}")

    def close(self) -> None:
        self._scheduler.shutdown(wait=False)

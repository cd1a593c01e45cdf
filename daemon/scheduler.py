"""Runs each workspace's rescans and compression on APScheduler."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

from apscheduler.executors.debug import DebugExecutor
from apscheduler.jobstores.base import JobLookupError
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.base import BaseTrigger
from apscheduler.triggers.interval import IntervalTrigger

from runclerk.schemas.cron import next_time


class _Cron(BaseTrigger):  # type: ignore[misc]
    """APScheduler's own cron trigger numbers weekdays differently from cron, and skips a day at some clock changes."""

    def __init__(self, expression: str) -> None:
        self._expression = expression

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime:
        return datetime.fromtimestamp(next_time(self._expression, now.timestamp()), UTC)


class Scheduler:
    def __init__(self) -> None:
        self._scheduler = BackgroundScheduler(
            timezone=UTC,  # Left to itself it reads TZ, and fails on forms such as JST-9.
            executors={"default": DebugExecutor()},  # Jobs only queue work, so they need no threads.
            job_defaults={"coalesce": True, "misfire_grace_time": None},
        )
        self._scheduler.start()

    def add(self, name: str, every: float, rescan: Callable[[], None], cron: str, compress: Callable[[], None]) -> None:
        self._scheduler.add_job(compress, _Cron(cron), id=f"compress {name}")
        if every:
            self._scheduler.add_job(rescan, IntervalTrigger(seconds=every, timezone=UTC), id=f"rescan {name}")

    def remove(self, name: str) -> None:
        for job in ("compress", "rescan"):
            with suppress(JobLookupError):
                self._scheduler.remove_job(f"{job} {name}")

    def close(self) -> None:
        self._scheduler.shutdown(wait=False)

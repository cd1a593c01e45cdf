"""The runs of one workspace, with what the last pass learned of each.

The daemon and `sync` both feed it.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from runclerk.engine.record import Outcome, Record
from runclerk.engine.transitions import TransitionTracker
from runclerk.model.state import Summary
from runclerk.schemas.transition import Transition


class Applied(NamedTuple):
    """What follows from storing some outcomes in the table."""

    transitions: list[Transition]
    follow_ups: set[str]
    """Runs that need a pass now.

    These are a moved run's new place, and folders that share an id with one that came or went.
    """
    overview_changed: bool


class RunTable:
    """The run folders of one workspace, and their records."""

    def __init__(self, key_of: Callable[[str], str], tracker: TransitionTracker) -> None:
        self._key_of = key_of
        self._tracker = tracker
        self.runs: dict[str, int] = {}
        """The inode of each folder that may be a run, by relative path."""
        self.records: dict[str, Record] = {}
        self._by_key: dict[str, tuple[str, ...]] = {}
        self._lock = threading.RLock()
        self._reporting_lock = threading.Lock()

    def load(self, records: dict[str, Record]) -> None:
        with self._lock:
            self.records = records
            self._tracker.reload()

    def paths(self) -> set[str]:
        """Return the path of every run that is there, or was at its last pass."""
        return {*self.runs, *self.records}

    def by_key(self) -> list[tuple[str, tuple[str, ...]]]:
        """Return each key with the folders that have it."""
        return list(self._by_key.items())

    def has_key(self, key: str) -> bool:
        return key in self._by_key

    def register(self, relative: str, inode: int = 0) -> None:
        """Add a folder that may be a run. Without an `inode`, the known one is left as it is."""
        with self._lock:
            if relative not in self.runs:
                key = self._key_of(relative)
                self._by_key[key] = (*self._by_key.get(key, ()), relative)
            self.runs[relative] = inode or self.runs.get(relative, 0)

    def _remove(self, relative: str) -> None:
        self.runs.pop(relative, None)
        self.records.pop(relative, None)
        others = self.namesakes(relative)
        if others:
            self._by_key[self._key_of(relative)] = tuple(others)
        else:
            self._by_key.pop(self._key_of(relative), None)

    def namesakes(self, relative: str) -> list[str]:
        """Return the other known folders with this run's key. Some may have gone since."""
        return [
            other for other in self._by_key.get(self._key_of(relative), ()) if other != relative
        ]

    def summaries(self) -> list[Summary]:
        return [record.summary for record in list(self.records.values()) if record.summary]

    def apply(self, outcomes: Iterable[Outcome], now: float, *, dry_run: bool) -> Applied:
        """Store the results of passes, and return what follows from them.

        A dry run has no transitions, so that the real pass still finds them.
        """
        transitions: list[Transition] = []
        follow_ups: set[str] = set()
        changed = False
        with self._lock:
            for outcome in outcomes:
                relative = outcome.relative
                record = outcome.record
                before = self.records.get(outcome.relative)
                if record is None or before is None:
                    follow_ups.update(self.namesakes(relative))
                if outcome.follow:
                    self.register(outcome.follow)
                    follow_ups.add(outcome.follow)
                if record is None:
                    self._remove(relative)
                else:
                    self.register(relative)
                    self.records[relative] = record
                changed |= record is None or record.shown() != (before or Record()).shown()
                if not dry_run and not (record and record.deferred_since):
                    transitions += self._tracker.observe(relative, record, now)
        return Applied(transitions, follow_ups, changed)

    def unreported(self, now: float) -> Iterator[tuple[Record, Transition]]:
        """Yield the transitions that a real pass would find. This is for a dry run's table."""
        for relative, record in self.records.items():
            for transition in self._tracker.observe(relative, record, now):
                yield record, transition

    def conclude(self, now: float) -> tuple[set[str], list[Transition]]:
        """Return the paths that no longer hold a run, and the transitions of runs that have gone.

        Both are empty while any folder has yet to get its first pass.
        """
        with self._lock:
            unread = (self.records.get(relative) for relative in self.runs)
            if any(
                record is None or (record.deferred_since and not record.summary)
                for record in unread
            ):
                return set(), []
            return set(self._tracker.vanished), list(self._tracker.conclude(now))

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Hold a lock while transitions are found and reported, then save the runs' states.

        They are saved last, so that after a kill the transitions are found again.
        """
        with self._reporting_lock:
            yield
            with self._lock:
                self._tracker.save()

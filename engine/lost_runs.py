"""Finds the runs that `status` names as lost: deleted lately, with text that is nowhere else."""

from collections.abc import Collection, Iterable
from contextlib import closing, suppress
from typing import Any

from runclerk.engine.environment import Environment
from runclerk.engine.workspace import Workspace
from runclerk.history import deleted_runs
from runclerk.history.located import Located, with_workspaces
from runclerk.history.overwrites import LASTS
from runclerk.history.run_finder import RunFinder
from runclerk.history.store import versions
from runclerk.history.store.database import Database
from runclerk.history.store.versions import StoredRun, StoredWorkspace
from runclerk.schemas.errors import Problem
from runclerk.storage.state import dismissed_deletions
from runclerk.storage.system.spelling import exists_in_any_case

_VERDICT_LASTS = 60
"""Git is asked about a deleted run once in so many seconds."""


class LostRuns:
    """Lists the lost runs, and remembers for a while which deleted runs are safe in git."""

    def __init__(self, environment: Environment, *, has_passes: bool) -> None:
        """Without `has_passes`, the history may not have heard of the latest deletions."""
        self._environment = environment
        self._has_passes = has_passes
        self._is_lost: dict[StoredRun, bool] = {}
        self._asked_at = 0.0

    def rows(self, workspaces: Iterable[Workspace], roots: Collection[str]) -> list[dict[str, Any]]:
        """Return a row for each run under these roots that was lost in the last few days."""
        # A connection of its own, so that the answer never waits for a pass.
        with closing(Database(self._environment.places)) as store, suppress(Problem):
            found = self._find(store, {each.address: each for each in workspaces}, roots)
            return [each.facts() for each in self._not_dismissed(store, found)]
        return []

    def _not_dismissed(self, store: Database, runs: list[Located]) -> list[Located]:
        """Return the runs that nobody has dismissed since their newest version."""
        dismissed = dismissed_deletions.times(self._environment.places) if runs else {}

        def has_changed(run: Located) -> bool:
            with store.reading() as database:
                last = versions.last_versions(database, run.run.id or 0)
            return any(version.time > dismissed[run.path] for version in last.values())

        return [each for each in runs if each.path not in dismissed or has_changed(each)]

    def _find(
        self, store: Database, opened: dict[str, Workspace], roots: Collection[str]
    ) -> list[Located]:
        environment = self._environment
        now = environment.clock()
        if abs(now - self._asked_at) > _VERDICT_LASTS:
            self._is_lost = {}
            self._asked_at = now
        is_lost = self._is_lost
        candidates = [
            each
            for each in (self._candidates(store, opened, now) if store.exists() else ())
            if is_lost.get(each.run, True) and any(map(each.lies_in, roots))
        ]
        if not candidates:
            return []

        def finder_of(stored: StoredWorkspace) -> RunFinder | None:
            return opened[stored.address].history.finder if stored.address in opened else None

        gone = deleted_runs.gone(candidates, environment.away_roots(), finder_of)
        new = [each for each in gone if each.run not in is_lost]
        lost = {each.run for each in deleted_runs.lost(store, new, now - LASTS)}
        is_lost.update({each.run: each.run in lost for each in new})
        return sorted((each for each in gone if is_lost[each.run]), key=lambda each: each.path)

    def _candidates(
        self, store: Database, opened: dict[str, Workspace], now: float
    ) -> list[Located]:
        """Return the runs whose files ended lately, and those whose end no pass has recorded."""
        with store.reading() as database:
            runs = versions.runs_that_lost_files(database, now - LASTS)
            for address in [each.address for each in versions.workspaces(database)]:
                workspace = opened.get(address)
                if workspace and not self._has_passes:
                    present = versions.runs_with_files(database, address)
                    runs += (run for run in present if run.relative not in workspace.table.runs)
                elif not (workspace or exists_in_any_case(address)):
                    runs += versions.runs_with_files(database, address)
            return with_workspaces(database, runs)

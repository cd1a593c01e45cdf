"""A workspace's part of the history: runs the job on a run, and saves what it found."""

import os
import time
from bisect import bisect
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property
from heapq import nsmallest
from itertools import accumulate, islice
from sqlite3 import Connection
from typing import NamedTuple

from runclerk.history import capture
from runclerk.history.overwrites import Overwrites
from runclerk.history.run_finder import RunFinder
from runclerk.history.store import eviction, trimming, versions
from runclerk.history.store.database import Database
from runclerk.history.store.versions import StoredRun, StoredWorkspace, Update, Version
from runclerk.layouts.base import Layout
from runclerk.model.context import PassContext, RunContext
from runclerk.schemas.errors import Finding, Problem
from runclerk.schemas.settings import Settings
from runclerk.schemas.transition import Transition
from runclerk.storage.folder import MIB, SIZE

RETRY_AFTER = 30.0
_MOST_UNSAVED = 8 * MIB
_WORTH_TRIMMING = MIB // 4
"""A smaller write leaves trimming to the next workspace pass."""
MOST_OTHER_FILES = 100
"""How many names of a run's files without versions are stored, for `restore` to list."""


class _Known(NamedTuple):
    now: StoredRun
    before: StoredRun | None
    last: dict[str, Version]
    other_files: list[str]


def _updated_names(
    stored: list[str], seen: set[str], looked_for: Collection[str] | None
) -> list[str]:
    """Return the stored names without those that have gone, and with new ones up to the limit.

    `looked_for` has the names that may have gone; None stands for all.
    """
    left = [
        name
        for name in stored
        if name in seen or (looked_for is not None and name not in looked_for)
    ]
    return [*left, *nsmallest(MOST_OTHER_FILES - len(left), seen.difference(left))]


class History:
    """Stores the versions of one workspace's files.

    Whatever goes wrong here becomes a finding, and stops no other job.
    """

    def __init__(
        self, store: Database, entry: StoredWorkspace, finder: RunFinder, layout: Layout
    ) -> None:
        self.store = store
        self.entry = entry
        self.finder = finder
        self._layout = layout
        self.store_limit = Settings.history_max
        """The size limit of the whole store. A root's own `history_max` can only be smaller."""
        self._unsaved: dict[str, Update] = {}
        """First versions, which `sync` saves for many runs at once."""
        self._unsaved_size = 0
        self._failed: dict[str, Finding] = {}

    @cached_property
    def files(self) -> capture.StoredFiles:
        return capture.StoredFiles(self._layout)

    def register(self, context: PassContext, store_limit: int) -> str | None:
        """Record the workspace in the store, and return its token, if it has one.

        The token changes when the store has lost track of the workspace, and every run then needs a
        pass.
        """
        self.store_limit = store_limit
        may_write = context.open_folder.sidecar.owned and not context.mode.dry_run
        if not (context.settings.history and (may_write or self.store.exists())):
            return None
        # The second try is on a new store. `tidy_history` reports what is wrong.
        for _ in range(2):
            with suppress(Problem):
                with self.store.reading(renew=may_write) as database:
                    entries = versions.workspaces(database, self.entry.address)
                    stored = next(iter(entries), self.entry)
                    regains_copies = may_write and self._has_room_again(database, stored, context)
                entry = self.entry._replace(
                    token=stored.token or os.urandom(8).hex(),
                    overflowed_at=stored.overflowed_at,
                    overflowed_max=stored.overflowed_max,
                    since=stored.since,
                )
                if regains_copies:
                    entry = self.entry._replace(token=os.urandom(8).hex(), since=stored.since)
                if may_write and entry != stored:
                    with self.store.writing() as database:
                        versions.save_workspace(database, entry)
                        if regains_copies:
                            trimming.read_copies_again(database, entry.address)
                return entry.token if may_write else stored.token
        return None

    def limits(self, settings: Settings) -> dict[str | None, int]:
        """Return the store's size limit under None, and by address any lower one of this part."""
        limits: dict[str | None, int] = {None: self.store_limit}
        if settings.history_max < self.store_limit:
            limits[self.entry.address] = settings.history_max
        return limits

    def _has_room_again(
        self, database: Connection, stored: StoredWorkspace, context: PassContext
    ) -> bool:
        """Return whether to copy again the files whose copies were dropped for room."""
        if stored.overflowed_max is None:
            return False
        limits = self.limits(context.settings)
        return stored.overflowed_max not in limits.values() or all(
            eviction.have_copies_room(database, stored.address, limit, scope)
            for scope, limit in limits.items()
        )

    def keep(self, run: RunContext, only: Collection[str] | None = None) -> bool:
        """Store a version of each changed file, or of each changed file in `only`.

        Return False if some have to be tried again.
        """
        if not run.settings.history or (run.mode.dry_run and not self.store.exists()):
            return True
        try:
            rest, is_whole = self._keep_some(run, only)
            while rest:
                rest, more = self._keep_some(run, rest)
                is_whole &= more
        except Problem as problem:
            run.findings.append(problem.finding)
            run.wake_at(run.now + RETRY_AFTER)
            return False
        return is_whole

    def keep_if_known(self, run: RunContext) -> None:
        """Store versions for a folder that is not a run, if the history knows it as one.

        If it was a run until its plan or state file went, its other files still get versions.
        """
        with suppress(Problem):  # `tidy_history` reports what is wrong.
            if run.settings.history and self.store.exists() and self._look_up(run, ()).before:
                self.keep(run)

    def _keep_some(self, run: RunContext, only: Collection[str] | None) -> tuple[set[str], bool]:
        """Store versions of as many changed files as fit in memory at once.

        Return the paths that are left, and whether all the others could be read.
        """
        listed = run.listing.files
        if only is not None:
            listed = {path: listed[path] for path in only if path in listed}
        files = self.files.among(listed)
        known = self._look_up(run, only)
        paths = capture.changed(files, known.last, run.listing)
        if run.mode.dry_run:  # It needs only the findings.
            paths = [
                path
                for path in paths
                if path in known.last and self.files.is_narrative_or_plan(path)
            ]
        running_totals = list(accumulate(files[path][SIZE] for path in paths))
        count = max(1, bisect(running_totals, _MOST_UNSAVED))
        found = capture.read_versions(run, paths[:count], known.last)
        for path in known.last.keys() - files.keys():
            is_wanted = only is None or path in only
            was_looked_for = is_wanted and not path.startswith(tuple(run.listing.unseen))
            if was_looked_for and not known.last[path].ended:
                found.revised[path] = known.last[path]._replace(ended=run.now)
        others = listed.keys() - files.keys() - {run.manifest_name}
        is_deleting = any(each.ended for each in found.revised.values()) or not (only or files)
        # A run that is being deleted has to keep the names of all that it had.
        other_files = _updated_names(known.other_files, others, () if is_deleting else only)
        again = self._submit(run, known, found, other_files)
        all_read = all(path in run.hashed or path == run.narrative_name for path in paths[:count])
        return {*paths[count:], *again}, all_read

    def keep_file(self, run: RunContext, path: str, restored: bytes = b"") -> str | None:
        """Store a version of this file now, and return its digest; None if it was not read.

        This is for `restore`, so it ignores the settings and which files usually get a history.
        """
        known = self._look_up(run, [path])
        run.hashed.pop(path, None)
        found = capture.read_versions(run, [path], known.last)
        for index, new in enumerate(found.added):
            if new.version.sha == restored:
                found.added[index] = new._replace(version=new.version._replace(author="restore"))
        if self._submit(run, known, found, known.other_files):
            return self.keep_file(run, path, restored)
        return run.hashed[path][1] if path in run.hashed else None

    def _look_up(self, run: RunContext, only: Collection[str] | None) -> _Known:
        if run.relative in self._unsaved:
            self.save()
        with self.store.reading(renew=not run.mode.dry_run) as database:
            now, before = self.finder.identify(database, run)
            if not now.id:
                return _Known(now, before, {}, [])
            last = versions.last_versions(database, now.id, only)
            return _Known(now, before, last, versions.other_files(database, now.id))

    def _submit(
        self, run: RunContext, known: _Known, found: capture.Found, other_files: list[str]
    ) -> set[str]:
        """Check the versions for overwrites, then save them, or queue a new run's for `save`.

        Return the files that have to be read again.
        """
        now, before, last, _ = known
        again = set()
        added, revised = found
        overwritten = 0
        if before and now.id:
            overwrites = Overwrites(
                run, self.store, now.id, self._layout, self.files.is_narrative_or_plan
            )
            # A new folder in an old one's place has overwritten nothing.
            if before.identity == now.identity:
                added = overwrites.judge(added)
            added = [new._replace(version=overwrites.report(new.version)) for new in added]
            for path in last.keys() - {new.version.file for new in added}:
                version = overwrites.report(revised.get(path, last[path]))
                if version != last[path]:
                    revised[path] = version
            added = [capture.with_author(run, new) for new in added]
            overwritten = overwrites.count
            again = overwrites.to_read_again
        has_other_names = other_files != known.other_files
        is_news = added or revised or (before and (now != before or has_other_names))
        if run.mode.dry_run or not is_news:
            return set()
        update = Update(now, added, [*revised.values()], other_files if has_other_names else None)
        if before or run.mode.live or run.mode.asked:
            # What `restore` is about to replace must not be trimmed away.
            self._write([update], may_trim=not run.mode.asked)
            place = self.entry.path, self._layout.key(run.relative), run.path
            transition = Transition(run.now, "overwritten", *place, now.status, now.title)
            run.transitions += [transition] * overwritten
            return again
        self._unsaved[run.relative] = update
        run.before_change = self.save
        self._unsaved_size += sum(new.version.size for new in added)
        if self._unsaved_size > _MOST_UNSAVED:
            self.save()
        return set()

    def _write(self, updates: list[Update], *, may_trim: bool = True) -> None:
        """Save the updates. In a full store, make about as much room as they took."""
        with self.store.writing(bulk=updates[0].run.id is None) as database:
            versions.save_workspace(database, self.entry, if_absent=True)
            versions.save(database, updates)
        size = sum(new.version.size for update in updates for new in update.added)
        if may_trim and size >= _WORTH_TRIMMING:
            steps = trimming.shrink(self.store, self.store_limit, time.time())
            list(islice(steps, 1 + size // _WORTH_TRIMMING))

    def save(self) -> None:
        """Write the queued first versions. A failure is held for `take_failures`."""
        updates = list(self._unsaved.values())
        self._unsaved = {}
        self._unsaved_size = 0
        try:
            if updates:
                self._write(updates)
        except Problem as problem:
            self._failed.update({update.run.relative: problem.finding for update in updates})

    def take_failures(self) -> dict[str, Finding]:
        """Return, by run, why saving has failed since the last call."""
        failed = self._failed
        self._failed = {}
        return failed

"""Watches the folders below one root in which a project, worktree or workspace may come or go."""

import errno
import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from runclerk.daemon.tasks import DaemonServices
from runclerk.engine.discovery.followed_root import FollowedRoot
from runclerk.engine.discovery.inspection import Attention, FolderStamp, names_that_matter, stamp_at
from runclerk.storage.listing import SIDECAR
from runclerk.storage.system import mounts

_DELAY = 0.1
"""Seconds from an event to the search.

This is shorter than the wait for quiet, so a clone is known before it is written in.
"""
_SHARE = 0.01
"""Searches may take this share of the time, once they have used up `_BURST`."""
_BURST = 0.3
"""Seconds of searching that need no rest."""
_LONGEST_REST = 4.0
"""A search is never put off for more seconds than this."""
_MOST_WATCHES = 4000

Check = Callable[[], None]


class RootListener:
    """The watcher's `Listener` for one root.

    To the watcher, each watched folder is a run of its own, named by its path.
    """

    def __init__(self, followed: FollowedRoot, services: DaemonServices) -> None:
        self.followed = followed
        self.path = followed.real_path
        self._services = services
        self.is_stale = True
        self.searches = 0
        self.checks: dict[Attention, list[Check]] = {}
        """Calls that notice a change without an event: one for each path that the search used."""
        self._is_distinctive = names_that_matter(followed.recogniser)
        self._watched: dict[str, FolderStamp] = {}
        self._busy_until = self._searched_at = 0.0
        self._may_watch = True
        self._is_polled = False
        self._is_searching = False

    @property
    def is_current(self) -> bool:
        """Return whether its last search still holds, as far as events can show."""
        return not (self.is_stale or self._is_searching or self._is_polled)

    def rest_left(self) -> float:
        """Return the seconds until the root may be searched again; 0 or less if it may be now."""
        return min(self._busy_until, self._searched_at + _LONGEST_REST) - time.monotonic()

    def search(self) -> None:
        """Search the root, update its watches, and work out how long to rest afterwards."""
        started = time.thread_time()
        self._is_searching = True
        self.is_stale = False
        try:
            self.followed.refresh()
        finally:
            self._is_searching = False
        self.searches += 1
        with suppress(OSError):
            gives_no_events = mounts.hides_writers(mounts.kind_at(self.followed.real_path))
            self._is_polled = self.followed.root.options.get("poll", gives_no_events)
        self._follow_contents()
        self._searched_at = time.monotonic()
        since = max(self._busy_until, self._searched_at - _BURST / _SHARE)
        cpu_seconds = time.thread_time() - started
        self._busy_until = min(since + cpu_seconds / _SHARE, self._searched_at + _LONGEST_REST)

    def _follow_contents(self) -> None:
        """Watch or poll each path that the last search depends on."""
        stamps = self.followed.contents.stamps
        watcher = self._services.watcher
        self.checks = {attention: [] for attention in Attention}
        self.checks[Attention.POLLED].append(self._check_root)
        watched: dict[str, FolderStamp] = {}
        for path, (stamp, attention) in stamps.items():
            if attention is Attention.WATCHED:
                if stamp and len(watched) < _MOST_WATCHES and self._watch(path, stamp):
                    watched[path] = stamp
                else:
                    attention = Attention.POLLED
            # A workspace's own writes change its stamp, so checking a watched one would only bring
            # idle searches.
            if not (path in watched and self.followed.contents.is_closed):
                self.checks[attention].append(partial(self._check, path, stamp))
        before = self._watched
        self._watched = watched
        if watcher:
            for path in before.keys() - watched.keys():
                watcher.forget(self, path)

    def _watch(self, path: str, stamp: tuple[int, int]) -> bool:
        before = self._watched.get(path)
        watcher = self._services.watcher
        if not (watcher and self._may_watch) or self._is_polled:
            return False
        if before == stamp and stamp[1]:
            return True
        if not watcher.watch_entries(self, path):
            return False
        if not (before and before[0] == stamp[0]):
            self._check(path, stamp)  # It may have changed between the search and the watch.
        return True

    def _check(self, path: str, stamp: FolderStamp) -> None:
        # A path that was missing is checked with `access`: a stat that fails costs far more.
        has_changed = stamp_at(path) != stamp if stamp else os.access(path, os.F_OK)
        if has_changed:
            self.mark_stale()

    def _check_root(self) -> None:
        if self.followed.has_moved():
            self.mark_stale()

    def mark_stale(self) -> None:
        """Ask for the root to be searched again soon."""
        if not self.is_stale:
            self.is_stale = True
            self._services.ask_for_tick(_DELAY)

    def restart(self) -> None:
        """Drop the watches, and have the root searched and watched afresh.

        Call this for a new watcher, or when the limit on watches may have been raised.
        """
        self.stop()
        self.followed.forget_search()
        self.is_stale = True
        self._may_watch = True
        self._busy_until = 0.0

    def give_up_watches(self) -> None:
        """Drop the watches, and poll until the next `restart`."""
        if self._may_watch:
            self._may_watch = False
            self.stop()
            self.mark_stale()

    def stop(self) -> None:
        self._watched = {}
        watcher = self._services.watcher
        if watcher:
            watcher.remove(self)

    def on_run_event(
        self, run: str, prefix: str, name: str, *, is_folder: bool, partial: bool
    ) -> bool:
        if not name and is_folder and run in self._watched:
            # Its watch may have ended, and a new folder may get its inode.
            self._watched[run] = None
        is_hidden_or_itself = name[:1] in ("", ".")
        may_be_anything = is_folder and (
            is_hidden_or_itself or not self.followed.contents.is_closed
        )
        if name != SIDECAR and (may_be_anything or self._is_distinctive(name)):
            self.mark_stale()
        return False

    def on_structure_event(self, folder: str, name: str, *, is_folder: bool) -> bool:
        return False

    def on_path_event(self, relative: str, *, is_folder: bool) -> None:
        """Do nothing: only a watcher of whole trees sends these, and it watches no root."""

    def on_events_lost(self) -> None:
        self._watched = dict.fromkeys(self._watched)
        self.mark_stale()

    def on_watch_failure(self, error: OSError) -> None:
        """Report that the limit on watches is reached, if so. The folder is polled either way."""
        if error.errno == errno.ENOSPC:
            self._services.on_watch_limit()

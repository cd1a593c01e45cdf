"""Puts the daemon's parts together, and does what the control socket and signals ask of it."""

import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from runclerk.daemon.agent_watch import AgentWatch
from runclerk.daemon.hash_pool import HashPool
from runclerk.daemon.pauses import Pauses
from runclerk.daemon.queue import WorkQueue
from runclerk.daemon.tasks import DaemonServices, TaskRunner
from runclerk.daemon.watch.protocol import Watcher
from runclerk.daemon.watch.watcher import best_watcher
from runclerk.daemon.workers import RELIEVED_AFTER, Workers
from runclerk.daemon.workspace_set import WorkspaceSet
from runclerk.engine.config import config_file
from runclerk.engine.environment import Environment
from runclerk.git import runner
from runclerk.schemas.errors import Finding, Problem, UsageError, fault_finding
from runclerk.schemas.text import printable
from runclerk.storage.folder import is_within
from runclerk.storage.state.activity import Action
from runclerk.storage.state.app_paths import AppPaths
from runclerk.storage.state.cache import Cache
from runclerk.storage.system.spelling import real_path
from runclerk.storage.writes.sidecar import OwnedElsewhere

log = logging.getLogger("runclerk")
_LOCK_TIMEOUT = 1.0
_LAST_WAIT_FOR_GIT = 3.0


class Daemon:
    """The running service: its settings, watcher, work queue and workspaces."""

    def __init__(
        self,
        places: AppPaths,
        paths: Sequence[str] = (),
        layout: str | None = None,
        *,
        poll: bool = False,
        clock: Callable[[], float] = time.time,
        make_watcher: Callable[[], Watcher] = best_watcher,
        ask_for_tick: Callable[[float], None] = lambda delay: None,
        answer_query: "Callable[[Daemon, dict[str, Any]], dict[str, Any]]" = lambda *_: {},
    ) -> None:
        loaded = config_file.load(places)
        self.places = places
        self.started = clock()
        self.poll = poll
        self.answer_query = answer_query
        """Does a command's work in this process. The commands lie above the daemon."""
        self._layout = layout and loaded.check_layout(layout)
        self._given = [root.path for root in loaded.given_roots(paths, layout)]
        self._passed_over = {root.path for root in loaded.roots} if paths else set()
        """The configured roots that are not followed, because the command line named others.

        A root that is added later is followed.
        """
        self._make_watcher = make_watcher
        self.environment = Environment(places, loaded, Cache(places.cache), clock)
        self.queue: WorkQueue[TaskRunner] = WorkQueue()
        self._services = DaemonServices(
            self.environment, self.queue, HashPool(), None, self._on_actions, ask_for_tick
        )
        self.workers = Workers(self.queue)
        self.pauses = Pauses(places)
        self.workspaces = WorkspaceSet(self._services, self.pauses)
        self.agents = AgentWatch(self._services, self.workspaces)
        self._services.place_agents = self.agents.place
        self.recent: deque[Action] = deque(maxlen=10)
        self.watcher_finding: Finding | None = None
        self.settings_finding: Finding | None = None
        self.tick_finding: Finding | None = None
        self.stopping = False
        self._lock = threading.RLock()

    def prepare(self) -> None:
        """Find and lock the workspaces. Raise OwnedElsewhere if another daemon has one of them."""
        self._set_roots()
        self._fix_watcher()
        self.workspaces.refresh()
        for live in self.workspaces.live.values():
            try:
                live.ownership.claim(_LOCK_TIMEOUT)
            except Problem as problem:
                if isinstance(problem, OwnedElsewhere) and problem.pid:
                    raise

    def start(self) -> None:
        self.agents.start()
        self.workers.start()
        self.environment.hooks.resume()

    def stop(self) -> None:
        """Ask the main loop to end."""
        self.stopping = True
        self._services.ask_for_tick(0)

    def close(self) -> None:
        with self._lock:
            self.agents.close()
            self.queue.close()
            watcher = self._services.watcher
            if watcher:
                watcher.close()
            with runner.ending_calls_after(_LAST_WAIT_FOR_GIT):
                self.workspaces.close()
            self._services.pool.close()
            self.environment.close()
            self.environment.hooks.hand_over()

    def tick(self) -> None:
        """Notice what no event reports, and save what has piled up. This runs every few seconds."""
        if self.workers.relieve():  # The new thread may get stuck too.
            self._services.ask_for_tick(1.2 * RELIEVED_AFTER)
        try:
            with self._lock:
                self._fix_watcher()
                self.workspaces.tick()
            self.tick_finding = None
        except Exception as error:
            if self.tick_finding is None:
                log.exception("fault in a tick")
            self.tick_finding = fault_finding(error, self.places.state)
        self.agents.start()
        self.environment.cache.flush()
        self.environment.run_states.flush()
        self.environment.hooks.retry()

    def reload(self, added: str | None = None, removed: str | None = None) -> None:
        """Load the settings again. If they are bad, raise UsageError and leave the old in force."""
        # The lock covers the read too. Otherwise, of two reloads at once, the older might win.
        with self._lock:
            loaded = self._load_settings()
            if loaded.custom != self.environment.config.custom:
                self.workspaces.set_roots([])
                self.workspaces.refresh()
            self.environment.config = loaded
            self.environment.hooks.resume()
            self._passed_over = {path for path in self._passed_over if real_path(path) != added}
            self._given = [path for path in self._given if real_path(path) != removed]
            self._set_roots()
            self.workspaces.root_set.restart()
            self.tick()
            for live in self.workspaces.live.values():
                live.rescan()
        log.info("the settings were reloaded")

    def knows_every_workspace(self) -> bool:
        """Return whether a search of the configured roots would find the workspaces that it has."""
        listeners = self.workspaces.root_set.listeners
        is_searched = all(each.followed.present and each.is_current for each in listeners)
        is_whole = not (self._passed_over - set(self._given) or self.workspaces.arriving)
        wanted = {address for each in listeners for address in each.followed.contents.workspaces}
        return (
            bool(listeners) and is_searched and is_whole and wanted == self.workspaces.live.keys()
        )

    def save_state(self) -> None:
        """Write the state files again, after they were deleted."""
        with self._lock, suppress(OSError):
            self.pauses.save()
            self.workspaces.save_compression_times(even_unchanged=True)

    def set_paused(self, path: str | None, paused: bool) -> list[str]:
        """Pause or resume the workspaces at or under `path`, or all. Return their paths."""
        with self._lock:
            roots = (followed.real_path for followed in self.workspaces.roots)
            known = [*self.workspaces.live, *self.workspaces.arriving, *roots]
            if path and not any(is_within(place, path) for place in known):
                raise UsageError(
                    f"the daemon keeps no workspace at or under {path}; "
                    "`runclerk status` lists them"
                )
            self.pauses.set(path or "/", paused)
            affected = [
                live for live in self.workspaces.live.values() if is_within(live.path, path or "/")
            ]
        for live in affected:
            live.ownership.set_paused(paused)
            live.ownership.claim()
        return sorted(live.path for live in affected)

    def _load_settings(self) -> config_file.Config:
        try:
            loaded = config_file.load(self.places)
            if self._layout:
                loaded.check_layout(self._layout)
        except UsageError as error:
            cause = str(error).removeprefix(f"{self.places.settings}: ")
            fix = "The old settings stay in force until you correct it and run `runclerk reload`."
            self.settings_finding = Finding("bad-settings", self.places.settings, cause, fix)
            raise
        self.settings_finding = None
        return loaded

    def _set_roots(self) -> None:
        loaded = self.environment.config
        wanted = [loaded.root_for(path, self._layout) for path in self._given]
        for root in loaded.roots:
            if root.path not in self._passed_over and root.path not in self._given:
                if self._layout and not self._given:
                    wanted.append(root._replace(layout=self._layout))
                else:
                    wanted.append(root)
        self.workspaces.set_roots(wanted)

    def _fix_watcher(self) -> None:
        """Start a watcher if one is wanted and none is alive."""
        watcher = self._services.watcher
        if self.poll or (watcher and watcher.is_alive()):
            return
        if watcher:
            log.warning("the watcher has died; starting another, and scanning again")
            watcher.close()
        try:
            self._services.watcher = self._make_watcher()
            self.watcher_finding = None
        except OSError as error:
            fix = "Raise the limit, as with `sudo sysctl fs.inotify.max_user_instances=1024`."
            self.watcher_finding = Finding(
                "watch-limit", self.places.state, f"runclerk polls: {error.strerror}", fix
            )
            self._services.watcher = None
        if watcher or self._services.watcher:
            self.workspaces.root_set.restart()
            for live in self.workspaces.live.values():
                live.router.start()

    def _on_actions(self, actions: tuple[Action, ...]) -> None:
        self.recent.extend(action for action in actions if action.job != "overview")
        if not log.isEnabledFor(logging.DEBUG):
            return
        for action in actions:
            log.debug(
                "%s: %s",
                printable(action.run or os.path.basename(action.workspace)),
                printable(action.detail),
            )

"""The daemon: owns the workspaces of its roots, and keeps its machinery running."""

import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from runclerk.daemon.hash_pool import HashPool
from runclerk.daemon.live_workspace import DaemonServices, LiveWorkspace
from runclerk.daemon.queue import Lane, WorkQueue
from runclerk.daemon.scheduler import Scheduler
from runclerk.daemon.watch.protocol import Watcher
from runclerk.daemon.watch.watcher import best_watcher
from runclerk.engine import settings
from runclerk.engine.roots import FollowedRoot
from runclerk.engine.settings import Root
from runclerk.engine.workspace import Environment
from runclerk.schemas.errors import Finding, Problem, UsageError
from runclerk.schemas.text import printable
from runclerk.storage.activity import Action
from runclerk.storage.app_paths import AppPaths
from runclerk.storage.cache import Cache
from runclerk.storage.folder import is_within
from runclerk.storage.sidecar import OwnedElsewhere

log = logging.getLogger("runclerk")
_THREADS = {Lane.EVENT: 2, Lane.TIMER: 2, Lane.SCAN: 1, Lane.HEAVY: 1}
_LOCK_TIMEOUT = 1.0


class Daemon:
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
    ) -> None:
        loaded = settings.load(places)
        self.places, self.started, self.poll = places, clock(), poll
        self._layout = layout and loaded.check_layout(layout)
        self._given = [root.path for root in loaded.given_roots(paths, layout)]
        self._passed_over = {root.path for root in loaded.roots} if paths else set()
        """Roots on the command line stand in for those configured then. One added later is followed."""
        self._make_watcher = make_watcher
        self.environment = Environment(places, loaded, Cache(places.cache), clock)
        self.queue: WorkQueue[LiveWorkspace] = WorkQueue()
        self._pool = HashPool()
        self._services = DaemonServices(self.environment, self.queue, self._pool, None, self._on_actions, ask_for_tick)
        self._scheduler = Scheduler()
        self.roots: list[FollowedRoot] = []
        self.tended: dict[str, LiveWorkspace] = {}
        self.recent: deque[Action] = deque(maxlen=10)
        self.watcher_finding: Finding | None = None
        self.settings_finding: Finding | None = None
        self.stopping = False
        self.tasks_done = 0
        self._pauses: dict[str, bool] = places.read_state("paused").get("paths", {})
        self._compressed: dict[str, float] = places.read_state("compressed").get("paths", {})
        self._heartbeats: dict[int, float] = {}
        self._lock = threading.RLock()

    # Life cycle

    def prepare(self) -> None:
        """Find and lock the workspaces. Raises if another daemon has one of them."""
        self._set_roots()
        self._mend_watcher()
        self._follow_roots()
        for tended in self.tended.values():
            try:
                tended.claim(_LOCK_TIMEOUT)
            except Problem as problem:
                if isinstance(problem, OwnedElsewhere) and problem.pid:
                    raise

    def start(self) -> None:
        for lane, count in _THREADS.items():
            for _ in range(count):
                threading.Thread(target=self._work, args=(lane,), name=lane.value, daemon=True).start()

    def close(self) -> None:
        with self._lock:
            self._scheduler.close()
            self.queue.close()
            if watcher := self._services.watcher:
                watcher.close()
            for path in list(self.tended):
                self._let_go(path)
            self.roots = []
            self._pool.close()
            self.environment.cache.flush()
            self.environment.cache.close()

    def _work(self, lane: Lane) -> None:
        worker = threading.get_ident()

        def heartbeat() -> None:
            self._heartbeats[worker] = time.monotonic()

        while task := self.queue.take(lane):
            heartbeat()
            try:
                task.scope.work(task.name, lane, heartbeat)
            except Exception:
                log.exception("fault in %s", printable(f"{task.scope.path}: {task.name}"))
            finally:
                del self._heartbeats[worker]
                self.tasks_done += 1
                self.queue.done(task)

    def longest_silence(self) -> float:
        """For how long the most silent busy worker has shown no sign of life."""
        return time.monotonic() - min(list(self._heartbeats.values()), default=time.monotonic())

    def _on_actions(self, actions: tuple[Action, ...]) -> None:
        self.recent.extend(action for action in actions if action.job != "overview")
        for action in actions if log.isEnabledFor(logging.DEBUG) else ():
            log.debug(
                "%s: %s",
                printable(action.run or os.path.basename(action.workspace)),
                printable(action.detail),
            )

    def tick(self) -> None:
        """Every few seconds: notice what no event tells, and save what has piled up."""
        with self._lock:
            self._mend_watcher()
            self._follow_roots()
            for tended in self.tended.values():
                try:
                    tended.tick()
                except OSError as error:
                    log.warning("%s: %s", printable(tended.path), error)
            self._save_compression_times()
        self.environment.cache.flush()

    def _save_compression_times(self) -> None:
        times = {
            **self._compressed,
            **{path: tended.last_compression for path, tended in self.tended.items()},
        }
        if times != self._compressed:
            self._compressed = times
            with suppress(OSError):
                self.places.write_state("compressed", {"paths": times})

    def _mend_watcher(self) -> None:
        watcher = self._services.watcher
        if self.poll or (watcher and watcher.is_alive()):
            return
        if watcher:
            log.warning("the watcher has died; starting another, and scanning again")
            watcher.close()
        try:
            self._services.watcher, self.watcher_finding = self._make_watcher(), None
        except OSError as error:
            fix = "Raise the limit, as with `sudo sysctl fs.inotify.max_user_instances=1024`."
            self.watcher_finding = Finding("watch-limit", self.places.state, f"runclerk polls: {error.strerror}", fix)
            self._services.watcher = None
        for tended in self.tended.values() if watcher or self._services.watcher else ():
            tended.start_watching()

    # Roots and workspaces

    def _set_roots(self) -> None:
        loaded = self.environment.settings
        wanted = [loaded.root_for(path, self._layout) for path in self._given]
        for root in loaded.roots:
            if root.path not in self._passed_over and root.path not in self._given:
                wanted.append(root._replace(layout=self._layout) if self._layout and not self._given else root)
        kept = [followed for followed in self.roots if followed.root in wanted]
        fresh = [FollowedRoot(root, loaded.custom) for root in wanted if all(root != other.root for other in kept)]
        self.roots = sorted([*kept, *fresh], key=lambda followed: followed.real_path)

    def _follow_roots(self) -> None:
        wanted: dict[str, tuple[str, Root]] = {}
        for followed in self.roots:  # A root inside another comes later, so its settings win.
            followed.refresh()
            wanted.update(
                {path: (name, followed.root) for path, name in followed.workspaces.items() if followed.present}
            )
        for path, tended in list(self.tended.items()):
            name, root = wanted.get(path, ("", None))
            workspace = tended.workspace
            if (
                root is None
                or (name, root.options) != (workspace.layout.name, workspace.options)
                or not tended.is_in_place()
            ):
                self._let_go(path)
        for path in wanted.keys() - self.tended.keys():
            with suppress(OSError):  # It is missing, and `status` says so.
                self._take_on(path, wanted[path][0], wanted[path][1].options)

    def _take_on(self, path: str, layout: str, options: dict[str, Any]) -> None:
        tended = LiveWorkspace(
            path, layout, options, self._services, self._compressed.get(path, self.environment.clock())
        )
        tended.set_paused(self.is_paused(path))
        tended.start_watching()
        policy = tended.workspace.policy
        self._scheduler.add(path, policy.rescan_every, tended.rescan, policy.compress_schedule, tended.compress_if_due)
        self.tended = {**self.tended, path: tended}
        log.info("%s: keeping this %s workspace", printable(path), layout)

    def _let_go(self, path: str) -> None:
        self._save_compression_times()
        tended = self.tended[path]
        self.tended = {other: kept for other, kept in self.tended.items() if other != path}
        if not self.stopping:
            self._scheduler.remove(path)
            log.info("%s: no longer kept", printable(path))
        tended.close()

    # Commands

    def reload(self, added: str | None = None, removed: str | None = None) -> None:
        """Take on new settings. Bad ones raise, and the old ones stay in force."""
        try:
            loaded = settings.load(self.places)
            if self._layout:
                loaded.check_layout(self._layout)
        except UsageError as error:
            cause = str(error).removeprefix(f"{self.places.settings}: ")
            fix = "The old settings stay in force until you correct it and run `runclerk reload`."
            self.settings_finding = Finding("bad-settings", self.places.settings, cause, fix)
            raise
        with self._lock:
            self.settings_finding = None
            if loaded.custom != self.environment.settings.custom:
                self.roots = []
                self._follow_roots()
            self.environment.settings = loaded
            self._passed_over = {path for path in self._passed_over if os.path.realpath(path) != added}
            self._given = [path for path in self._given if os.path.realpath(path) != removed]
            self._set_roots()
            self.tick()
            for tended in self.tended.values():
                tended.rescan()
        log.info("the settings were reloaded")

    def is_paused(self, path: str) -> bool:
        """The rule for the nearest folder around it decides."""
        return (
            self._pauses[max(around, key=len)]
            if (around := [rule for rule in self._pauses if is_within(path, rule)])
            else False
        )

    def set_paused(self, path: str | None, paused: bool) -> list[str]:
        with self._lock:
            folder = path or "/"
            places = [*self.tended, *(followed.real_path for followed in self.roots)]
            if path and not any(is_within(place, path) for place in places):
                raise UsageError(f"the daemon keeps no workspace at or under {path}; `runclerk status` lists them")
            self._pauses = {rule: value for rule, value in self._pauses.items() if not is_within(rule, folder)}
            if self.is_paused(folder) != paused:
                self._pauses[folder] = paused
            self.places.write_state("paused", {"paths": self._pauses})
            affected = [tended for tended in self.tended.values() if is_within(tended.path, folder)]
        for tended in affected:
            tended.set_paused(paused)
            tended.claim()
        return sorted(tended.path for tended in affected)

    def stop(self) -> None:
        self.stopping = True
        self._services.ask_for_tick(0)

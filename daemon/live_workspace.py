"""A workspace under the daemon: turns its events into tasks, and carries those out."""

import errno
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from runclerk.daemon.hash_pool import HashPool
from runclerk.daemon.live_hasher import LiveHasher
from runclerk.daemon.queue import Lane, Task, WorkQueue
from runclerk.daemon.watch.protocol import Watcher
from runclerk.engine.reconcile import reconcile
from runclerk.engine.record import Outcome
from runclerk.engine.workspace import Environment, Workspace
from runclerk.handlers import overview
from runclerk.model.mode import Mode
from runclerk.schemas.cron import next_time
from runclerk.schemas.errors import Cancelled, Finding, Problem, finding_for
from runclerk.schemas.text import printable
from runclerk.storage.activity import Action
from runclerk.storage.digests import Checkpoint
from runclerk.storage.folder import joined, stamp_of
from runclerk.storage.listing import SIDECAR, Watch

log = logging.getLogger("runclerk")
_WORKSPACE = "/"
_SURVEY, _RESCAN, _TEND = "/survey", "/rescan", "/tend"
_MODE = Mode(live=True)
_PARTIAL_DELAY, _GROWING_DELAY, _STRUCTURE_DELAY = 0.01, 0.5, 0.005
_RUN_SHARE, _RUN_BURST = 0.25, 3.0
"""A run's passes may take this share of the time, after a burst of so many seconds."""
_RELOCK_QUIET = 0.5
WATCH_SYSCTL = "fs.inotify.max_user_watches"


@dataclass
class DaemonServices:
    """What the daemon gives each of its workspaces."""

    environment: Environment
    queue: WorkQueue["LiveWorkspace"]
    pool: HashPool
    watcher: Watcher | None
    on_actions: Callable[[tuple[Action, ...]], None]
    ask_for_tick: Callable[[float], None]


class LiveWorkspace:
    def __init__(
        self, path: str, layout: str, options: dict[str, Any], machinery: DaemonServices, last_compression: float
    ) -> None:
        self.path, self._services, self._queue = path, machinery, machinery.queue
        self.hasher = LiveHasher(machinery.pool, self._on_hashed, self._stop_if_held)
        self.workspace = Workspace(path, layout, options, machinery.environment, self.hasher)
        self.workspace.load_records()
        self.identity = os.fstat(self.workspace.top.descriptor)
        self.polling = False
        self.paused = False
        self.overview_behind = False
        self.last_compression = last_compression
        self.next_compression = next_time(self.workspace.policy.compress_schedule, last_compression)
        self.lock_finding: Finding | None = None
        self.watch_finding: Finding | None = None
        self._turn = threading.RLock()
        """Held while the workspace is lent, locked or closed."""
        self._held, self._closed = True, False
        self._unscanned: set[str] | None = None
        self._owed: set[str] = set()
        self._round_began: float | None = None
        self._debts: dict[str, float] = {}
        self._tend_delay = 0.05
        self._overview_stamps: object = None
        self._last_event = 0.0
        self._queue.hold(self)

    # Ownership

    def _hold(self) -> None:
        self._held = True
        self._queue.hold(self)

    def _stop_if_held(self) -> None:
        if self._held:
            raise Cancelled

    def claim(self, timeout: float = 0) -> None:
        """Lock the workspace and start work, unless it is paused or lent. Also mends a deleted `.runclerk/`."""
        if not self._turn.acquire(blocking=False):
            return
        try:
            sidecar = self.workspace.sidecar
            if self._closed or self.paused or (not self._held and sidecar.intact()):
                return
            self._hold()
            if not sidecar.intact():
                if sidecar.owned and time.monotonic() - self._last_event < _RELOCK_QUIET:
                    self._services.ask_for_tick(_RELOCK_QUIET)  # It may be going in an `rm -r`.
                    return
                self.workspace.acquire(timeout=timeout, sign=True)
            self.lock_finding, self._held = None, False
            self._put(_RESCAN, Lane.SCAN)
            self._queue.release(self)
        except Problem as problem:
            self.lock_finding = problem.finding
            if timeout:
                raise
        except OSError as error:
            self.lock_finding = finding_for(error, f"{self.path}/{SIDECAR}", "set it up")
        finally:
            self._turn.release()

    def set_paused(self, paused: bool) -> None:
        """Pausing returns once writing has stopped."""
        if paused != self.paused:
            with self._turn:
                self.paused = paused
                if paused:
                    self._hold()

    @contextmanager
    def lent(self) -> Iterator[None]:
        """Let a command own the workspace for a while. Events are still collected."""
        try:
            with self._turn:
                self._hold()
                self.workspace.release()
                self.workspace.environment.cache.flush()
                try:
                    yield
                finally:
                    self.workspace.load_records()
        finally:
            self.claim()

    def close(self) -> None:
        self._closed = True
        self._hold()
        if watcher := self._services.watcher:
            watcher.remove(self)
        self._queue.drop(self)
        self.workspace.close()

    # Watching

    def start_watching(self) -> None:
        watcher = self._services.watcher
        self.polling, self.watch_finding = watcher is None, None
        if watcher:
            watcher.add(self)
        self._put(_RESCAN, Lane.SCAN)

    def rescan(self) -> None:
        if self.watch_finding:
            self.start_watching()  # The limit may have been raised.
        self._put(_RESCAN, Lane.SCAN)

    def _watching(self, run: str | None) -> AbstractContextManager[Watch | None]:
        watcher = self._services.watcher
        return watcher.scanning(self, run) if watcher and not self.polling else nullcontext()

    def on_watch_failure(self, error: OSError) -> None:
        if error.errno == errno.EACCES:
            return  # The scan reports the folder itself.
        message, fix = (
            f"it cannot be watched ({error.strerror}), so it is polled",
            "Restart runclerk to try again.",
        )
        if error.errno == errno.ENOSPC:
            message = f"the limit on watched folders ({WATCH_SYSCTL}) is reached, so it is polled"
            fix = f"Raise it, as with `sudo sysctl {WATCH_SYSCTL}=524288`, then run `runclerk reload`."
        self.polling, self.watch_finding = True, Finding("watch-limit", self.path, message, fix)
        log.warning("%s: %s", printable(self.path), message)
        if watcher := self._services.watcher:
            watcher.remove(self)  # Other programs need watches too.
        self._put(_RESCAN, Lane.SCAN, self.workspace.policy.poll_every)

    def on_events_lost(self) -> None:
        log.warning("%s: events were lost, so it is scanned again", printable(self.path))
        self._put(_RESCAN, Lane.SCAN)

    def on_run_event(self, run: str, prefix: str, name: str, *, is_folder: bool, partial: bool) -> bool:
        self._last_event = now = time.monotonic()
        delay = _PARTIAL_DELAY if partial else 0.0
        urgent = is_folder or not (
            self.workspace.ignore.file(prefix, name)
            or self.hasher.goes_on_growing(f"{self.workspace.top.path_of(run)}/{prefix}{name}")
        )
        delay = max(delay if urgent else _GROWING_DELAY, self._debts.get(run, 0) - now)
        self._put(run, Lane.EVENT if urgent else Lane.TIMER, delay)
        return urgent

    def on_structure_event(self, folder: str, name: str, *, is_folder: bool) -> bool:
        self._last_event = time.monotonic()
        workspace = self.workspace
        if not name or (folder, name) == (".", SIDECAR):
            self._services.ask_for_tick(0)
        elif is_folder and folder in workspace.containers and workspace.layout.is_run_name(folder, name):
            workspace.register(joined(folder, name))
            self._put(joined(folder, name), Lane.EVENT)
        elif is_folder:
            self._put(_SURVEY, Lane.EVENT, _STRUCTURE_DELAY)
            if name.startswith("."):
                self._services.ask_for_tick(0.5)  # It may be another workspace.
        elif folder == "." and name in (overview.NAME, overview.OTHER_NAME):
            self._put(_TEND + name, Lane.TIMER, self._tend_delay)
        else:
            if workspace.layout.notices(folder, name):
                self._put(_SURVEY, Lane.TIMER, self._tend_delay)
            return False
        return True

    def on_path_event(self, relative: str, *, is_folder: bool) -> None:
        parts = relative.split("/")
        if parts[0] == SIDECAR and len(parts) > 1:
            return
        for length in range(len(parts)):
            if (run := "/".join(parts[:length]) or ".") in self.workspace.runs:
                prefix = "".join(f"{part}/" for part in parts[length:-1])
                self.on_run_event(run, prefix, parts[-1], is_folder=is_folder, partial=False)
                return
        if (folder := "/".join(parts[:-1]) or ".") in self.workspace.structure:
            self.on_structure_event(folder, "" if relative == "." else parts[-1], is_folder=is_folder)

    def _on_hashed(self, run_path: str) -> None:
        self._put(os.path.relpath(run_path, self.path), Lane.EVENT)

    # Tasks

    def _put(self, name: str, lane: Lane, delay: float = 0) -> None:
        if not self._closed:
            group = _WORKSPACE if name.startswith("/") else self.workspace.layout.key(name)
            self._queue.put(Task(self, group, name), lane, delay)

    def is_in_place(self) -> bool:
        try:
            return os.path.samestat(os.stat(self.path), self.identity)
        except OSError:
            return False

    def work(self, name: str, lane: Lane, heartbeat: Checkpoint) -> None:
        def checkpoint() -> None:
            heartbeat()
            self._stop_if_held()

        if self._closed:
            return
        if not (self.is_in_place() and self.workspace.sidecar.intact()):
            self._services.ask_for_tick(0)  # That closes the workspace, or locks and rescans it.
            self._put(name, lane, 1)
        elif name in (_SURVEY, _RESCAN):
            self._survey(everything=name == _RESCAN)
        elif name == _TEND:
            self._tend(checkpoint)
        elif name.startswith(_TEND):
            if self._stamp_overview() != self._overview_stamps:  # It was not runclerk's own write.
                self._survey(everything=False)
        else:
            self._reconcile(name, lane, checkpoint)

    def _survey(self, *, everything: bool) -> None:
        workspace = self.workspace
        with self._watching(None) as watch:
            due = workspace.survey(_MODE, watch)
        due |= set(workspace.runs) if everything else set()
        if self._unscanned is None:
            self._unscanned = set(due)
        for relative in sorted(due):
            self._put(relative, Lane.SCAN if everything or len(due) > 20 else Lane.EVENT)
        self._put(_TEND, Lane.TIMER, self._tend_delay)
        if everything and self.polling:  # Polling may take about a tenth of the time.
            self._put(_RESCAN, Lane.SCAN, max(workspace.policy.poll_every, len(due) / 200))

    def _reconcile(self, relative: str, lane: Lane, checkpoint: Checkpoint) -> None:
        workspace, started = self.workspace, time.monotonic()
        mode = _MODE._replace(compress=lane is Lane.HEAVY)
        with self._watching(relative) as watch:
            outcome = reconcile(workspace, relative, mode, checkpoint, watch)
        is_new = relative not in workspace.records
        changed = workspace.absorb(outcome, mode)
        self._services.on_actions(outcome.actions)
        if lane is not Lane.HEAVY and lane is not Lane.SCAN:
            ended = time.monotonic()
            debt = max(self._debts.get(relative, 0), started - _RUN_BURST / _RUN_SHARE)
            self._debts[relative] = debt + (ended - started) / _RUN_SHARE
        self._follow_up(outcome, lane, is_new)
        if self._unscanned:
            self._unscanned.discard(relative)
            changed = changed or not self._unscanned
        if changed:
            self.overview_behind = True
            self._put(_TEND, Lane.TIMER, self._tend_delay)

    def _follow_up(self, outcome: Outcome, lane: Lane, is_new: bool) -> None:
        workspace, relative, record = self.workspace, outcome.relative, outcome.record
        for other in workspace.namesakes(relative) if record is None or is_new else ():
            self._put(other, Lane.EVENT)
        if outcome.follow:
            self._put(outcome.follow, Lane.EVENT)
            if relative in self._owed:
                self._owed.add(outcome.follow)
                self._put(outcome.follow, Lane.HEAVY)
        if record is None or (lane is Lane.HEAVY and (record.compress_at is None or record.wake is None)):
            self._owed.discard(relative)
        if record and (times := [when for when in (record.wake, record.expires) if when is not None]):
            delay = max(min(times) - workspace.clock() + 0.001, self._debts.get(relative, 0) - time.monotonic())
            is_owed = relative in self._owed
            if is_owed and lane is Lane.HEAVY:
                self._put(relative, Lane.HEAVY, delay)
            if not (is_owed and record.failures):  # A pass without compression would succeed, and end the back-off.
                self._put(relative, Lane.TIMER, delay)
        if workspace.displaced.crowded:
            self._sweep_displaced()

    def _sweep_displaced(self) -> None:
        for relative in self.workspace.displaced.sweep():
            self._put(relative, Lane.EVENT)

    def _stamp_overview(self) -> object:
        statuses = map(self.workspace.top.stat, (overview.NAME, overview.OTHER_NAME))
        return [status and stamp_of(status) for status in statuses]

    def _tend(self, checkpoint: Checkpoint) -> None:
        if self.scanning:
            return  # An overview of some of the runs would be wrong. The end of the scan asks again.
        started, self.overview_behind = time.thread_time(), False
        try:
            context = self.workspace.workspace_chores(_MODE, checkpoint)
        except Cancelled:
            return  # Work resumes with a rescan.
        self._overview_stamps = self._stamp_overview()
        self._tend_delay = min(5, max(0.05, 25 * (time.thread_time() - started)))
        self._services.on_actions(tuple(context.actions))
        if context.wake is not None:
            self._put(_TEND, Lane.TIMER, context.wake - self.workspace.clock() + 0.001)
        self.compress_if_due()

    # The clock

    @property
    def scanning(self) -> bool:
        return self._unscanned is None or bool(self._unscanned)

    def compress_if_due(self) -> None:
        """Begin a round of compression, once, however many scheduled times have passed."""
        now = self.workspace.clock()
        if now < self.next_compression or self.scanning or self._held:
            return
        self.next_compression = next_time(self.workspace.policy.compress_schedule, now)
        self._round_began = now
        for relative, record in list(self.workspace.records.items()):
            if record.compress_at is not None and record.compress_at <= now:
                self._owed.add(relative)
                self._put(relative, Lane.HEAVY)

    def tick(self) -> None:
        self.claim()
        self.compress_if_due()
        if self._round_began and not self._owed:
            self.last_compression, self._round_began = self._round_began, None
        if self._debts:
            horizon = time.monotonic() - _RUN_BURST / _RUN_SHARE
            self._debts = {relative: debt for relative, debt in list(self._debts.items()) if debt > horizon}
        self.hasher.forget_old()
        if self.workspace.sidecar.rescues_changed():
            self._put(_TEND, Lane.TIMER)
        if len(self.workspace.displaced) and not self._held:
            self._sweep_displaced()

    def findings(self) -> list[Finding]:
        return [*filter(None, (self.lock_finding, self.watch_finding)), *self.workspace.findings()]

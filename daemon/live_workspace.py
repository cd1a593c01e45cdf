"""A workspace under the daemon: carries out its tasks, and queues those that follow from each."""

import os
import time
from typing import Any

from runclerk.daemon.compression_rounds import CompressionRounds
from runclerk.daemon.event_router import EventRouter
from runclerk.daemon.live_hasher import LiveHasher
from runclerk.daemon.ownership import Ownership
from runclerk.daemon.pacing import Pacing
from runclerk.daemon.queue import Lane
from runclerk.daemon.tasks import (
    CHECK_OVERVIEW,
    LIST_RUNS,
    OWN_FILES,
    RESCAN,
    WORKSPACE_PASS,
    DaemonServices,
    Tasks,
)
from runclerk.engine import extra_versions
from runclerk.engine.outcomes import apply_outcomes, load_records
from runclerk.engine.reconcile import reconcile
from runclerk.engine.record import Record
from runclerk.engine.run_listing import list_runs
from runclerk.engine.workspace import Workspace
from runclerk.engine.workspace_pass import workspace_pass
from runclerk.git import check_ignore, repositories
from runclerk.handlers import overview
from runclerk.model.mode import Mode
from runclerk.schemas.errors import Busy, Cancelled, Finding, Problem
from runclerk.storage.digests import Checkpoint
from runclerk.storage.folder import Stamp, stamp_of

_MODE = Mode(live=True)
_MOST_URGENT_RUNS = 20
"""If listing the runs finds more than this many due, they go to the lane of scans.

That way, events do not wait behind them.
"""


def _repository_stamp(path: str) -> Stamp | None:
    """Return the stamp of git's settings file, or None outside a repository.

    That file is new with each `git init`, and seldom changes otherwise.
    """
    repository = repositories.ignoring_repository_of(path)
    return repository and repositories.stamp_at(f"{repository.common_folder}/config")


class LiveWorkspace:
    """One managed workspace, with its lock, its events and its tasks."""

    def __init__(
        self,
        path: str,
        layout: str,
        options: dict[str, Any],
        services: DaemonServices,
        last_compression: float,
    ) -> None:
        self._services = services
        self.hasher = LiveHasher(services.pool, self._on_hashed, lambda: self._tasks.stop_if_held())
        workspace = self.workspace = Workspace(
            path, layout, options, services.environment, self.hasher
        )
        self.path = workspace.path
        load_records(workspace)
        self._tasks = Tasks(services.queue, self, workspace.layout.key)
        self._pacing = Pacing(workspace)
        self.ownership = Ownership(workspace, self._tasks, self._ask_for_tick)
        self.router = EventRouter(
            workspace, self._tasks, self._pacing, self.hasher, services, self._ask_for_tick
        )
        self.compression = CompressionRounds(workspace, self._tasks, last_compression)
        self.overview_behind = False
        self._unscanned: set[str] | None = None
        """The runs of the first listing that have not had their pass."""
        self._overview_stamps: object = None
        self.repository_stamp = _repository_stamp(self.path)
        self._git_version: tuple[object, object] = None, None
        self._to_recheck: set[str] = set()

    def close(self) -> None:
        self.router.stop()
        self._tasks.close()
        self.workspace.close()

    @property
    def scanning(self) -> bool:
        """Return True until every run of the first listing has had its pass."""
        return self._unscanned is None or bool(self._unscanned)

    @property
    def is_up_to_date(self) -> bool:
        """Return whether the records are as the files are, apart from any task that is due."""
        is_blind = self.scanning or self._tasks.held or self.router.polling
        records = list(self.workspace.table.records.values())
        is_deferred = any(record.deferred_since or not record.identity for record in records)
        return not (is_blind or self._pacing.has_changes or is_deferred)

    def findings(self) -> list[Finding]:
        return [
            *filter(None, (self.ownership.finding, self.router.finding)),
            *self.workspace.findings(),
        ]

    def rescan(self) -> None:
        if self.router.finding:
            self.router.start()  # The limit on watches may have been raised.
        self._tasks.put(RESCAN, Lane.SCAN)

    def on_agent_change(self, relative: str) -> None:
        self._tasks.put(relative, Lane.TIMER)

    def notice_new_repository(self) -> None:
        """Queue a workspace pass if a repository has appeared around the workspace.

        After a `git init`, runclerk's files have to be hidden before the first `git add`.
        """
        before = self.repository_stamp
        self.repository_stamp = _repository_stamp(self.path)
        if self.repository_stamp not in (None, before):
            self._tasks.put(WORKSPACE_PASS, Lane.TIMER)

    def on_compression_due(self) -> None:
        """Begin a round of compression, or have one begin after a scan or a pause."""
        self.compression.is_due = True
        self._services.awake.add(self)
        self.compress_if_due()

    def compress_if_due(self) -> None:
        if not self.scanning:
            self.compression.begin_if_due()

    def _ask_for_tick(self, delay: float) -> None:
        self._services.awake.add(self)
        self._services.ask_for_tick(delay)

    def tick(self) -> None:
        """Notice what no event reports.

        There is a tick after each task, and then for as long as one may find work.
        """
        workspace = self.workspace
        if len(workspace.displaced) or any(
            finding.code == "rescued" for finding in workspace.own_record.findings
        ):
            self._services.awake.add(self)
        self.ownership.claim()
        self.compress_if_due()
        self.compression.end_if_done()
        self._pacing.forget_old()
        self.hasher.forget_old()
        if self.workspace.sidecar.rescues_changed():
            self._tasks.put(WORKSPACE_PASS, Lane.TIMER)
        if len(self.workspace.displaced) and not self._tasks.held:
            self._sweep_displaced()
        if not (self._tasks.held or self.scanning):
            self._check_retired()

    def _check_retired(self) -> None:
        """Queue the runs whose swapped-out files have been written to. No event reports that."""
        for relative in self.workspace.retired.check(self.workspace.table.runs):
            self._tasks.put(relative, Lane.TIMER)
        if self.workspace.retired.has_any:
            self._services.awake.add(self)

    def work(self, name: str, lane: Lane, heartbeat: Checkpoint) -> None:
        try:
            self._work(name, lane, heartbeat)
        finally:
            self._services.awake.add(self)

    def _work(self, name: str, lane: Lane, heartbeat: Checkpoint) -> None:
        def checkpoint() -> None:
            heartbeat()
            self._tasks.stop_if_held()

        if self._tasks.closed:
            return
        if not (self.workspace.is_in_place() and self.workspace.sidecar.intact()):
            self._ask_for_tick(0)  # That closes the workspace, or locks and rescans it.
            self._tasks.put(name, lane, 1)
        elif name in (LIST_RUNS, RESCAN):
            self._list_runs(everything=name == RESCAN)
        elif name == WORKSPACE_PASS:
            self._workspace_pass(checkpoint)
        elif name == OWN_FILES:
            self._keep_own_files()
        elif name == CHECK_OVERVIEW:
            if self._stamp_overview() != self._overview_stamps:
                self._list_runs(everything=False)
        else:
            left = self._quiet_left(name, lane)
            if left:
                settled, until_next = self._pacing.take_settled_texts(name)
                if settled:
                    extra_versions.keep_files(self.workspace, name, settled, _MODE)
                self._tasks.put(name, lane, min(left, until_next) + 0.001)
            else:
                self._reconcile(name, lane, checkpoint)

    def _keep_own_files(self) -> None:
        """Store their versions now. The workspace pass, which reports on them, waits for quiet."""
        own = extra_versions.keep_own_files(self.workspace, _MODE)
        if own and own.again and own.wake:
            self._tasks.put(OWN_FILES, Lane.TIMER, own.wake - own.now + 0.001)
        self._tasks.put(WORKSPACE_PASS, Lane.TIMER, self._pacing.workspace_pass_delay)

    def _list_runs(self, *, everything: bool) -> None:
        with self.router.watching(None) as watch:
            due = list_runs(self.workspace, _MODE, watch)
        if everything:
            due |= set(self.workspace.table.runs)
        if self._unscanned is None:
            self._unscanned = set(due)
            self._services.place_agents()  # No first pass may move a run from under its agent.
        if everything:
            self._recheck_withheld(with_index=True)
        lane = Lane.SCAN if everything or len(due) > _MOST_URGENT_RUNS else Lane.EVENT
        for relative in sorted(due):
            self._tasks.put(relative, lane)
        self._tasks.put(WORKSPACE_PASS, Lane.TIMER, self._pacing.workspace_pass_delay)
        if everything and self.router.polling:
            self._tasks.put(RESCAN, Lane.SCAN, self._pacing.poll_delay(len(due)))

    def _recheck_withheld(self, *, with_index: bool) -> None:
        """Queue the runs with withheld jobs, if git's ignore rules or its index have changed."""
        records = list(self.workspace.table.records.items())
        withheld = [relative for relative, record in records if record.stays or record.ignore_lines]
        repository = repositories.ignoring_repository_of(self.path) if withheld else None
        if repository is None:
            return
        try:
            rules = check_ignore.version(repository, *map(self.workspace.top.path_of, withheld))
        except (OSError, Problem, Busy):
            return  # The workspace pass reports what is wrong with the exclude file.
        index_stamp = repository.index_stamp if with_index else self._git_version[1]
        version = rules, index_stamp
        if version != self._git_version:
            self._git_version = version
            self._to_recheck.update(withheld)
            for relative in withheld:
                self._tasks.put(relative, Lane.SCAN)

    def _quiet_left(self, relative: str, lane: Lane) -> float:
        record = self.workspace.table.records.get(relative)
        if self.compression.is_only_turn(relative, lane):
            return 0
        if lane is Lane.TIMER and record and record.has_journal:
            return 0
        return self._pacing.quiet_left(relative)

    def _reconcile(self, relative: str, lane: Lane, checkpoint: Checkpoint) -> None:
        """Give one run its pass, and queue the tasks that follow from it."""
        started = time.monotonic()
        changes = self._pacing.take_changes(relative)
        follows_events = lane in (Lane.EVENT, Lane.TIMER)
        if not follows_events or self.router.polling:
            changes = changes._replace(paths=None)
        if self.compression.is_only_turn(relative, lane):
            changes = changes._replace(overdue=True)
        if relative in self._to_recheck:
            self._to_recheck.discard(relative)
            changes = changes._replace(git_changed=True)
        mode = _MODE._replace(compress=lane is Lane.HEAVY)
        with self.router.watching(relative) as watch:
            outcome = reconcile(self.workspace, relative, mode, checkpoint, watch, changes)
        applied = apply_outcomes(self.workspace, [outcome], mode)
        self._services.on_actions(outcome.actions)
        if follows_events:
            self._pacing.charge_pass(relative, started)
        for other in applied.follow_ups:
            self._pacing.note_change(other, None, urgent=other == outcome.follow)
            self._tasks.put(other, Lane.EVENT)
        self.compression.note(outcome, lane)
        if outcome.record:
            self._schedule_wake(relative, outcome.record, lane)
        else:
            self.router.forget(relative)
            self._tasks.cancel_timer(relative)
        is_no_run = outcome.record and outcome.record.identity and not outcome.record.summary
        layout = self.workspace.layout
        # A folder that has become a group has just lost its watch as a run, and needs another.
        if relative in layout.run_places.groups or (
            is_no_run and layout.groups_runs(self.workspace.top, relative)
        ):
            self._tasks.put(LIST_RUNS, Lane.EVENT)
        if self.workspace.displaced.crowded:
            self._sweep_displaced()
        ends_first_scan = False
        if self._unscanned and not (outcome.record and outcome.record.deferred_since):
            self._unscanned.discard(relative)
            ends_first_scan = not self._unscanned
        if applied.overview_changed or ends_first_scan:
            self.overview_behind = True
            self._tasks.put(WORKSPACE_PASS, Lane.TIMER, self._pacing.workspace_pass_delay)

    def _schedule_wake(self, relative: str, record: Record, lane: Lane) -> None:
        times = [when for when in (record.wake, record.expires) if when is not None]
        if not times:
            return
        delay = max(min(times) - self.workspace.clock() + 0.001, self._pacing.rest_left(relative))
        awaits_compression = relative in self.compression.pending
        if awaits_compression and lane is Lane.HEAVY:
            self._tasks.put(relative, Lane.HEAVY, delay)
        # A pass that skips compression would end the back-off.
        if not (awaits_compression and record.failures):
            self._tasks.put(relative, Lane.TIMER, delay)

    def _on_hashed(self, run_path: str) -> None:
        self._tasks.put(os.path.relpath(run_path, self.path), Lane.EVENT)

    def _sweep_displaced(self) -> None:
        for relative in self.workspace.displaced.sweep():
            self._tasks.put(relative, Lane.EVENT)

    def _stamp_overview(self) -> object:
        statuses = map(self.workspace.top.stat, (overview.NAME, overview.OTHER_NAME))
        return [status and stamp_of(status) for status in statuses]

    def _workspace_pass(self, checkpoint: Checkpoint) -> None:
        if self.scanning:
            # An overview of only some of the runs would be wrong. The end of the scan asks again.
            return
        left = self._pacing.workspace_quiet_left()
        if left:
            self._tasks.put(WORKSPACE_PASS, Lane.TIMER, left + 0.001)
            return
        started = time.thread_time()
        self.overview_behind = False
        try:
            context = workspace_pass(self.workspace, _MODE, checkpoint)
        except Cancelled:
            return  # Work resumes with a rescan.
        self._overview_stamps = self._stamp_overview()
        if self.workspace.ignore_lines():
            self._recheck_withheld(with_index=False)
        self._pacing.charge_workspace_pass(time.thread_time() - started)
        self._services.on_actions(tuple(context.actions))
        if context.wake is not None:
            self._tasks.put(
                WORKSPACE_PASS, Lane.TIMER, context.wake - self.workspace.clock() + 0.001
            )
        self.compress_if_due()

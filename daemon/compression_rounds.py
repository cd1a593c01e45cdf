"""Scheduled compression in one workspace."""

from runclerk.daemon.queue import Lane
from runclerk.daemon.tasks import Tasks
from runclerk.engine.record import Outcome
from runclerk.engine.workspace import Workspace


class CompressionRounds:
    """Tracks a round of compression, which lasts until each run that was due has had its turn."""

    def __init__(self, workspace: Workspace, tasks: Tasks, last: float) -> None:
        self._workspace = workspace
        self._tasks = tasks
        self.last = last
        """When the last complete round began."""
        self.is_due = False
        """Set by the scheduler."""
        self.pending: set[str] = set()
        self._began: float | None = None

    def begin_if_due(self) -> None:
        """Queue each run that has output to compress, if a round is due and may begin."""
        if not self.is_due or self._tasks.held:
            return
        now = self._workspace.clock()
        self.is_due = False
        self._began = now
        for relative, record in list(self._workspace.table.records.items()):
            if record.compress_at is not None and record.compress_at <= now:
                self._add(relative)

    def _add(self, relative: str) -> None:
        self.pending.add(relative)
        self._tasks.put(relative, Lane.HEAVY)

    def is_only_turn(self, relative: str, lane: Lane) -> bool:
        """Return whether this is an active run's one compressing pass of the round.

        An active run may never be quiet, so under `compress_active` it gets one pass a round, with
        no wait.
        """
        record = self._workspace.table.records.get(relative) if lane is Lane.HEAVY else None
        is_active = (
            record is not None and record.summary is not None and not record.summary.finished
        )
        return is_active and self._workspace.settings.compress_active

    def note(self, outcome: Outcome, lane: Lane) -> None:
        """Update the round after a pass over a run.

        A run stays in the round through a move, and until a compressing pass leaves nothing to wait
        for.
        """
        record = outcome.record
        if outcome.follow and outcome.relative in self.pending:
            self._add(outcome.follow)
        is_done = record is None or (
            lane is Lane.HEAVY and (record.compress_at is None or record.wake is None)
        )
        if is_done or self.is_only_turn(outcome.relative, lane):
            self.pending.discard(outcome.relative)

    def end_if_done(self) -> None:
        if self._began and not self.pending:
            self.last = self._began
            self._began = None

"""When a workspace's passes run: after its runs have been quiet, and within a share of the time."""

import threading
import time
from dataclasses import dataclass, field

from runclerk.engine.quiet import longest_wait
from runclerk.engine.record import Changes
from runclerk.engine.workspace import Workspace

_MOST_PATHS = 512
"""Past this many changed files, a whole scan is as cheap."""
_RUN_SHARE = 0.25
"""A run's passes may take this share of the time, once they have used up `_RUN_BURST`."""
_RUN_BURST = 3.0
"""Seconds of passes over one run that need no rest."""
_WORKSPACE_PASS_SHARE = 0.04
_SHORTEST_WORKSPACE_DELAY = 0.05
_LONGEST_WORKSPACE_DELAY = 5.0
_RUNS_POLLED_A_SECOND = 200


@dataclass(slots=True)
class _Pending:
    first: float
    last: float
    paths: set[str] | None = field(default_factory=set)
    urgent: bool = False
    texts: dict[str, float] = field(default_factory=dict)
    """When each changed file that has a history was last written."""


class Pacing:
    """Decides how long each pass in one workspace has to wait.

    Times are monotonic. The watcher's thread notes events, and the workers ask.
    """

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._pending: dict[str, _Pending] = {}
        self._busy_until: dict[str, float] = {}
        self._lock = threading.Lock()
        self._last_event = 0.0
        self._workspace_pass_put_off_since: float | None = None
        self.workspace_pass_delay = _SHORTEST_WORKSPACE_DELAY

    @property
    def has_changes(self) -> bool:
        return bool(self._pending)

    def note_event(self) -> None:
        self._last_event = time.monotonic()

    def note_change(self, run: str, path: str | None, *, urgent: bool = False) -> None:
        """Record that `path` in the run has changed; with None, that anything may have.

        An `urgent` pass does not wait for quiet.
        """
        now = self._last_event = time.monotonic()
        with self._lock:
            pending = self._pending.get(run) or self._pending.setdefault(run, _Pending(now, now))
            pending.last = now
            pending.urgent = pending.urgent or urgent
            if path is None or pending.paths is None or len(pending.paths) >= _MOST_PATHS:
                pending.paths = None
            else:
                pending.paths.add(path)

    def note_text(self, run: str, path: str) -> None:
        """Record that the change just noted was to a file that has a history."""
        with self._lock:
            pending = self._pending.get(run)
            if pending and (path in pending.texts or len(pending.texts) < _MOST_PATHS):
                pending.texts[path] = pending.last

    def take_settled_texts(self, run: str) -> tuple[list[str], float]:
        """Return the files to take versions of now, and the seconds until the next one settles.

        Once one has settled, all are returned: its text may have moved to one of the others.
        """
        quiet = self._workspace.settings.manifest_quiet
        now = time.monotonic()
        with self._lock:
            pending = self._pending.get(run) or _Pending(now, now)
            texts = pending.texts
            pending.texts = {path: when for path, when in texts.items() if when + quiet > now}
            left = min(pending.texts.values(), default=now) + quiet - now
            return list(texts) if len(pending.texts) < len(texts) else [], left

    def _overdue_at(self, run: str, pending: _Pending) -> float:
        record = self._workspace.table.records.get(run)
        wait = longest_wait(record.summary.artifacts if record and record.summary else 0)
        return pending.first + max(wait, self._workspace.settings.manifest_quiet)

    def quiet_left(self, run: str) -> float:
        """Return the seconds until the run has been quiet long enough, or changing too long."""
        pending = self._pending.get(run)
        quiet = self._workspace.settings.manifest_quiet
        if pending is None or pending.urgent or not quiet:
            return 0
        return max(0, min(pending.last + quiet, self._overdue_at(run, pending)) - time.monotonic())

    def take_changes(self, run: str) -> Changes:
        """Return what has changed since the last call.

        Call this before the pass looks at the run, so that no event falls between the two.
        """
        with self._lock:
            pending = self._pending.pop(run, None)
        if pending is None:
            return Changes(())
        overdue = pending.urgent or time.monotonic() >= self._overdue_at(run, pending)
        return Changes(pending.paths, overdue)

    def rest_left(self, run: str) -> float:
        """Return the seconds until a run that has used up its share may have another pass."""
        return self._busy_until.get(run, 0) - time.monotonic()

    def charge_pass(self, run: str, started: float) -> None:
        """Count the time since `started` against the run's share."""
        since = max(self._busy_until.get(run, 0), started - _RUN_BURST / _RUN_SHARE)
        self._busy_until[run] = since + (time.monotonic() - started) / _RUN_SHARE

    def forget_old(self) -> None:
        """Forget the runs whose earlier passes no longer count against their share."""
        horizon = time.monotonic() - _RUN_BURST / _RUN_SHARE
        if self._busy_until:
            self._busy_until = {
                run: until for run, until in list(self._busy_until.items()) if until > horizon
            }

    def workspace_quiet_left(self) -> float:
        """Return the seconds until the whole workspace is quiet, or has been changing too long.

        The overview waits for this.
        """
        now = time.monotonic()
        quiet = self._workspace.settings.manifest_quiet
        since = self._workspace_pass_put_off_since or now
        left = max(0, min(self._last_event + quiet, since + max(quiet, longest_wait(0))) - now)
        self._workspace_pass_put_off_since = since if left else None
        return left

    def charge_workspace_pass(self, cpu_seconds: float) -> None:
        """Set the delay before the next workspace pass from the cost of the last one."""
        self.workspace_pass_delay = min(
            _LONGEST_WORKSPACE_DELAY,
            max(_SHORTEST_WORKSPACE_DELAY, cpu_seconds / _WORKSPACE_PASS_SHARE),
        )

    def poll_delay(self, runs: int) -> float:
        """Return the seconds between polls, so that polling takes about a tenth of the time."""
        return max(self._workspace.settings.poll_every, runs / _RUNS_POLLED_A_SECOND)

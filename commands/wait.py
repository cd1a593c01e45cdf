"""`wait`: looks at one run's files until it has ended.

It takes no lock, so it works the same with or without a daemon.
"""

import math
import os
import time
from contextlib import ExitStack, closing, suppress

from runclerk.engine import batch
from runclerk.engine.run_listing import list_runs
from runclerk.engine.workspace import Workspace
from runclerk.git import repositories
from runclerk.layouts import same_run
from runclerk.layouts.same_run import Sighting
from runclerk.model.mode import QUICK_LOOK
from runclerk.model.state import Summary
from runclerk.schemas.errors import RunclerkError
from runclerk.schemas.text import duration

_SHORTEST_PAUSE = 0.2
_LONGEST_PAUSE = 2
_BUSY_SHARE = 0.01
_LONGEST_OPERATION = 3600
GONE_AFTER = 3.0
"""How many seconds a run may be missing before it counts as gone.

A checkout, or a tool that archives by copying, takes a run away for a moment.
"""


class TimedOut(RunclerkError):
    exit_code = 4


class _Follower:
    """Follows one run as it moves."""

    def __init__(self, workspace: Workspace, relative: str, stack: ExitStack) -> None:
        self.workspace = workspace
        self._stack = stack
        self.relative = relative
        self._inode = 0
        self._others = set(workspace.table.runs)

    def locate(self) -> bool:
        """Update `relative` to where the run is now, and return whether it was found."""
        if not self._reopen_if_replaced():
            return False
        workspace = self.workspace
        top = workspace.top
        list_runs(workspace, QUICK_LOOK)
        runs = dict(workspace.table.runs)
        is_in_place = runs.get(self.relative) == self._inode and workspace.has_run(self.relative)
        place: str | None = self.relative
        if not is_in_place:
            place = self._find({path: runs[path] for path in filter(workspace.has_run, runs)})
        if place is None:
            return False
        if runs[place] != self._inode:
            with suppress(OSError):  # While it is open, no new folder can be given its inode.
                self._stack.enter_context(top.child(place))
        self.relative = place
        self._inode = runs[place]
        return True

    def _reopen_if_replaced(self) -> bool:
        """Return whether the workspace is there. A branch switch may have made it anew."""
        if self.workspace.is_in_place():
            return True
        try:
            self.workspace = self._stack.enter_context(closing(self.workspace.reopened()))
        except (FileNotFoundError, NotADirectoryError):
            # If it was only renamed, its runs can still be followed.
            return os.fstat(self.workspace.top.descriptor).st_nlink > 0
        return True

    def _find(self, runs: dict[str, int]) -> str | None:
        """Return where the run is now.

        An archived run that was there from the start is another run.
        """
        layout = self.workspace.layout
        candidates = [
            Sighting(path, inode)
            for path, inode in runs.items()
            if path == self.relative
            or path not in self._others
            or not layout.run_places.is_archived(path)
        ]
        matches = same_run.matches(layout, Sighting(self.relative, self._inode), candidates)
        return matches[0].relative if matches else None


def _is_git_at_work(path: str) -> bool:
    """Return whether git is in the middle of a checkout or rebase, which may bring a run back."""
    repository = repositories.repository_of(path)
    operation = repository and repository.operation()
    return operation is not None and time.time() - operation.since < _LONGEST_OPERATION


def until_ended(workspace: Workspace, relative: str, timeout: float | None) -> Summary:
    """Wait until a run has finished, and return its summary.

    Raise TimedOut after `timeout` seconds, and RunclerkError if the run has gone.
    """
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    run = None
    gone_by = math.inf
    with ExitStack() as stack:
        follower = _Follower(workspace, relative, stack)
        while True:
            started = time.process_time()
            record = None
            is_there = follower.locate()
            workspace = follower.workspace
            if is_there:
                batch.reconcile_runs(workspace, [follower.relative], QUICK_LOOK)
                record = workspace.table.records.get(follower.relative)
            now = time.monotonic()
            path = workspace.top.path_of(follower.relative)
            # A folder without a summary counts at first: its agent may have yet to write in it.
            if record and (record.summary or not run):
                run = record.summary
                gone_by = math.inf
            elif _is_git_at_work(workspace.path):
                gone_by = math.inf
            else:
                gone_by = min(gone_by, now + GONE_AFTER)
            if run and run.finished:
                return run
            if now >= gone_by:
                raise RunclerkError(f"{path} has gone without ending")
            if now >= deadline:
                state = f"still {run.status}" if run else "not a run yet"
                raise TimedOut(f"{path} is {state} after {duration(timeout or 0)}")
            pause = min(
                _LONGEST_PAUSE, max(_SHORTEST_PAUSE, (time.process_time() - started) / _BUSY_SHARE)
            )
            time.sleep(min(pause, deadline - now))

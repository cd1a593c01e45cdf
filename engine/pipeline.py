"""The jobs of a pass over one run, in their order.

To add a job, write its function and give it a line in `JOBS`.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

from runclerk.engine import earlier_tidying
from runclerk.engine.duplicates import resolve_duplicates
from runclerk.engine.indexing import Indexer
from runclerk.engine.run_state import read_state
from runclerk.engine.workspace import Workspace
from runclerk.handlers import compression
from runclerk.handlers.events import job as events
from runclerk.handlers.manifest import leftover_manifests
from runclerk.handlers.relocation import job as relocation
from runclerk.layouts.base import Layout
from runclerk.model.context import RunContext
from runclerk.model.run import measure_quiet
from runclerk.storage.folder import wrong_kind
from runclerk.storage.listing import Watch
from runclerk.storage.writes import compressed, recovery


class Job(NamedTuple):
    doing: str
    """Completes "cannot …" in the finding for a failed system call."""
    function: Callable[[RunContext, Layout], None]


def _layouts_own_work(run: RunContext, layout: Layout) -> None:
    if run.state.life != "broken":
        layout.run_chores(run)


def _move(run: RunContext, layout: Layout) -> None:
    run.moved_to = relocation.relocate(run, layout)


JOBS = (
    Job("finish its move", relocation.follow_up),
    Job("move machine lines", events.tidy_narrative),
    Job("carry over late lines", events.finish_swaps),
    Job("check it", _layouts_own_work),
    Job("move it", _move),
    Job("unpack its output", compression.unpack_output),
    Job("compress its output", compression.compress_output),
    Job("check its ignore rules", earlier_tidying.find_missing_lines),
)
"""The jobs that run after the history and the manifest are updated.

Those two are updated again after each job that wrote.
"""


class Pipeline:
    """Runs the jobs once, and shows each of them the run as the one before left it."""

    def __init__(
        self, workspace: Workspace, run: RunContext, indexer: Indexer, watch: Watch | None
    ) -> None:
        self._workspace = workspace
        self._layout = workspace.layout
        self._run = run
        self._indexer = indexer
        self._watch = watch
        self.is_run = True
        self.follow: str | None = None
        """The run that this one was moved to or merged into."""
        self.rescanned = False

    def run(self, *, may_create_manifest: bool) -> None:
        run = self._run
        if run.journalled and not run.mode.dry_run:
            self._recover()
        if leftover_manifests.is_leftover(run, self._layout):
            self._clear_leftover()
            return
        self._read_state()
        if self._indexer.index and self._indexer.index.life != run.state.life:
            self._rescan()  # A move or a compression may follow, and needs a whole scan.
        home = resolve_duplicates(self._workspace, run)
        if home:
            self.is_run = False
            self.follow = home if run.wrote else None
        if not self.is_run or run.state.untouched:
            self._indexer.index = None
            if self.is_run:
                self._workspace.history.keep(run)
            elif not home:
                self._workspace.history.keep_if_known(run)
            return
        self._record_files(may_create_manifest)
        for job in JOBS:
            run.wrote = False
            logged = len(run.actions)
            with run.guard(job.doing):
                job.function(run, self._layout)
            if run.moved_to:
                self.follow = run.moved_to
                return
            if run.wrote:
                self._rescan(
                    only_narrative={action.job for action in run.actions[logged:]} == {"events"}
                )
                self._record_files(may_create_manifest)

    def _record_files(self, may_create_manifest: bool) -> None:
        """Update the history, then the manifest.

        The history goes first, so that it has an agent's version before any job changes that.
        """
        run = self._run
        index = self._indexer.index
        only = {*index.pending, run.narrative_name} if index else None
        is_stored = self._workspace.history.keep(run, only)
        self._indexer.update(may_create=may_create_manifest)
        if not is_stored:
            self._indexer.index = None  # The next pass has to look at every file.

    def _clear_leftover(self) -> None:
        run = self._run
        self.is_run = False
        self._indexer.index = None
        run.manifest_is_generated = True
        with run.guard("remove it", run.manifest_name):
            leftover_manifests.remove(run, self._layout)
        self.follow = run.duplicates[0] if run.duplicates and run.wrote else None

    def _rescan(self, *, only_narrative: bool = False) -> None:
        run = self._run
        index = self._indexer.index
        ignore = self._workspace.ignore
        self._indexer.scanned_at = time.time()
        self.rescanned = True
        log = only_narrative and self._layout.event_log(run)
        if (
            index
            and log
            and index.refresh(run.folder, (run.narrative_name, log.path), ignore) is not None
        ):
            return
        state_before = {
            path: stamp for path, stamp in run.listing.files.items() if self._layout.is_state(path)
        }
        run.listing = self._workspace.scan_run(run.folder, run.relative, self._watch)
        self._indexer.index = None
        measure_quiet(run, self._layout.is_event_log)
        if any(run.listing.files.get(path) != stamp for path, stamp in state_before.items()):
            self._read_state()

    def _recover(self) -> None:
        run = self._run
        changed = False
        for step in (recovery.recover, compressed.release_originals):
            with run.guard("finish an interrupted write"):
                changed |= step(run.open_folder)
        if changed or run.trouble == "error":
            self._rescan()

    def _read_state(self) -> None:
        run = self._run
        for path in run.listing.others:
            if path in (run.narrative_name, ".state") or self._layout.is_state(path):
                wanted = "folder" if path == ".state" else "file"
                run.findings.append(wrong_kind(run.folder.path_of(path), wanted).finding)
        with run.guard("read its state", reading=True):
            state = read_state(run, self._layout)
            run.state = state or run.state
            self.is_run = state is not None

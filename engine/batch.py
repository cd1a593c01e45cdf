"""Passes over a whole workspace outside the daemon, for `sync`, `doctor` and `runs`."""

import time
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from runclerk.engine import forked
from runclerk.engine.outcomes import apply_outcomes, load_records
from runclerk.engine.reconcile import reconcile
from runclerk.engine.record import Outcome
from runclerk.engine.run_listing import list_runs
from runclerk.engine.workspace import Workspace, no_checkpoint
from runclerk.engine.workspace_pass import workspace_pass
from runclerk.history.workspace_history import RETRY_AFTER
from runclerk.model.mode import Mode
from runclerk.storage.digests import Checkpoint
from runclerk.storage.state.activity import Action

Progress = Callable[[int, int], None]
"""Called with how many runs are done, and of how many.

It is called again during a long run, from any thread.
"""

_ROUNDS = 20
_LONGEST_PAUSE = 1.0
_WORTH_FORKING = 2
_FEW_RUNS = 40
_FORK_AFTER = 0.05
_FLUSH_EVERY = 500


def _in_batches(
    workspace: Workspace, runs: Iterable[str], mode: Mode, meanwhile: Checkpoint
) -> Iterator[tuple[int, list[Outcome]]]:
    """Reconcile the runs, and yield each batch's size and the outcomes that changed anything."""
    groups: dict[str, list[str]] = {}  # Folders with one id must not be worked on at once.
    for relative in sorted(runs):
        groups.setdefault(workspace.layout.key(relative), []).append(relative)
    workers = forked.cores()
    count = min(len(groups), 256 if len(groups) > 5000 else 64)
    ordered = list(groups.values())
    batches = [
        list(chain(*ordered[index * len(ordered) // count : (index + 1) * len(ordered) // count]))
        for index in range(count)
    ]

    def work(batch: list[str], checkpoint: Checkpoint = meanwhile) -> tuple[int, list[Outcome]]:
        outcomes = []
        for relative in batch:
            outcomes.append(reconcile(workspace, relative, mode, checkpoint))
            if workspace.displaced.crowded:
                workspace.displaced.sweep()
        changed = [outcome for outcome in outcomes if not outcome.unchanged]
        return len(batch), _save_history(workspace, changed)

    def work_in_child(batch: list[str]) -> tuple[int, list[Outcome]]:
        try:
            return work(batch, no_checkpoint)
        finally:
            workspace.displaced.sweep(closing=True)

    # Forking costs more than a few small runs do, and a folder of projects has hundreds of such
    # workspaces.
    if len(batches) <= _FEW_RUNS and not (mode.compress and _has_output_to_compress(workspace)):
        deadline = time.process_time() + _FORK_AFTER
        while batches and time.process_time() < deadline:
            yield work(batches.pop(0))
    if workers == 1 or len(batches) < _WORTH_FORKING:
        yield from map(work, batches)
        return
    workspace.environment.agents.look()
    workspace.environment.close()
    yield from forked.in_processes(work_in_child, batches, min(workers, len(batches)), meanwhile)


def _save_history(workspace: Workspace, outcomes: list[Outcome]) -> list[Outcome]:
    """Save the versions that these passes read, and add any failure to the run's record.

    This has to come before the records are stored, as they say that nothing is left to do.
    """
    workspace.history.save()
    failures = workspace.history.take_failures()
    retry_at = workspace.clock() + RETRY_AFTER
    checked = []
    for outcome in outcomes:
        record = outcome.record
        if record and outcome.relative in failures:
            findings = (*record.findings, failures[outcome.relative])
            wake = min(record.wake or retry_at, retry_at)
            outcome = outcome._replace(record=record._replace(findings=findings, wake=wake))
        checked.append(outcome)
    return checked


def _has_output_to_compress(workspace: Workspace) -> bool:
    now = workspace.clock()
    records = workspace.table.records.values()
    return any(record.compress_at is not None and record.compress_at <= now for record in records)


def reconcile_runs(
    workspace: Workspace, runs: Iterable[str], mode: Mode, progress: Progress | None = None
) -> list[Action]:
    """Reconcile the runs, and return the actions taken.

    Further rounds take their follow-ups, and the runs that need only a moment more.
    """
    actions: list[Action] = []
    due = set(runs)
    done = 0
    total = len(due)
    wakes: dict[str, float] = {}

    def report() -> None:
        if progress:
            progress(min(done, total), total)

    for _ in range(_ROUNDS):
        touched = set[str]()
        follow_ups = set[str]()
        for count, outcomes in _in_batches(workspace, due, mode, report):
            done += count
            follow_ups |= apply_outcomes(workspace, outcomes, mode).follow_ups
            actions += (action for outcome in outcomes for action in outcome.actions)
            touched.update(outcome.relative for outcome in outcomes)
            if workspace.environment.cache.unsaved > _FLUSH_EVERY:
                workspace.environment.cache.flush()
            report()
        if mode.dry_run:
            break
        now = workspace.clock()
        for relative in due:
            record = workspace.table.records.get(relative) if relative in touched else None
            if record and record.again and (record.wake or now) - now < _LONGEST_PAUSE:
                wakes[relative] = record.wake or now
        due = {
            *follow_ups,
            *workspace.displaced.sweep(closing=True),
            *_with_journal(workspace, touched - wakes.keys()),
        }
        if wakes and not follow_ups:  # A moved run must not wait for the link at its old path.
            time.sleep(max(0, max(wakes.values()) - now))
            due = due | wakes.keys()
            wakes = {}
        if not due:
            break
    return actions


def _with_journal(workspace: Workspace, runs: set[str]) -> Iterator[str]:
    """Return the runs that have a displaced manifest in the journal.

    A worker found that manifest written to after it had finished with the run.
    """
    inodes = {
        name.partition(".")[0]
        for name in workspace.sidecar.journal.names()
        if name.endswith(".manifest")
    }
    return (relative for relative in runs if str(workspace.table.runs.get(relative)) in inodes)


def sweep(workspace: Workspace, mode: Mode, progress: Progress | None = None) -> list[Action]:
    """Run all the jobs on every run, then the workspace pass. Return the actions taken."""
    load_records(workspace)
    list_runs(workspace, mode)
    if not mode.dry_run:
        workspace.retired.check(workspace.table.runs)
    actions = reconcile_runs(workspace, workspace.table.paths(), mode, progress)
    return actions + finish(workspace, mode)


def finish(workspace: Workspace, mode: Mode) -> list[Action]:
    """Run the workspace pass until it needs no prompt repeat. Return the actions taken."""
    actions: list[Action] = []
    for _ in range(_ROUNDS):
        actions += workspace_pass(workspace, mode).actions
        pause = (workspace.own_record.wake or 0) - workspace.clock()
        if mode.dry_run or not workspace.own_record.again or pause > _LONGEST_PAUSE:
            break
        time.sleep(max(0, pause))
    workspace.environment.cache.flush()
    return actions

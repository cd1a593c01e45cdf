"""The one pass that brings a run up to date.

Events, start-up, rescans, `sync` and dry runs all use it.
"""

import time

from runclerk.engine import quiet
from runclerk.engine.activity import judge
from runclerk.engine.ages import age_of
from runclerk.engine.contexts import run_context
from runclerk.engine.extra_versions import keep_settled
from runclerk.engine.indexing import Indexer
from runclerk.engine.pipeline import Pipeline
from runclerk.engine.quiet import backoff, schedule_retry
from runclerk.engine.record import Changes, Outcome, Record
from runclerk.engine.run_index import RunIndex, is_worth_indexing
from runclerk.engine.summary import check_stale, summarize
from runclerk.engine.workspace import Workspace
from runclerk.git import hiding
from runclerk.model.context import RunContext
from runclerk.model.mode import Mode
from runclerk.schemas import text
from runclerk.schemas.errors import Cancelled, fault_finding, finding_for
from runclerk.storage.digests import Checkpoint
from runclerk.storage.folder import ABSENT
from runclerk.storage.listing import Watch
from runclerk.storage.writes.journal import JournaledFolder

_WHOLE_SCAN = Changes()


def reconcile(
    workspace: Workspace,
    relative: str,
    mode: Mode,
    checkpoint: Checkpoint,
    watch: Watch | None = None,
    changes: Changes = _WHOLE_SCAN,
) -> Outcome:
    """Bring one run up to date, and return the outcome.

    Whatever goes wrong becomes a finding on this run, and stops no other.
    """
    previous = workspace.table.records.get(relative, Record())
    path = workspace.top.path_of(relative)
    index = workspace.environment.indexes.take(path)
    try:
        if workspace.is_part_of_another(relative):
            return Outcome(relative, None)
        with workspace.run_folder(relative) as folder:
            return _reconcile(
                workspace,
                workspace.open_folder(folder, relative),
                previous,
                index,
                changes,
                mode,
                checkpoint,
                watch,
            )
    except OSError as error:
        if error.errno in ABSENT:
            return Outcome(relative, None)
        finding = finding_for(error, path, "read this run", reading=True)
    except Exception as error:
        import logging

        logging.getLogger("runclerk").exception("fault in %s", text.printable(path))
        finding = fault_finding(error, path)
    failures = previous.failures + 1
    waiting = (finding.message, None)
    wake = workspace.clock() + backoff("error", failures)
    record = Record(
        previous.summary,
        (finding,),
        waiting,
        wake=wake,
        failures=failures,
        manifests=previous.manifests,
    )
    return Outcome(relative, record)


def _reconcile(
    workspace: Workspace,
    open_folder: JournaledFolder,
    previous: Record,
    index: RunIndex | None,
    changes: Changes,
    mode: Mode,
    checkpoint: Checkpoint,
    watch: Watch | None,
) -> Outcome:
    relative = open_folder.relative
    indexes = workspace.environment.indexes
    scanned_at = time.time()
    duplicates = workspace.duplicates(relative)
    has_late_lines = not mode.dry_run and workspace.take_back_retired(open_folder)
    journalled = bool(open_folder.sequences())
    if index and (duplicates or journalled or index.valid_for != workspace.index_tag(open_folder)):
        index = None
    differs = None
    if index and changes.paths is not None and not mode.compress:
        differs = index.refresh(open_folder.folder, changes.paths, workspace.ignore)
    if index and differs is not None:
        listing = index.listing
    else:
        listing = workspace.scan_run(open_folder.folder, relative, watch)
        differs = (
            not previous.signature
            or listing.signature((workspace.settings_digest, duplicates)) != previous.signature
        )
        if differs or mode.compress:
            index = None
        differs |= mode.live and index is None and _lacks_index(workspace, previous)
    bearing = workspace.environment.agents.bearing(workspace.address, relative)
    has_news = changes.git_changed or previous.agent != bearing
    must_recover = has_late_lines or (journalled and not (mode.live and previous.wake))
    if not (differs or must_recover or has_news) and _has_nothing_due(
        previous, mode, workspace.clock()
    ):
        outcome = Outcome(relative, previous, unchanged=True)
    else:
        run = run_context(
            workspace,
            open_folder,
            index.listing if index else listing,
            duplicates,
            mode,
            checkpoint,
        )
        run.journalled = journalled
        run.dirty_since = previous.dirty_since
        run.had_manifest = previous.had_manifest
        run.own_manifest = previous.own_manifest
        left = 0 if changes.overdue else quiet.deferral(run, previous.deferred_since)
        if left:
            since = previous.deferred_since or scanned_at
            record = previous._replace(signature=b"", wake=run.now + left, deferred_since=since)
            if not (index or quiet.new_folder_wait(run, previous)):
                keep_settled(workspace, run, previous)
            outcome = Outcome(relative, record, transitions=tuple(run.transitions))
        elif left := quiet.new_folder_wait(run, previous):
            outcome = Outcome(relative, Record(wake=run.now + left))
        else:
            indexer = Indexer(
                workspace, run, index, scanned_at, after_failure=bool(previous.failures)
            )
            outcome = _run_jobs(workspace, run, previous, indexer, watch)
            index = indexer.index
    if index and outcome.record:
        indexes.put(open_folder.folder.path, index)
    return outcome


def _lacks_index(workspace: Workspace, previous: Record) -> bool:
    """Return whether an unchanged run should get a pass just to build its index.

    The pass after its first write is then cheap too.
    """
    summary = previous.summary
    if (
        summary is None
        or previous.findings
        or not is_worth_indexing(summary.artifacts, summary.life)
    ):
        return False
    return workspace.can_index(summary.relative) and workspace.environment.indexes.has_room_for(
        summary.artifacts + 1
    )


def _has_nothing_due(record: Record, mode: Mode, now: float) -> bool:
    if mode.fix or mode.force_move:
        return False
    if (record.wake is not None or record.stays or record.ignore_lines) and not mode.live:
        return False
    times = [
        record.expires,
        record.compress_at if mode.compress or mode.dry_run else None,
        record.wake,
    ]
    return all(when is None or now < when for when in times)


def _run_jobs(
    workspace: Workspace, run: RunContext, previous: Record, indexer: Indexer, watch: Watch | None
) -> Outcome:
    pipeline = Pipeline(workspace, run, indexer, watch)
    agents = workspace.environment.agents
    bearing = agents.bearing(workspace.address, run.relative)
    agent = workspace.agent_of(run.relative)
    run.agent_in_turn = agent is not None and agent.is_in_turn
    run.may_be_edited = run.agent_in_turn or agents.is_in_use(workspace.address, run.relative)
    scanned_whole = indexer.index is None
    wait = quiet.missing_manifest_wait(run, previous)
    if wait and wait.holds_every_write:
        run.writes_held = "files are still being added to it or deleted"
    try:
        pipeline.run(may_create_manifest=wait is None)
    except Cancelled:
        indexer.index = None
        indexer.put_off(0)
    if run.actions and not run.mode.dry_run:
        with run.guard("note what was done"):
            workspace.layout.note_actions(run)
    outcome = Outcome(
        run.relative, None, False, indexer.digests_to_cache(), tuple(run.actions), pipeline.follow
    )
    outcome = outcome._replace(transitions=tuple(run.transitions))
    if (pipeline.follow or not pipeline.is_run) and run.top.stat(run.relative) is None:
        return outcome
    summary = expires = None
    if pipeline.is_run:
        age = age_of(run, workspace.layout)
        summary = summarize(run, workspace.layout, age, previous.summary)
        times = age.next_look, check_stale(run, workspace.layout)
        expires = min(filter(None, times), default=None)
    if pipeline.is_run and run.state.life == "broken":
        run.hold("its state file is faulty")
    # A failed write changes the run's stamps too. More passes on that account would retry it with
    # no back-off.
    if run.trouble is None or run.actions:
        indexer.recheck_recent()
        if pipeline.rescanned:
            # The earlier jobs did not see this listing, so they need another pass.
            indexer.put_off(0.025)
    failures = schedule_retry(run, previous.failures)
    saw_every_file = scanned_whole and not indexer.incomplete
    record = Record(
        summary=summary,
        findings=tuple(dict.fromkeys(run.findings)),
        waiting=run.waiting,
        signature=run.listing.signature((workspace.settings_digest, run.duplicates))
        if saw_every_file
        else b"",
        wake=run.wake,
        again=run.again,
        expires=expires,
        compress_at=run.compress_at,
        failures=failures,
        dirty_since=run.dirty_since,
        had_manifest=previous.had_manifest or run.manifest_name in run.listing.files,
        own_manifest=run.own_manifest,
        identity=run.relative if run.file else "{}.{}".format(*run.open_folder.identity),
        has_journal=(run.journalled or pipeline.rescanned) and bool(run.open_folder.sequences()),
        manifest_wait=wait and wait[:2],
        stays=tuple(dict.fromkeys(run.stays)),
        manifests=tuple(hiding.manifest_verdicts(run).items()),
        ignore_lines=tuple(map(tuple, dict.fromkeys(run.ignore_lines))),
        agent=bearing,
    )
    if summary:
        activity, why, since = judge(summary, agent, run.now)
        record = record._replace(verdict=(activity, why, since))
    return outcome._replace(record=record)

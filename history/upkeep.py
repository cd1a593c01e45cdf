"""The history's part of a workspace pass."""

import os
import time
from collections.abc import Callable, Collection, Iterable, Iterator

from runclerk.history.overwrites import LASTS
from runclerk.history.store import eviction, trimming, versions
from runclerk.history.store.versions import StoredWorkspace
from runclerk.history.workspace_history import History
from runclerk.model.context import PassContext
from runclerk.schemas import text
from runclerk.schemas.errors import Problem
from runclerk.storage.folder import is_within
from runclerk.storage.system.spelling import exists_in_any_case

_BURST = 0.1
_LONGEST_BURST = 5.0
"""No other pass begins to trim for so long, unless the burst has ended."""
_REST = 0.15
"""Trimming rests this many seconds after each burst, so that others can use the store."""
_SHARE = 0.02
"""Going through the whole store may take this share of the daemon's time."""


def tidy_history(
    history: History,
    context: PassContext,
    vacated: Iterable[str],
    away_roots: Callable[[], list[str]],
) -> None:
    """Record what has gone, trim the store to its limits, and report its problems.

    `vacated` has the paths that no longer hold a run. With nothing to do, this is a few reads of
    indexes.
    """
    store = history.store
    settings = context.settings
    findings = [store.damage_finding()]
    try:
        if store.exists() and not context.mode.dry_run:
            _end_own_files(history, context, vacated)
            if _takes_turn(history, context):
                _tidy_store(history, context, away_roots())
        if store.exists() and settings.history:
            _report_overflow(history, context)
    except Problem as problem:
        findings.append(problem.finding)
    if settings.history:
        context.findings += filter(None, findings)


def _takes_turn(history: History, context: PassContext) -> bool:
    """Return whether this pass is to go through the whole store.

    That costs more with each workspace, so not all of them can do it. While the daemon rests from
    it, one workspace asks for a later pass.
    """
    store = history.store
    address = history.entry.address
    if not context.mode.live:
        return not context.mode.more_to_come or _is_over_own_limit(history, context)
    left = store.upkeep_rests_until - time.monotonic()
    if left <= 0:
        return True
    if store.upkeep_left_to in (None, address) or _is_over_own_limit(history, context):
        store.upkeep_left_to = address
        context.wake_at(context.now + left)
    return False


def _is_over_own_limit(history: History, context: PassContext) -> bool:
    address = history.entry.address
    limit = history.limits(context.settings).get(address)
    with history.store.reading(renew=True) as database:
        return limit is not None and eviction.is_over(database, limit, address)


def _tidy_store(history: History, context: PassContext, away: Collection[str]) -> None:
    """End the workspaces that have gone, and trim the store. Nothing expires in an `away` root.

    Trimming goes in bursts. The daemon does one, and asks for another pass if there is more.
    """
    store = history.store
    started = time.monotonic()
    cpu_before = time.thread_time()
    store.upkeep_rests_until = started + _LONGEST_BURST
    store.upkeep_left_to = None
    with store.reading(renew=True) as database:
        stored = versions.workspaces(database)
    spared = {each.address for each in stored if any(is_within(each.path, root) for root in away)}
    registered = [each for each in stored if each.token and each.address not in spared]
    _end_gone_workspaces(history, context, registered)
    steps = trimming.trim(store, context.now, history.limits(context.settings), spared)
    while not _burst(steps):
        if context.mode.live:
            store.upkeep_rests_until = time.monotonic() + _REST
            store.upkeep_left_to = history.entry.address
            context.wake_at(context.now + time.monotonic() - started + _REST)
            return
        time.sleep(_REST)
    rest = min(_LONGEST_BURST, (time.thread_time() - cpu_before) / _SHARE)
    store.upkeep_rests_until = time.monotonic() + rest


def _burst(steps: Iterator[None]) -> bool:
    """Take steps for a short time, and return whether they are at an end."""
    deadline = time.monotonic() + _BURST
    return all(time.monotonic() < deadline for _ in steps)


def _end_own_files(history: History, context: PassContext, vacated: Iterable[str]) -> None:
    """Mark as ended the files that have gone from this workspace, or all if its history is off."""
    address = history.entry.address
    ended = []
    if not context.settings.history:
        with history.store.reading(renew=True) as database:
            ended = [each.address for each in versions.workspaces(database, address) if each.token]
    _end(history, context, [(history.entry, relative) for relative in vacated], ended)


def _end_gone_workspaces(
    history: History, context: PassContext, registered: list[StoredWorkspace]
) -> None:
    """Mark as ended the workspaces that have gone. They get no pass, so another does it."""
    places = [
        (entry, ".")
        for entry in registered
        if entry.is_few_files and not exists_in_any_case(entry.address)
    ]
    ended = [entry.address for entry in registered if not os.path.isdir(entry.path)]
    _end(history, context, places, ended)


def _end(
    history: History,
    context: PassContext,
    places: list[tuple[StoredWorkspace, str]],
    addresses: list[str],
) -> None:
    """Mark as ended the missing files of the runs in these places, and these whole workspaces."""
    with history.store.reading(renew=True) as database:
        present = {
            f"{entry.path}/{relative}": versions.present_files(database, entry.address, relative)
            for entry, relative in places
        }
    # A folder that is no longer a run may still have most of its files, and their versions must not
    # expire.
    gone = [
        (run, file)
        for folder, files in present.items()
        for run, file in files
        if not os.path.lexists(versions.path_of_file(folder, file))
    ]
    if addresses or gone:
        with history.store.writing() as database:
            versions.end_files(database, gone, context.now)
            for address in addresses:
                versions.end_workspace(database, address, context.now)


def _report_overflow(history: History, context: PassContext) -> None:
    with history.store.reading() as database:
        stored = versions.workspaces(database, history.entry.address)
        entry = next(iter(stored), history.entry)
    limits = history.limits(context.settings).values()
    if not (entry.overflowed_at and entry.overflowed_max and entry.overflowed_max in limits):
        return
    if context.mode.fix:
        with history.store.writing() as database:
            versions.save_workspace(database, entry._replace(overflowed_at=None))
    elif context.now < entry.overflowed_at + LASTS:
        message = (
            f"the history is at its limit of {text.size(entry.overflowed_max)}, "
            "so some files have no version"
        )
        context.report(
            "history-full", ".", message, "Raise history_max; `runclerk doctor --fix` accepts it."
        )

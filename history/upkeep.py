"""The history's part of a workspace pass."""

import os
import time
from collections.abc import Collection, Iterable, Iterator

from runclerk.history.overwrites import LASTS
from runclerk.history.store import trimming, versions
from runclerk.history.store.versions import StoredWorkspace
from runclerk.history.workspace_history import History
from runclerk.model.context import PassContext
from runclerk.schemas import text
from runclerk.schemas.errors import Problem
from runclerk.storage.folder import is_within

_BURST = 0.1
_LONGEST_BURST = 5.0
"""No other pass begins to trim for so long, unless the burst has ended."""
_REST = 0.15
"""Trimming rests this many seconds after each burst, so that others can use the store."""


def tidy_history(
    history: History, context: PassContext, vacated: Iterable[str], away: Collection[str]
) -> None:
    """Record what has gone, trim the store to its limits, and report its problems.

    `vacated` has the paths that no longer hold a run, and `away` the roots that are missing or
    unmounted. With nothing to do, this is a few reads of indexes.
    """
    store = history.store
    settings = context.settings
    findings = [store.damage_finding()]
    try:
        if store.exists() and not context.mode.dry_run:
            with store.reading(renew=True) as database:
                stored = versions.workspaces(database)
            spared = {
                entry.address
                for entry in stored
                if any(is_within(entry.path, root) for root in away)
            }
            registered = [entry for entry in stored if entry.token and entry.address not in spared]
            _end_what_has_gone(history, context, vacated, registered)
            _trim(history, context, spared)
        if store.exists() and settings.history:
            _report_overflow(history, context)
    except Problem as problem:
        findings.append(problem.finding)
    if settings.history:
        context.findings += filter(None, findings)


def _trim(history: History, context: PassContext, spared: Collection[str]) -> None:
    """Trim the store in bursts. The daemon does one, and asks for another pass if there is more."""
    store = history.store
    steps = trimming.trim(store, context.now, history.limits(context.settings), spared)
    if not context.mode.live:
        while not _burst(steps):
            time.sleep(_REST)
        return
    started = time.monotonic()
    if started >= store.trimming_rests_until:
        store.trimming_rests_until = started + _LONGEST_BURST
        if _burst(steps):
            store.trimming_rests_until = 0
            return
        store.trimming_rests_until = time.monotonic() + _REST
    context.wake_at(context.now + time.monotonic() - started + _REST)


def _burst(steps: Iterator[None]) -> bool:
    """Take steps for a short time, and return whether they are at an end."""
    deadline = time.monotonic() + _BURST
    return all(time.monotonic() < deadline for _ in steps)


def _end_what_has_gone(
    history: History,
    context: PassContext,
    vacated: Iterable[str],
    registered: list[StoredWorkspace],
) -> None:
    """Mark the versions of files and workspaces that have gone as ended.

    A workspace that has gone gets no workspace pass, so the others do this for it.
    """
    own = history.entry.address
    places = [(history.entry, relative) for relative in vacated]
    places += (
        (entry, ".")
        for entry in registered
        if entry.is_few_files and not os.path.lexists(entry.address)
    )
    with history.store.reading(renew=True) as database:
        present = {
            f"{entry.path}/{relative}": versions.present_files(database, entry.address, relative)
            for entry, relative in places
        }
    ended = [
        entry.address
        for entry in registered
        if not os.path.isdir(entry.path) or (entry.address == own and not context.settings.history)
    ]
    # A folder that is no longer a run may still have most of its files, and their versions must not
    # expire.
    gone = [
        (run, file)
        for folder, files in present.items()
        for run, file in files
        if not os.path.lexists(f"{folder}/{file}")
    ]
    if ended or gone:
        with history.store.writing() as database:
            versions.end_files(database, gone, context.now)
            for address in ended:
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

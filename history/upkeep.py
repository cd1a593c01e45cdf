"""The history's part of a workspace pass."""

import os
from collections.abc import Iterable

from runclerk.history.overwrites import LASTS
from runclerk.history.store import trimming, versions
from runclerk.history.workspace_history import History
from runclerk.model.context import PassContext
from runclerk.schemas import text
from runclerk.schemas.errors import Problem
from runclerk.storage.folder import joined


def tidy_history(history: History, context: PassContext, vacated: Iterable[str]) -> None:
    """Record what has gone, trim the store to its limits, and report its problems.

    `vacated` has the paths that no longer hold a run. With nothing to do, this is a few reads of
    indexes.
    """
    store = history.store
    settings = context.settings
    now = context.now
    findings = [store.damage_finding()]
    try:
        if store.exists() and not context.mode.dry_run:
            _end_what_has_gone(history, context, vacated)
            trimming.expire(store, now)
            trimming.shrink(store, history.store_limit, now)
            if settings.history_max < history.store_limit:
                trimming.shrink(store, settings.history_max, now, history.entry.address)
            trimming.compact_if_due(store)
        if store.exists() and settings.history:
            _report_overflow(history, context)
    except Problem as problem:
        findings.append(problem.finding)
    if settings.history:
        context.findings += filter(None, findings)


def _end_what_has_gone(history: History, context: PassContext, vacated: Iterable[str]) -> None:
    """Mark the versions of files and workspaces that have gone as ended.

    A workspace that has gone gets no workspace pass, so the others do this for it.
    """
    own = history.entry.address
    with history.store.reading(renew=True) as database:
        registered = [entry for entry in versions.workspaces(database) if entry.token]
        present = {
            relative: versions.present_files(database, own, relative) for relative in vacated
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
        for relative, files in present.items()
        for run, file in files
        if not os.path.lexists(context.top.path_of(joined(relative, file)))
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
    limits = history.store_limit, context.settings.history_max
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

"""Decides when the daemon may write in a run.

A file that arrives in the middle of a `cp`, `tar` or `rm` makes that command fail.
"""

import time
from typing import NamedTuple

from runclerk.engine.record import Record
from runclerk.model import waits
from runclerk.model.context import PassContext, RunContext
from runclerk.storage.folder import CTIME_NS
from runclerk.storage.system.churn import count_entries


def longest_wait(files: int) -> float:
    """Return the seconds between passes over a run that is never quiet.

    The wait grows with the manifest, which each pass writes whole.
    """
    return min(
        waits.MISSING_MANIFEST, waits.BUSY_RUN * max(1, files / waits.FILES_PER_BUSY_RUN_WAIT)
    )


def _latest(times_ns: list[int], now: float) -> float:
    """Return the latest time that is not in the future, in seconds.

    A time in the future is another machine's clock, and waiting for it would never end.
    """
    newest = max(times_ns, default=0)
    horizon = (now + 1) * 1e9
    if newest >= horizon:
        newest = max((when for when in times_ns if when < horizon), default=0)
    return newest / 1e9


def _last_write(run: RunContext, now: float) -> float:
    """Return when the run was last written to, apart from runclerk's own manifest.

    Files count by ctime, since `cp -a` and `rsync` give new files old mtimes.
    """
    listing = run.listing
    own = run.own_manifest
    times = [
        stamp[CTIME_NS]
        for files in (listing.files, listing.ignored)
        for stamp in files.values()
        if stamp != own
    ]
    return _latest([*times, *listing.folders.values()], now)


def deferral(run: RunContext, deferred_since: float | None) -> float:
    """Return how many more seconds the whole pass has to wait, or 0 if it may go ahead."""
    quiet = run.settings.manifest_quiet
    now = time.time()
    if not (run.mode.live and quiet) or run.journalled:
        return 0
    overdue_in = (deferred_since or now) + max(quiet, longest_wait(len(run.listing.files))) - now
    return max(0, min(_last_write(run, now) + quiet - now, overdue_in))


def new_folder_wait(run: RunContext, previous: Record) -> float:
    """Return the seconds until a new folder has lived long enough to be a run.

    A lock made with `mkdir` never does. One that is taken again and again looks like a run that is
    never quiet, so this wait holds for an overdue pass too.
    """
    if not run.mode.live or run.journalled or previous.summary:
        return 0
    lived = time.time() - run.open_folder.identity[1] / 1e9
    if run.settings.manifest_quiet and lived > -1:
        return max(0, run.settings.manifest_quiet - lived)
    return 0


class ManifestWait(NamedTuple):
    """A wait before a missing manifest is written."""

    since: float
    entries: int
    holds_every_write: bool
    """Entries are coming or going, so no other job may add one either."""


def missing_manifest_wait(run: RunContext, previous: Record) -> ManifestWait | None:
    """Return the wait before a missing manifest may be written, or None if there is none.

    The manifest may be yet to come in a copy, or have gone in a deletion, so it waits longer than
    other writes.
    """
    listing = run.listing
    now = time.time()
    quiet = max(run.settings.manifest_quiet, waits.DELETION if run.had_manifest else 0)
    if (
        not (run.mode.live and quiet and run.settings.manifest and listing.files)
        or run.manifest_name in listing.files
    ):
        return None
    ignored = count_entries(run.folder, listing.ignored_folders)
    entries = (
        ignored.total
        + len(listing.files)
        + len(listing.folders)
        + len(listing.ignored)
        + len(listing.others)
    )
    since, entries_before = previous.manifest_wait or (now, entries)
    churning = now - max(ignored.last_change, _latest([*listing.folders.values()], now)) < quiet
    unquiet = churning or now - _last_write(run, now) < run.settings.manifest_quiet
    if entries < entries_before or (unquiet and now - since < waits.MISSING_MANIFEST):
        run.wake_at(run.now + quiet)
        return ManifestWait(since, entries, churning or entries < entries_before)
    return None


def backoff(trouble: str, failures: int) -> float:
    """Return the seconds to wait after this many troubled passes in a row."""
    first, longest = (0.05, 5.0) if trouble == "busy" else (0.5, 30.0)
    return min(longest, first * 2.0 ** min(failures - 1, 10))


def schedule_retry(context: PassContext, earlier_failures: int) -> int:
    """Set a troubled pass's time to try again. Return how many passes in a row had trouble."""
    if context.trouble is None:
        return 0
    failures = 1 if context.trouble == "busy" and context.actions else earlier_failures + 1
    context.wake_at(context.now + backoff(context.trouble, failures))
    context.again |= context.trouble == "busy"
    return failures

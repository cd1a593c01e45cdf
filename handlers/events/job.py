"""The events job: moves machine lines out of the narrative and into the run's event log."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from runclerk.git import operations
from runclerk.handlers.events import log_access, stale_copies
from runclerk.layouts.base import EventLog, Layout
from runclerk.model import grammars, waits
from runclerk.model.context import RunContext
from runclerk.schemas.errors import Busy
from runclerk.schemas.text import counted
from runclerk.storage import decoding
from runclerk.storage.system.leases import open_for_writing
from runclerk.storage.writes import appends, rewrite, rewrite_by_swap, rewrite_in_place
from runclerk.storage.writes.change import Change
from runclerk.storage.writes.sidecar import fingerprint

_BATCH = 1000


class _Parsed(NamedTuple):
    data: bytes
    spans: grammars.Spans
    prose: bytes


def _spans(run: RunContext, data: bytes) -> grammars.Spans:
    settings = run.settings
    finished = run.state.life == "finished"
    return grammars.find_spans(
        data, settings.event_grammars, settings.event_patterns, complete=finished
    )


def is_due(run: RunContext, reason: str) -> bool:
    """Return whether the narrative has been quiet long enough, or work has waited too long."""
    quiet = run.settings.progress_quiet
    run.dirty_since = run.dirty_since or run.now
    latest = run.dirty_since + waits.AGENT_TURN
    if run.may_be_edited and run.now < latest:
        if reason:
            run.hold(f"{run.narrative_name} is tidied once its agent's turn has ended", latest)
        run.wake_at(latest)
        return False
    since = min(
        run.mtime_of(run.narrative_name) or 0,
        run.dirty_since + (waits.BUSY_NARRATIVE_FACTOR - 1) * quiet,
    )
    return run.has_waited(since, quiet, reason)


def tidy_narrative(run: RunContext, layout: Layout) -> None:
    """Move the machine lines to the event log.

    `run.narrative` is set whether or not they could be moved.
    """
    # A narrative that grows all the time is not even read until it would be cleaned.
    if run.hasher.is_growing(run.folder, run.narrative_name) and not is_due(run, ""):
        return
    with run.guard("move machine lines", run.narrative_name):
        log, data = layout.event_log(run), run.text()
        spans = _spans(run, data) if log and data else grammars.Spans()
        narrative = grammars.without(data, spans) if spans else data
        run.narrative = narrative
        if log and data and _clean(run, layout, log, _Parsed(data, spans, narrative)):
            # Sorting holds two copies of the log in memory, so free the old narrative first.
            del data, spans
            _put_in_order(run, log)


def _clean(run: RunContext, layout: Layout, log: EventLog, parsed: _Parsed) -> bool:
    """Move the machine lines if that is due, or report why they must stay.

    Return False if the narrative and its log have to be left alone for now.
    """
    data, spans, _ = parsed
    if not run.settings.events or run.state.life == "broken":
        return False
    rewrite_in_place.require_whole(run.open_folder, run.narrative_name, data)
    if run.journalled and _waits_for_late_writers(run):
        return False
    if "written" in run.open_folder.metadata:
        log_access.keep_private(run, log.path)
    if decoding.is_wide(data):
        run.report(
            "bad-encoding",
            run.narrative_name,
            "it is in UTF-16, so its machine lines stay",
            decoding.FIX,
        )
    elif b"\r" in data and b"\n" not in data and _spans(run, data.replace(b"\r", b"\n")):
        message = "its lines end in CR alone, so its machine lines stay"
        run.report(
            "bad-encoding", run.narrative_name, message, "Save it with LF or CRLF line ends."
        )
    elif not spans and layout.update_generated_parts(run, data) == data:
        run.dirty_since = None
    else:
        # Checked early as well, so that no wait is shown that would lead nowhere.
        log_access.require_same_in_git(run, log.path, has_lines=bool(spans))
        if is_due(run, f"{run.narrative_name} is tidied once it has been quiet"):
            if run.mode.dry_run and open_for_writing(
                run.folder, [run.narrative_name], lease=run.open_folder.lease
            ):
                # A real pass learns this from the rewrite.
                raise Busy(f"another process has {run.narrative_name} open")
            _move_lines(run, layout, log, parsed)
            run.dirty_since = None
            run.forget_texts()
    return True


def _waits_for_late_writers(run: RunContext) -> bool:
    """Return whether late writers still have time after a swap, and if so schedule another pass."""
    left = rewrite_by_swap.grace_left(run.open_folder)
    if left:
        run.hold(f"{run.narrative_name} was just rewritten, and late writers get a moment")
        run.soon(run.now + left + 0.01)
    return bool(left)


def finish_swaps(run: RunContext, layout: Layout) -> None:
    """Carry over late lines if this pass or an earlier one may have swapped a file."""
    if (
        run.journalled or any(action.job != "manifest" for action in run.actions)
    ) and not run.mode.dry_run:
        with run.guard("carry over late lines", run.narrative_name):
            carry_over(run)


def carry_over(run: RunContext) -> None:
    """Copy back what writers have added to a file that was swapped out.

    This is needed where there are no leases.
    """
    if _waits_for_late_writers(run):
        return
    for path, source in rewrite_by_swap.late_arrivals(run.open_folder).items():
        write = partial(rewrite_by_swap.carry_over, run.open_folder, path, source)
        run.perform(
            "events",
            f"carried late lines over to {path}",
            "a writer had the old file open",
            write,
            path,
            "checked",
        )
    if not _waits_for_late_writers(run) and run.open_folder.sequences(rewrite_by_swap.KIND):
        raise Busy("a writer still holds an earlier version of a rewritten file")


def _with_late_lines(run: RunContext, parsed: _Parsed) -> _Parsed:
    if not run.open_folder.sequences():
        return parsed
    whole = rewrite.read_whole(run.open_folder, run.narrative_name)
    if whole == parsed.data:
        return parsed
    spans = _spans(run, whole)
    return _Parsed(whole, spans, grammars.without(whole, spans))


def _batches(parsed: _Parsed, returned: set[int]) -> Iterator[bytes]:
    """Yield the records to log, a few at a time.

    All their rows together can be three times the size of the narrative.
    """
    for first in range(0, len(parsed.spans), _BATCH):
        numbered = enumerate(parsed.spans[first : first + _BATCH], first)
        records = b"".join(
            parsed.data[start:end] for index, (start, end) in numbered if index not in returned
        )
        if records:
            yield records


def _move_lines(run: RunContext, layout: Layout, log: EventLog, parsed: _Parsed) -> None:
    operations.require_idle(run)  # Checked early as well, since git's answers must hold.
    data, spans, prose = parsed = _with_late_lines(run, parsed)
    log_access.require_same_in_git(run, log.path, has_lines=bool(spans))
    if spans:
        appends.require_place(run.folder, log.path)
        log_access.prepare(run, log.path)
    to_stage = log_access.files_to_stage(run, log.path)
    returned, metadata = stale_copies.find_returned(run, log, data, spans)
    count = sum(len(stale_copies.lines_of(records)) for records in _batches(parsed, returned))
    if log.ordered and count:  # Even if the log is empty now: its tool may write a newer row first.
        run.remember(
            unordered_from=run.open_folder.metadata.get(
                "unordered_from", appends.end_of(run.folder, log.path)
            )
        )
    cleaned = layout.update_generated_parts(run, prose)
    if (
        run.state.life == "finished"
        and run.manifest is not None
        and layout.in_completed(run.relative)
    ):
        # The rewrite goes on even if its own metadata cannot be written, and would then look like
        # tampering.
        run.remember(merged_sha=fingerprint(cleaned))
    took_open_line = bool(spans) and spans[-1][1] == len(data) and not data.endswith(b"\n")

    def write() -> None:
        encoded = (
            b"".join(log.encode(stale_copies.lines_of(records)))
            for records in _batches(parsed, returned)
        )
        with run.open_folder.sidecar.spooled(encoded) as rows:
            rewrite.rewrite(
                run.open_folder,
                Change(
                    run.narrative_name,
                    data,
                    cleaned,
                    log.path,
                    rows,
                    dict(metadata),
                    whole=took_open_line,
                ),
            )

    done = []
    if count:
        done.append(f"moved {counted(count, 'machine line')} to {log.path}")
    if returned:
        done.append(f"removed {counted(len(returned), 'event')} that a stale copy brought back")
    run.perform(
        "events",
        ", ".join(done) or "updated its table",
        "they bury the notes",
        write,
        run.narrative_name,
        "checked",
        kind=None if done else "updated-table",
    )
    if to_stage:
        try:
            _put_in_order(run, log)
        finally:
            log_access.stage(run, to_stage)


def _put_in_order(run: RunContext, log: EventLog) -> None:
    """Sort the rows of a log that must be in order, if a move may have left them unsorted."""
    offset = run.open_folder.metadata.get("unordered_from") if log.ordered else None
    if offset is None or run.mode.dry_run or _waits_for_late_writers(run):
        return
    if not _is_in_order(run, log, offset):
        rows = rewrite.read_whole(run.open_folder, log.path)
        ordered = log.merge(rows, offset)
        if ordered != rows:
            write = partial(rewrite.rewrite, run.open_folder, Change(log.path, rows, ordered))
            run.perform(
                "events",
                f"put older rows first in {log.path}",
                "its readers go by order",
                write,
                log.path,
                "checked",
            )
    run.remember(unordered_from=None)


def _is_in_order(run: RunContext, log: EventLog, offset: int) -> bool:
    if rewrite.is_unfinished(run.open_folder, log.path) or not run.folder.has_file(log.path):
        return False
    with (
        run.folder.open_file(log.path) as descriptor,
        open(descriptor, "rb", closefd=False) as file,
    ):
        return log.is_in_order(file, offset)

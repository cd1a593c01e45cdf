"""DevLoop's project logs.

Its three ledgers are checked and never written. Its stream.log is rolled.
"""

import json
import os
import re
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from functools import partial

from runclerk.git import visibility
from runclerk.model.context import PassContext
from runclerk.schemas.errors import Busy, Withheld
from runclerk.storage.folder import STATE_LIMIT, changed_at, stamp_of
from runclerk.storage.system.leases import open_for_writing
from runclerk.storage.writes import compressed, deletion, moves, recovery, undo

LEDGERS = ("timeline.ndjson", "bugs.ndjson", "changelog.ndjson")
STREAM = "stream.log"
_ROLLED = re.compile(r"stream\.log\.(\d{4}-\d\d-\d\d)(?:\.\d+)?(\.gz)?")
_DAYS_KEPT = 7


@dataclass
class _Progress:
    """How far a ledger has been checked, so that each line is read once."""

    inode: int
    offset: int = 0
    lines: int = 0
    last_line: bytes = b""
    bad: list[int] = field(default_factory=list)


class Ledgers:
    """Checks the append-only ledgers, and remembers how far each has been read."""

    def __init__(self) -> None:
        self._progress: dict[str, _Progress] = {}

    def check(self, context: PassContext, name: str) -> None:
        """Report a ledger that has shrunk, or that has lines which are not JSON objects."""
        status = context.top.stat(name)
        size = status.st_size if status else 0
        sizes = context.open_folder.metadata.get("ledgers", {})
        if size < sizes.get(name, 0) and not context.mode.fix:
            message = f"this append-only ledger shrank from {sizes[name]} bytes"
            context.report(
                "ledger-shrank",
                name,
                message,
                "Restore it from git, or accept it with `doctor --fix`.",
            )
        elif size != sizes.get(name, 0):
            context.remember(ledgers={**sizes, name: size})
        if status and (bad := self._bad_lines(context, name, status)):
            more = f", and so are {len(bad) - 1} more" if len(bad) > 1 else ""
            context.report(
                "bad-ledger-line",
                name,
                f"line {bad[0]} is not a JSON object{more}",
                "Correct the line.",
            )

    def _bad_lines(self, context: PassContext, name: str, status: os.stat_result) -> list[int]:
        with (
            context.top.open_file(name) as descriptor,
            open(descriptor, "rb", closefd=False) as file,
        ):
            done = self._progress.get(name)
            if (
                done is None
                or done.bad
                or done.inode != status.st_ino
                or os.pread(descriptor, len(done.last_line), done.offset - len(done.last_line))
                != done.last_line
            ):
                done = self._progress[name] = _Progress(status.st_ino)
            file.seek(done.offset)
            while (line := file.readline(STATE_LIMIT)).endswith(b"\n") or len(line) == STATE_LIMIT:
                done.offset += len(line)
                done.lines += 1
                done.last_line = line[-200:]
                if line.strip() and not _is_object(line):
                    done.bad.append(done.lines)
                context.checkpoint()
        torn = (
            line.strip()
            and not _is_object(line)
            and context.has_waited(changed_at(status), context.settings.progress_quiet)
        )
        return [*done.bad, done.lines + 1] if torn else done.bad


def _is_object(line: bytes) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False


def finish_rolling(context: PassContext) -> None:
    """Finish a compression that an earlier pass began, even if rolling is now off."""
    if not context.mode.dry_run and context.open_folder.sequences():
        recovery.recover(context.open_folder)
        compressed.release_originals(context.open_folder)


def roll_stream_log(context: PassContext) -> None:
    """Rename the log once a day, compress it once no writer has it, and delete week-old ones."""
    today = date.fromtimestamp(context.now)
    context.wake_at(datetime.combine(today + timedelta(days=1), datetime.min.time()).timestamp())
    rolled = None
    with context.guard("roll it", STREAM):
        rolled = _set_aside(context, today)
    # A dry run has renamed and compressed nothing, and must still list what would follow.
    for name in sorted({*context.top.names(), rolled or STREAM}):
        match = _ROLLED.fullmatch(name)
        if match is None or not (name == rolled or context.top.has_file(name)):
            continue
        is_packed = bool(match[2])
        if not is_packed:
            with context.guard("compress it", name):
                _compress(context, name, match[1])
                name = f"{name}.gz"
                is_packed = context.mode.dry_run
        if is_packed and match[1] < (today - timedelta(days=_DAYS_KEPT)).isoformat():
            reason = f"roll_stream_log keeps {_DAYS_KEPT} days"
            write = partial(deletion.delete, context.open_folder, deletion.look(context.top, name))
            with context.guard("delete it", name):
                context.perform("prune", f"deleted {name}", reason, write, name)


def _last_day(status: os.stat_result) -> str:
    return date.fromtimestamp(changed_at(status)).isoformat()


def _free_name(context: PassContext, day: str) -> str:
    taken = set(context.top.names())
    names = (f"{STREAM}.{day}{f'.{count}' if count else ''}" for count in range(len(taken) + 1))
    return next(name for name in names if not {name, f"{name}.gz"} & taken)


def _set_aside(context: PassContext, today: date) -> str | None:
    """Rename the log if that is due, and return its new name; otherwise return None."""
    status = context.top.stat(STREAM) if context.top.has_file(STREAM) else None
    if status is None or not status.st_size:
        context.remember(stream_began=None)
        return None
    # The name bears the day of the last line, so nothing younger than a week is ever deleted.
    last_day = _last_day(status)
    began = min(context.open_folder.metadata.get("stream_began") or last_day, last_day)
    # If the roll has to wait, a new line will hide how old the log is.
    context.remember(stream_began=began)
    if began >= today.isoformat():
        return None
    if open_for_writing(context.top, [STREAM], lease=context.open_folder.lease):
        raise Busy(f"a writer holds {STREAM} open")
    path = context.top.path_of(STREAM)
    if visibility.tracked(context, path):
        raise Withheld(f"{STREAM} is not rolled: git tracks it")
    visibility.require_same_for_sibling(context, path, f"{path}.*", f"{STREAM} is not rolled")
    name = _free_name(context, last_day)

    def write() -> None:
        context.open_folder.remember(stream_began=None)
        with undo.noting_mtimes(context.top, "."):
            _rename(context, STREAM, name)
            moves.leave_empty_file(context.top, STREAM, status)

    context.perform(
        "roll",
        f"rolled {STREAM} to {name}",
        "a new day began",
        write,
        STREAM,
        "checked",
        kind="rolled",
        facts={"to": name},
    )
    return name


def _rename(context: PassContext, name: str, new_name: str) -> None:
    undo.note(context.top, rolled=new_name)
    with undo.noting_mtimes(context.top, "."):
        moves.move(context.top, name, new_name)


def _compress(context: PassContext, name: str, day: str) -> None:
    """Compress a rolled log, or rename it if its last line is of a later day than `day`.

    The day in the name of a `.gz` decides when it is deleted.
    """
    if open_for_writing(context.top, [name], lease=context.open_folder.lease):
        raise Busy(f"a writer holds {name} open")
    path = context.top.path_of(name)
    if visibility.tracked(context, path):
        raise Withheld(f"{name} is not compressed: git tracks it")
    visibility.require_same_for_sibling(context, path, f"{path}.gz", f"{name} is not compressed")
    status = context.top.stat(name)
    if status and _last_day(status) > day:
        later = _free_name(context, _last_day(status))
        move = partial(_rename, context, name, later)
        context.perform(
            "roll",
            f"renamed {name} to {later}",
            "a line arrived as it was rolled",
            move,
            name,
            kind="rolled",
            facts={"to": later},
        )
        context.soon(context.now)
        return

    def write() -> None:
        if status is None:
            raise Busy(f"{name} has just gone")
        packed = compressed.pack(
            context.open_folder, name, stamp_of(status), None, context.checkpoint
        )
        try:
            compressed.install(context.open_folder, packed)
        finally:
            compressed.discard(context.open_folder, packed)

    context.perform("compress", f"compressed {name}", "it was rolled", write, name)
    context.soon(context.now + 0.1)

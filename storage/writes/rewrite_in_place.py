"""Rewrites a file in place under a write lease, so that no appender can land on a replaced inode.

The steps: journal both versions; append a marker; log the moved lines; overwrite; truncate. The
marker is the commit record. Writing it and truncating it away are each atomic, so after a crash a
file without it is whole, before or after. In a file with it, all that follows the marker was
appended since the crash.
"""

import os
import re
from typing import Any

from runclerk.schemas.errors import Busy, Problem
from runclerk.storage.flush import flush
from runclerk.storage.folder import read_all, set_mtime, write_all
from runclerk.storage.listing import SIDECAR
from runclerk.storage.pieces import Data, concatenated, count_same, spaces
from runclerk.storage.system.identity import identity_of
from runclerk.storage.system.leases import sole_access
from runclerk.storage.writes.change import Change, apply_effects, nothing_logged
from runclerk.storage.writes.journal import Entry, JournaledFolder

KIND = "rewrite"
_PAGE = 4096
_MARKER = b"<!-- runclerk is rewriting this file: %s -->\n"
_ANY_MARKER = re.compile(_MARKER % rb"([0-9a-f]{20,})")
_NO_EFFECTS: dict[str, Any] = {"log_path": "", "log_offset": 0, "memo": {}}


def rewrite(open_folder: JournaledFolder, change: Change) -> bool:
    """Apply the change; or do nothing and return False, where the file gives no lease."""
    with (
        open_folder.folder.open_file(change.path, os.O_RDWR) as file,
        sole_access(file, change.path) as leased,
    ):
        if not leased:
            return False
        status = os.fstat(file)
        size = len(change.old)
        fits = count_same(file, 0, change.old) == size and not (
            change.whole and status.st_size > size
        )
        if not fits or status.st_nlink != 1:
            raise Busy(f"{change.path} is being edited")
        mtime = max(status.st_mtime_ns, change.mtime_ns)
        facts = {
            "path": change.path,
            "mtime": mtime,
            **change.effects(open_folder, identity_of(file)),
        }
        _transact(
            open_folder, file, change.old, change.new, facts, change.log, read_all(file, size)
        )
        return True


def _marker(sequence: str) -> bytes:
    return _MARKER % sequence.encode()


def require_whole(open_folder: JournaledFolder, path: str, data: bytes) -> None:
    """Raise if the content has a rewrite's marker in it.

    Such content is part old and part new, and only the journal can sort it out.
    """
    marker = _ANY_MARKER.search(data)
    if marker is None:
        return
    ending = f".{marker[1].decode()}.{KIND}"
    if any(name.endswith(ending) for name in open_folder.sidecar.top.names(f"{SIDECAR}/journal")):
        raise Busy("an interrupted rewrite has to be finished first")
    message = (
        "a rewrite of it was cut short and its journal has gone, so some lines may be there twice"
    )
    fix = (
        "Check the text above the comment `runclerk is rewriting this file`, "
        "then take that comment out."
    )
    raise Problem("interrupted-rewrite", open_folder.folder.path_of(path), message, fix)


def _transact(
    open_folder: JournaledFolder,
    file: int,
    old: bytes,
    new: bytes,
    facts: dict[str, Any],
    log: Data,
    tail: bytes = b"",
) -> None:
    """Turn `old + tail` into `new + tail`, from the first page in which they differ."""
    start = 0
    shortest = min(len(old), len(new))
    while start + _PAGE <= shortest and old[start : start + _PAGE] == new[start : start + _PAGE]:
        start += _PAGE
    current, target = (concatenated(memoryview(version)[start:], tail) for version in (old, new))
    old_size = start + len(current)
    new_size = start + len(target)
    sequence = open_folder.next_sequence()
    marker = _marker(sequence)
    end = max(old_size, new_size)
    if end % _PAGE + len(marker) > _PAGE:  # A kill can cut a write short, but only between pages.
        end += -end % _PAGE
    open_folder.record(
        KIND, {**facts, "start": start, "end": end}, current, target, log, sequence=sequence
    )
    try:
        write_all(file, marker, end)
        write_all(file, spaces(end - old_size), old_size)  # A full disk must show before any harm.
        flush(file)
        apply_effects(open_folder, facts, log, again=False)
    except (OSError, Problem, Busy):
        if nothing_logged(open_folder, facts):
            _conclude(open_folder, file, old_size, facts["mtime"], sequence)
        raise
    write_all(file, concatenated(target, spaces(end - new_size)), start)
    flush(file)
    # The size differs if this process was stopped until its lease ran out.
    if os.fstat(file).st_size != end + len(marker):
        raise Busy(f"{facts['path']} grew during its rewrite")
    _conclude(open_folder, file, new_size, facts["mtime"], sequence)


def _conclude(
    open_folder: JournaledFolder, file: int, size: int, mtime_ns: int, sequence: str
) -> None:
    os.ftruncate(file, size)
    set_mtime(file, mtime_ns)
    flush(file)
    open_folder.drop(sequence, KIND)


def recover(open_folder: JournaledFolder) -> bool:
    """Finish interrupted rewrites. Newest first, since a recovery is itself a rewrite."""
    entries = open_folder.entries(KIND)
    for entry in reversed(entries):
        path = entry.facts["path"]
        if open_folder.folder.has_file(path):
            with (
                open_folder.folder.open_file(path, os.O_RDWR) as file,
                sole_access(file, path) as leased,
            ):
                if not leased:
                    raise Busy(
                        f"an interrupted rewrite of {path} needs a lease, "
                        "which its disk does not give"
                    )
                _recover(open_folder, file, entry)
        open_folder.drop(entry.sequence, KIND)
    return bool(entries)


def _recover(open_folder: JournaledFolder, file: int, entry: Entry) -> None:
    old, new, log = entry.parts
    start = entry.facts["start"]
    end = entry.facts["end"]
    mtime = entry.facts["mtime"]
    marker = _marker(entry.sequence)
    current = read_all(file)
    if marker not in current:
        if current[start:] in (old, new):
            set_mtime(file, mtime)
        else:
            _drop_lost_marker(open_folder, file, entry, current)
        return
    apply_effects(open_folder, entry.facts, log, again=True)
    before, _, appended = current.partition(marker)
    if len(before) == end and _is_mixture(before[start:], old, new.ljust(len(old))):
        target = before[:start] + new + appended
    else:
        # Someone edited the half-rewritten file. Their text wins, and the journalled one is kept
        # too.
        target = before.rstrip(b" \0") + appended
        name = open_folder.journal_name(entry.sequence, "kept")
        open_folder.sidecar.put(open_folder.sidecar.journal, name, old)
        open_folder.sidecar.rescue(
            open_folder.sidecar.journal, name, f"{open_folder.relative}/{entry.facts['path']}"
        )
        mtime = os.fstat(file).st_mtime_ns
    if appended:
        mtime = os.fstat(file).st_mtime_ns
    _transact(
        open_folder,
        file,
        current,
        target,
        {"path": entry.facts["path"], "mtime": mtime, **_NO_EFFECTS},
        b"",
    )


def _drop_lost_marker(
    open_folder: JournaledFolder, file: int, entry: Entry, current: bytes
) -> None:
    """Remove what a power cut left of a marker.

    A power cut can keep the size that the file had with its marker, and leave NULs in the marker's
    place.
    """
    start = entry.facts["start"]
    end = entry.facts["end"]
    marker = _marker(entry.sequence)
    for version in entry.parts[:2]:
        whole = start + len(version)
        found = current[whole : end + len(marker)]
        meant = b" " * (end - whole) + marker
        is_torn = b"\0" in found and all(
            byte in (0, other) for byte, other in zip(found, meant, strict=False)
        )
        if is_torn and current.startswith(version, start):
            appended = current[whole + len(found) :]
            mtime = os.fstat(file).st_mtime_ns if appended else entry.facts["mtime"]
            facts = {"path": entry.facts["path"], "mtime": mtime, **_NO_EFFECTS}
            _transact(open_folder, file, current, current[:whole] + appended, facts, b"")
            return


def _is_mixture(found: bytes, old: bytes, new: bytes) -> bool:
    """Return whether each byte is from `old` or `new`, as after an interrupted overwrite."""
    for offset in range(0, len(old), _PAGE):
        page = slice(offset, min(offset + _PAGE, len(old)))
        here = found[page]
        versions = (old[page], new[page])
        if here not in versions and not all(
            byte in pair for byte, *pair in zip(here, *versions, strict=True)
        ):
            return False
    return True

"""Rewrites a file in place under a write lease, so that no appender can land on a replaced inode.

The steps: journal both versions; append a marker; log the moved lines; overwrite; truncate. The marker is
the commit record. Writing it and truncating it away are each atomic, so after a crash a file without it is
whole, before or after. In a file with it, all that follows the marker was appended since the crash.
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


def rewrite(site: JournaledFolder, change: Change) -> bool:
    """Apply the change; or do nothing and return False, where the file gives no lease."""
    with site.folder.open_file(change.path, os.O_RDWR) as file, sole_access(file, change.path) as leased:
        if not leased:
            return False
        status, size = os.fstat(file), len(change.old)
        fits = count_same(file, 0, change.old) == size and not (change.whole and status.st_size > size)
        if not fits or status.st_nlink != 1:
            raise Busy(f"{change.path} is being edited")
        mtime = max(status.st_mtime_ns, change.mtime_ns)
        facts = {"path": change.path, "mtime": mtime, **change.effects(site, identity_of(file))}
        _transact(site, file, change.old, change.new, facts, change.log, read_all(file, size))
        return True


def _marker(sequence: str) -> bytes:
    return _MARKER % sequence.encode()


def require_whole(site: JournaledFolder, path: str, data: bytes) -> None:
    """Refuse content with a marker in it. It is part old and part new, and only the journal can sort it out."""
    marker = _ANY_MARKER.search(data)
    if marker is None:
        return
    ending = f".{marker[1].decode()}.{KIND}"
    if any(name.endswith(ending) for name in site.sidecar.top.names(f"{SIDECAR}/journal")):
        raise Busy("an interrupted rewrite has to be finished first")
    message = "a rewrite of it was cut short and its journal has gone, so some lines may be there twice"
    fix = "Check the text above the comment `runclerk is rewriting this file`, then take that comment out."
    raise Problem("interrupted-rewrite", site.folder.path_of(path), message, fix)


def _transact(
    site: JournaledFolder, file: int, old: bytes, new: bytes, facts: dict[str, Any], log: Data, tail: bytes = b""
) -> None:
    """Turn `old + tail` into `new + tail`, from the first page in which they differ."""
    start, shortest = 0, min(len(old), len(new))
    while start + _PAGE <= shortest and old[start : start + _PAGE] == new[start : start + _PAGE]:
        start += _PAGE
    current, target = (concatenated(memoryview(version)[start:], tail) for version in (old, new))
    old_size, new_size = start + len(current), start + len(target)
    sequence = site.next_sequence()
    marker = _marker(sequence)
    end = max(old_size, new_size)
    if end % _PAGE + len(marker) > _PAGE:  # A kill can cut a write short, but only between pages.
        end += -end % _PAGE
    site.record(KIND, {**facts, "start": start, "end": end}, current, target, log, sequence=sequence)
    try:
        write_all(file, marker, end)
        write_all(file, spaces(end - old_size), old_size)  # A full disk must show before any harm.
        flush(file)
        apply_effects(site, facts, log, again=False)
    except (OSError, Problem, Busy):
        if nothing_logged(site, facts):
            _conclude(site, file, old_size, facts["mtime"], sequence)
        raise
    write_all(file, concatenated(target, spaces(end - new_size)), start)
    flush(file)
    if os.fstat(file).st_size != end + len(marker):  # This process was stopped until its lease ran out.
        raise Busy(f"{facts['path']} grew during its rewrite")
    _conclude(site, file, new_size, facts["mtime"], sequence)


def _conclude(site: JournaledFolder, file: int, size: int, mtime_ns: int, sequence: str) -> None:
    os.ftruncate(file, size)
    set_mtime(file, mtime_ns)
    flush(file)
    site.drop(sequence, KIND)


def recover(site: JournaledFolder) -> bool:
    """Finish interrupted rewrites. Newest first, since a recovery is itself a rewrite."""
    entries = site.entries(KIND)
    for entry in reversed(entries):
        path = entry.facts["path"]
        if site.folder.has_file(path):
            with site.folder.open_file(path, os.O_RDWR) as file, sole_access(file, path) as leased:
                if not leased:
                    raise Busy(f"an interrupted rewrite of {path} needs a lease, which its disk does not give")
                _recover(site, file, entry)
        site.drop(entry.sequence, KIND)
    return bool(entries)


def _recover(site: JournaledFolder, file: int, entry: Entry) -> None:
    old, new, log = entry.parts
    start, end, mtime = entry.facts["start"], entry.facts["end"], entry.facts["mtime"]
    marker, current = _marker(entry.sequence), read_all(file)
    if marker not in current:
        if current[start:] in (old, new):
            set_mtime(file, mtime)
        else:
            _drop_lost_marker(site, file, entry, current)
        return
    apply_effects(site, entry.facts, log, again=True)
    before, _, appended = current.partition(marker)
    if len(before) == end and _is_mixture(before[start:], old, new.ljust(len(old))):
        target = before[:start] + new + appended
    else:
        # Someone edited the half-rewritten file. Their text wins, and the journalled one is kept too.
        target = before.rstrip(b" \0") + appended
        name = site.journal_name(entry.sequence, "kept")
        site.sidecar.put(site.sidecar.journal, name, old)
        site.sidecar.rescue(site.sidecar.journal, name, f"{site.relative}/{entry.facts['path']}")
        mtime = os.fstat(file).st_mtime_ns
    if appended:
        mtime = os.fstat(file).st_mtime_ns
    _transact(site, file, current, target, {"path": entry.facts["path"], "mtime": mtime, **_NO_EFFECTS}, b"")


def _drop_lost_marker(site: JournaledFolder, file: int, entry: Entry, current: bytes) -> None:
    """A power cut can keep the size that the file had with its marker, and leave NULs in the marker's place."""
    start, end, marker = entry.facts["start"], entry.facts["end"], _marker(entry.sequence)
    for version in entry.parts[:2]:
        whole = start + len(version)
        found, meant = current[whole : end + len(marker)], b" " * (end - whole) + marker
        is_torn = b"\0" in found and all(byte in (0, other) for byte, other in zip(found, meant, strict=False))
        if is_torn and current.startswith(version, start):
            appended = current[whole + len(found) :]
            mtime = os.fstat(file).st_mtime_ns if appended else entry.facts["mtime"]
            facts = {"path": entry.facts["path"], "mtime": mtime, **_NO_EFFECTS}
            _transact(site, file, current, current[:whole] + appended, facts, b"")
            return


def _is_mixture(found: bytes, old: bytes, new: bytes) -> bool:
    """Whether every byte is from one version or the other, as an interrupted overwrite leaves it."""
    for offset in range(0, len(old), _PAGE):
        page = slice(offset, min(offset + _PAGE, len(old)))
        here, versions = found[page], (old[page], new[page])
        if here not in versions and not all(byte in pair for byte, *pair in zip(here, *versions, strict=True)):
            return False
    return True

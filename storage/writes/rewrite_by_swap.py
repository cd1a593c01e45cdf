"""Rewrites a file where there are no leases, by swapping in a new one.

The old file is kept while it may be open, since a writer that had opened it writes to it after the
swap. Those late bytes are carried over to the point where the old file ended, not to the end, so
each writer's lines keep their order. Carrying over is another swap. The newest journal entry lists
every file that is still kept, and that point for each. An old file that nobody has open is retired,
and comes back into the journal if it is written to after all.
"""

import os
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from runclerk.schemas.errors import Busy, Problem
from runclerk.storage.flush import flush
from runclerk.storage.folder import ABSENT, NARRATIVE_LIMIT, Content, Folder, read_all
from runclerk.storage.pieces import concatenated, count_same, lines_in
from runclerk.storage.system.identity import identity_of
from runclerk.storage.system.leases import open_for_writing
from runclerk.storage.writes import retired
from runclerk.storage.writes.change import Change, apply_effects, nothing_logged
from runclerk.storage.writes.journal import Entry, JournaledFolder
from runclerk.storage.writes.renames import exchange, rename
from runclerk.storage.writes.sidecar import fingerprint

KIND = "swap"
GRACE = 0.5
"""Seconds for an open() that was under way at the swap to finish, and so become visible."""
_LIMIT = 4 * NARRATIVE_LIMIT


class Kept(NamedTuple):
    """An earlier version of the file, set aside in the journal while it may be open."""

    sequence: str
    consumed: int
    """How much of it the current file already holds."""
    sha: str
    boundary: int
    """Where in the current file its later bytes belong."""


class Merged(NamedTuple):
    """A file as it would be had no writer been diverted."""

    content: Content
    data: bytes
    mtime_ns: int
    still_open: list[Kept]
    closed: Sequence[Kept] = ()
    """The earlier versions that nobody has open, as they are once their late bytes are in."""


def _begins_with(data: bytes, size: int, sha: str) -> bool:
    return fingerprint(memoryview(data)[:size]) == sha


def _file_begins_with(folder: Folder, path: str, size: int, sha: str) -> bool:
    try:
        with folder.open_file(path) as descriptor:
            return fingerprint(lines_in(descriptor, size)) == sha
    except OSError as error:
        if error.errno in ABSENT:
            return False
        raise


def _latest(open_folder: JournaledFolder, path: str) -> Entry | None:
    return next(
        (entry for entry in reversed(open_folder.entries(KIND)) if entry.facts["path"] == path),
        None,
    )


def _grace_left(entry: Entry) -> float:
    age: float = GRACE if entry.facts["at"] is None else time.time() - entry.facts["at"]
    return GRACE - age if 0 <= age < GRACE else 0


def grace_left(open_folder: JournaledFolder) -> float:
    """Return for how many more seconds the latest swap has to be left alone."""
    return max(map(_grace_left, open_folder.entries(KIND)), default=0)


def merged(open_folder: JournaledFolder, path: str) -> Merged | None:
    """Return the file with the late bytes of its earlier versions, or None if it is absent."""
    entry = _latest(open_folder, path)
    if entry is None:
        content = open_folder.folder.read(path, NARRATIVE_LIMIT)
        return content and Merged(content, content.data, content.status.st_mtime_ns, [])
    if entry.facts["at"] is None:
        raise Busy("an interrupted rewrite has to be finished first")
    if _grace_left(entry):
        raise Busy(f"{path} was just rewritten, and late writers get a moment")
    journal = open_folder.sidecar.journal
    set_aside = {
        open_folder.journal_name(row[0], "kept"): Kept(*row) for row in entry.facts["kept"]
    }
    # Ask before the read: a closed file has no more to come.
    held = open_for_writing(journal, set_aside, lease=False)
    content = open_folder.folder.read(path, _LIMIT)
    if content is None:
        return None
    unedited = _begins_with(content.data, entry.facts["size"], entry.facts["sha"])
    data = content.data
    mtime_ns = content.status.st_mtime_ns
    shift = 0
    still_open = []
    closed = []
    for name, file in set_aside.items():
        if not journal.stat(name):
            continue
        with journal.open_file(name) as old:
            late = read_all(old, file.consumed)
            status = os.fstat(old)
            # Rescue a file that was overwritten, not appended to.
            if fingerprint(consumed := lines_in(old, file.consumed)) != file.sha:
                open_folder.sidecar.rescue(journal, name, f"{open_folder.relative}/{path}")
                continue
            at = file.boundary + shift if unedited else len(data)
            if late:
                data = b"".join([memoryview(data)[:at], late, memoryview(data)[at:]])
                shift += len(late)
                mtime_ns = max(mtime_ns, status.st_mtime_ns)
            sha = fingerprint(concatenated(consumed, late)) if late else file.sha
            updated = Kept(file.sequence, file.consumed + len(late), sha, at + len(late))
            if name in held:
                still_open.append(updated)
            else:
                closed.append(updated)
    return Merged(content, data, mtime_ns, still_open, closed)


def _as_planned(open_folder: JournaledFolder, change: Change) -> Merged | None:
    """Return the file as `merged` would, if it is still exactly what the plan was made on.

    This is the usual case, and saves holding a large file in memory twice.
    """
    if _latest(open_folder, change.path):
        return None
    with open_folder.folder.open_file(change.path) as descriptor:
        status = os.fstat(descriptor)
        if not status.st_size == len(change.old) == count_same(descriptor, 0, change.old):
            return None
    return Merged(Content(change.old, status), change.old, status.st_mtime_ns, [])


def rewrite(open_folder: JournaledFolder, change: Change) -> None:
    """Apply the change by a swap. Raise Busy if the file was edited or is open for writing."""
    source = _as_planned(open_folder, change) or merged(open_folder, change.path)
    if source is None or not change.fits(source.data):
        raise Busy(f"{change.path} is being edited")
    if source.still_open or open_for_writing(open_folder.folder, [change.path], lease=False):
        raise Busy(f"another process has {change.path} open")
    _swap(open_folder, change, source)


def _swap(open_folder: JournaledFolder, change: Change, source: Merged) -> None:
    journal = open_folder.sidecar.journal
    path = change.path
    status = source.content.status
    if open_folder.sidecar.swap == "rename":
        message = (
            "its disk has no leases, no exchange and no hard links, "
            "so a rewrite could lose a writer's lines"
        )
        fix = "Keep the workspace on another disk, or set `events = false`."
        raise Problem("no-safe-rewrite", open_folder.folder.path_of(path), message, fix)
    target = concatenated(change.new, source.data[len(change.old) :])
    sequence = open_folder.next_sequence()
    name = open_folder.journal_name(sequence, "kept")
    open_folder.sidecar.put(
        journal, name, target, like=status, mtime_ns=max(source.mtime_ns, change.mtime_ns)
    )
    with journal.open_file(name) as descriptor:
        staged = os.fstat(descriptor)
        identity = identity_of(descriptor)
    if staged.st_uid != status.st_uid:
        journal.remove(name)
        message = "it belongs to another user, and a rewrite would change its owner"
        raise Problem(
            "not-owner", open_folder.folder.path_of(path), message, "Run runclerk as that user."
        )
    displaced = Kept(
        sequence, len(source.content.data), fingerprint(source.content.data), len(target)
    )
    facts: dict[str, Any] = {
        "path": path,
        "size": len(target),
        "sha": fingerprint(target),
        "kept": [*source.still_open, displaced],
        "closed": source.closed,
        "inode": staged.st_ino,
        "at": None,  # Set once the swap is done.
        **change.effects(open_folder, identity),
    }
    entry = open_folder.record(KIND, facts, change.log, sequence=sequence)
    try:
        apply_effects(open_folder, facts, change.log, again=False)
    except (OSError, Problem, Busy):
        if nothing_logged(open_folder, facts):
            open_folder.drop(sequence, KIND)
            journal.remove(name)
        raise
    _commit(open_folder, entry)


def _commit(open_folder: JournaledFolder, entry: Entry) -> None:
    """Swap, unless that is done or the file has been edited, and then retire the older entries."""
    journal = open_folder.sidecar.journal
    facts = entry.facts
    name = open_folder.journal_name(entry.sequence, "kept")
    displaced = Kept(*facts["kept"][-1])
    waiting = journal.stat(name)
    in_place = open_folder.folder.stat(facts["path"])
    swapped = in_place is not None and in_place.st_ino == facts["inode"]
    if waiting and not swapped and _file_begins_with(journal, name, waiting.st_size, facts["sha"]):
        if not _file_begins_with(
            open_folder.folder, facts["path"], displaced.consumed, displaced.sha
        ):
            # Lines that stay in the edit count as a stale copy's.
            open_folder.drop(entry.sequence, KIND)
            journal.remove(name)
            return
        with (
            open_folder.folder.parent_of(facts["path"]) as (folder, file_name),
            folder.keeping_mtime(),
        ):
            exchange(journal, name, folder, file_name, open_folder.sidecar.swap)
            flush(folder.descriptor)
    brief = {key: facts[key] for key in ("path", "size", "sha", "kept")}
    brief |= {"closed": facts.get("closed", []), "at": time.time()}
    open_folder.record(KIND, brief, sequence=entry.sequence)
    _retire(open_folder, facts["path"], but=entry.sequence)


def _retire(open_folder: JournaledFolder, path: str, *, but: str = "") -> None:
    """Drop a file's entries, apart from one, and retire the versions that only they list."""
    entries = [entry for entry in open_folder.entries(KIND) if entry.facts["path"] == path]
    needed = {row[0] for entry in entries if entry.sequence == but for row in entry.facts["kept"]}
    # A later entry knows better how much of a version has been carried over.
    rows = (
        row for entry in entries for row in (*entry.facts["kept"], *entry.facts.get("closed", ()))
    )
    for file in {row[0]: Kept(*row) for row in rows}.values():
        if file.sequence not in needed:
            name = open_folder.journal_name(file.sequence, "kept")
            retired.retire(open_folder, name, path, file.consumed, file.sha)
    for entry in entries:
        if entry.sequence != but:
            open_folder.drop(entry.sequence, KIND)


def take_back(open_folder: JournaledFolder, file: retired.Retired) -> None:
    """Put a retired file that was written to back in the journal, for `late_arrivals` to find.

    While another swap of its file is being finished, it stays where it is.
    """
    sidecar = open_folder.sidecar
    if _latest(open_folder, file.path):
        return
    with sidecar.private_folder(retired.NAME) as folder:
        if not folder.has_file(file.name):
            return
        with folder.open_file(file.name) as descriptor:
            sha = fingerprint(lines_in(descriptor, file.consumed))
        if not sha.startswith(file.sha):  # It was overwritten, not appended to.
            sidecar.rescue(folder, file.name, f"{open_folder.relative}/{file.path}")
            return
        sequence = open_folder.next_sequence()
        # No content fits this digest, so the late bytes go to the end.
        facts = {"path": file.path, "size": 0, "sha": "", "at": 0}
        kept = [Kept(sequence, file.consumed, sha, 0)]
        open_folder.record(KIND, {**facts, "kept": kept}, sequence=sequence)
        rename(folder, file.name, sidecar.journal, open_folder.journal_name(sequence, "kept"))
        flush(sidecar.journal.descriptor)


def recover(open_folder: JournaledFolder) -> bool:
    """Finish interrupted swaps, and return whether there were any."""
    unfinished = [entry for entry in open_folder.entries(KIND) if entry.facts["at"] is None]
    for entry in unfinished:
        apply_effects(open_folder, entry.facts, entry.parts[0], again=True)
        _commit(open_folder, entry)
    return bool(unfinished)


def kept_sequences(open_folder: JournaledFolder) -> set[str]:
    """Return the sequences of the `kept` files that swap entries still list."""
    return {row[0] for entry in open_folder.entries(KIND) for row in entry.facts["kept"]}


def late_arrivals(open_folder: JournaledFolder) -> dict[str, Merged]:
    """Return, by path, the files that have late bytes to `carry_over`.

    Earlier versions that have nothing more to give are retired.
    """
    late = {}
    for path in sorted({entry.facts["path"] for entry in open_folder.entries(KIND)}):
        source = merged(open_folder, path)
        if source is None:
            _outlive_deletion(open_folder, path)
        elif source.data != source.content.data:
            late[path] = source
        elif not source.still_open:
            _retire(open_folder, path)
    return late


def carry_over(open_folder: JournaledFolder, path: str, source: Merged) -> None:
    """Swap in a version of the file that includes its late bytes."""
    _swap(open_folder, Change(path, source.data, source.data), source)


def _outlive_deletion(open_folder: JournaledFolder, path: str) -> None:
    """Rescue the late bytes of a deleted file, which its deleter never saw, and retire the rest."""
    entry = _latest(open_folder, path)
    for file in (Kept(*row) for row in entry.facts["kept"]) if entry else ():
        name = open_folder.journal_name(file.sequence, "kept")
        status = open_folder.sidecar.journal.stat(name)
        if status and status.st_size != file.consumed:
            open_folder.sidecar.rescue(
                open_folder.sidecar.journal, name, f"{open_folder.relative}/{path}"
            )
    _retire(open_folder, path)

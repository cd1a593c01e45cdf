"""Appends a person's note to a narrative, whole even if the command is killed or the power fails.

A note does not need the workspace's lock, so it has one of its own. That keeps two notes from
opening the same round, and distinguishes a journal entry that is in use from one that a crash left.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile

from runclerk.schemas.errors import Busy, Problem
from runclerk.storage.flush import flush
from runclerk.storage.folder import Folder, write_all
from runclerk.storage.listing import SIDECAR
from runclerk.storage.system import locks
from runclerk.storage.writes import appends, rewrite
from runclerk.storage.writes.change import Change
from runclerk.storage.writes.journal import JournaledFolder, read_entry
from runclerk.storage.writes.sidecar import hide_from_git, unique

KIND = "note"
_PAGE = 4096


@contextmanager
def turn(open_folder: JournaledFolder, timeout: float = 0) -> Iterator[Folder]:
    """Hold the lock for notes, and yield the journal's folder."""
    with open_folder.sidecar.top.child(SIDECAR, create=True) as home:
        hide_from_git(home)
        with home.open_file("notes.lock", os.O_RDWR | os.O_CREAT) as lock:
            if not locks.take(lock, timeout):
                raise Busy("a note is being added")
            with open_folder.sidecar.private_folder("journal") as journal:
                yield journal


def append(open_folder: JournaledFolder, journal: Folder, path: str, lines: bytes) -> None:
    """Journal a note's lines, and then append them. Call this during a `turn`."""
    name = open_folder.journal_name(unique(), KIND)
    try:
        with journal.open_file(name, os.O_WRONLY | os.O_CREAT) as entry:
            write_all(
                entry,
                open_folder.head(
                    {"path": path, "offset": appends.end_of(open_folder.folder, path)}, [lines]
                )
                + lines,
            )
            flush(entry)
        flush(journal.descriptor)
        appends.append_lines(open_folder.folder, path, lines)
    finally:
        journal.remove(name)


def recover(open_folder: JournaledFolder) -> bool:
    """Complete each note that was cut short, and return whether a file changed.

    A note that was never begun is dropped: its command did not succeed.
    """
    if not open_folder.sequences(KIND):
        return False
    changed = False
    with turn(open_folder) as journal:
        for sequence in open_folder.sequences(KIND):
            try:
                facts, (lines,) = read_entry(journal, open_folder.journal_name(sequence, KIND))
            except Problem:  # The entry itself was cut short, so the append never began.
                pass
            else:
                changed |= _complete(open_folder, facts["path"], facts["offset"], lines)
            open_folder.drop(sequence, KIND)
    return changed


def _complete(open_folder: JournaledFolder, path: str, offset: int, lines: bytes) -> bool:
    data = rewrite.read_whole(open_folder, path)
    if offset and data[offset - 1 : offset] != b"\n":
        lines = b"\n" + lines
    pairs = zip(lines, data[offset : offset + len(lines)], strict=False)
    end = offset + sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
    unwritten = data[end : offset + len(lines)]
    # What a power cut leaves of pages that were not saved.
    holes = len(unwritten) - len(unwritten.lstrip(b"\0"))
    # Someone has appended since. A kill cuts a write only between pages.
    if not holes and end < len(data):
        end -= end % _PAGE
    if data.find(lines, offset) >= 0 or (end <= offset and not holes):
        return False
    rewrite.rewrite(open_folder, Change(path, data[: end + holes], data[:offset] + lines))
    return True

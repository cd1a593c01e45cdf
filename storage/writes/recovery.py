"""Finishes whatever a crash or a failed write left in a folder's journal."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from runclerk.storage.flush import is_blank
from runclerk.storage.folder import set_mtime
from runclerk.storage.writes import compressed, notes, rewrite_by_swap, rewrite_in_place
from runclerk.storage.writes.journal import JournaledFolder
from runclerk.storage.writes.renames import fix_exchanges


def recover(open_folder: JournaledFolder) -> bool:
    """Finish or undo the folder's interrupted writes, and return whether its files changed."""
    fix_exchanges(open_folder.sidecar.journal, f"{open_folder.inode}.")
    _clear_blank_entries(open_folder)
    _rescue_late_narratives(open_folder)
    for entry in open_folder.entries("mtime"):
        # A later mtime than the interrupted pass can explain is someone else's, and stays.
        if os.fstat(open_folder.folder.descriptor).st_mtime - entry.facts["at"] < 2:
            set_mtime(open_folder.folder.descriptor, entry.facts["mtime"])
        open_folder.drop(entry.sequence, "mtime")
    changed = rewrite_in_place.recover(open_folder)
    changed |= rewrite_by_swap.recover(open_folder)
    wanted = rewrite_by_swap.kept_sequences(open_folder) | set(
        open_folder.sequences(compressed.KIND)
    )
    for sequence in set(open_folder.sequences("kept")) - wanted:
        open_folder.drop(sequence, "kept")
    return notes.recover(open_folder) or changed


def _rescue_late_narratives(open_folder: JournaledFolder) -> None:
    """Rescue a narrative that release 0.1.0 left in the journal.

    That release was about to append it to a moved run's narrative when it was stopped.
    """
    for sequence in open_folder.sequences("stray"):
        open_folder.sidecar.rescue(
            open_folder.sidecar.journal,
            open_folder.journal_name(sequence, "stray"),
            open_folder.relative,
        )
    for kind in ("append", "place"):
        for sequence in open_folder.sequences(kind):
            open_folder.drop(sequence, kind)


def _clear_blank_entries(open_folder: JournaledFolder) -> None:
    """Remove the journal entries that came back blank.

    A `kept` file that only such an entry knew about may be the one copy of something, so it is
    rescued.
    """
    blank = open_folder.blank_entries()
    journal = open_folder.sidecar.journal
    if any(name.endswith((rewrite_by_swap.KIND, compressed.KIND)) for name in blank):
        known = rewrite_by_swap.kept_sequences(open_folder) | {
            entry.sequence for entry in open_folder.entries(compressed.KIND)
        }
        for name in (
            open_folder.journal_name(sequence, "kept")
            for sequence in set(open_folder.sequences("kept")) - known
        ):
            if not all(map(is_blank, journal.chunks(name))):
                open_folder.sidecar.rescue(journal, name, open_folder.relative)
    for name in blank:
        journal.remove(name)


@contextmanager
def folder_mtime_journalled(open_folder: JournaledFolder) -> Iterator[None]:
    """Make the folder's mtime survive a crash between a write and the call that restores it."""
    entry = open_folder.record(
        "mtime", {"mtime": os.fstat(open_folder.folder.descriptor).st_mtime_ns, "at": time.time()}
    )
    try:
        yield
    finally:
        open_folder.drop(entry.sequence, "mtime")

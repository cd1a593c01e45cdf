"""Finishes whatever a crash or a failed write left in a folder's journal."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from runclerk.storage.flush import is_blank
from runclerk.storage.folder import set_mtime
from runclerk.storage.writes import compressed, notes, rewrite_by_swap, rewrite_in_place
from runclerk.storage.writes.journal import JournaledFolder
from runclerk.storage.writes.renames import mend_exchanges


def recover(site: JournaledFolder) -> bool:
    """True if that changed the folder's files."""
    mend_exchanges(site.sidecar.journal, f"{site.inode}.")
    _clear_blank_entries(site)
    _rescue_late_narratives(site)
    for entry in site.entries("mtime"):
        # A later mtime than the interrupted pass can explain is someone else's, and stays.
        if os.fstat(site.folder.descriptor).st_mtime - entry.facts["at"] < 2:
            set_mtime(site.folder.descriptor, entry.facts["mtime"])
        site.drop(entry.sequence, "mtime")
    changed = rewrite_in_place.recover(site)
    changed |= rewrite_by_swap.recover(site)
    wanted = rewrite_by_swap.kept_sequences(site) | set(site.sequences(compressed.KIND))
    for sequence in set(site.sequences("kept")) - wanted:
        site.drop(sequence, "kept")
    return notes.recover(site) or changed


def _rescue_late_narratives(site: JournaledFolder) -> None:
    """Hand a person the narrative that release 0.1.0 was about to append to a moved run's when it was stopped."""
    for sequence in site.sequences("stray"):
        site.sidecar.rescue(site.sidecar.journal, site.journal_name(sequence, "stray"), site.relative)
    for kind in ("append", "place"):
        for sequence in site.sequences(kind):
            site.drop(sequence, kind)


def _clear_blank_entries(site: JournaledFolder) -> None:
    """A kept file that only such an entry knew about may be the one copy of something, so it is rescued."""
    blank, journal = site.blank_entries(), site.sidecar.journal
    if any(name.endswith((rewrite_by_swap.KIND, compressed.KIND)) for name in blank):
        known = rewrite_by_swap.kept_sequences(site) | {entry.sequence for entry in site.entries(compressed.KIND)}
        for name in (site.journal_name(sequence, "kept") for sequence in set(site.sequences("kept")) - known):
            if not all(map(is_blank, journal.chunks(name))):
                site.sidecar.rescue(journal, name, site.relative)
    for name in blank:
        journal.remove(name)


@contextmanager
def folder_mtime_journalled(site: JournaledFolder) -> Iterator[None]:
    """Make the folder's mtime survive a crash between a write and the call that restores it."""
    entry = site.record("mtime", {"mtime": os.fstat(site.folder.descriptor).st_mtime_ns, "at": time.time()})
    try:
        yield
    finally:
        site.drop(entry.sequence, "mtime")

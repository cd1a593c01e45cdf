"""Keeps swapped-out files for an hour after their last writer seemed to be done.

A writer that was stopped in the middle of its open() shows in no list of processes. When it goes
on, it writes to the swapped-out file. These files lie outside the journal, so they hold up no job.
All that is known of one is in its name, so that one rename retires it.
"""

import os
import re
import time
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import unquote

from runclerk.storage.flush import flush
from runclerk.storage.folder import MIB, Folder
from runclerk.storage.listing import SIDECAR
from runclerk.storage.system.leases import open_for_writing
from runclerk.storage.writes.journal import JournaledFolder
from runclerk.storage.writes.renames import rename
from runclerk.storage.writes.sidecar import Sidecar, unique

RETIRED_VERSION = 1
NAME = f"retired-v{RETIRED_VERSION}"
FOLDER = f"{SIDECAR}/{NAME}"
KEPT_FOR = 3600
MOST_BYTES = 256 * MIB
MOST_FILES = 1000
"""Past either limit, a workspace's oldest files go early."""
SHA_LENGTH = 16
_LONGEST_PATH = 150
_FILE_NAME = re.compile(r"([0-9a-f]+)\.(\d+)\.(\d+)\.(-?\d+)\.(\w+)\.(.*)", re.DOTALL)


class Retired(NamedTuple):
    """One swapped-out file."""

    name: str
    since: float
    inode: int
    """That of the run's folder, which a move does not change."""
    consumed: int
    """How much of it the current file holds."""
    mtime_ns: int
    sha: str
    """The start of the digest of that part."""
    path: str
    """The current file, from the run. Empty if that was too long for a name."""


def retire(open_folder: JournaledFolder, name: str, path: str, consumed: int, sha: str) -> None:
    """Move a swapped-out file out of the journal, if it is still there."""
    journal = open_folder.sidecar.journal
    status = journal.stat(name)
    if status is None:
        return
    quoted = path.replace("%", "%25").replace("/", "%2F")
    if len(os.fsencode(quoted)) > _LONGEST_PATH:
        quoted = ""
    facts = unique(), open_folder.inode, consumed, status.st_mtime_ns, sha[:SHA_LENGTH], quoted
    with open_folder.sidecar.private_folder(NAME) as folder:
        rename(journal, name, folder, ".".join(map(str, facts)))
        flush(folder.descriptor)


def _parse(name: str) -> Retired | None:
    match = _FILE_NAME.fullmatch(name)
    if match is None:
        return None
    since = int(match[1][:-6] or "0", 16) / 1e9
    inode, consumed, mtime_ns = map(int, match.group(2, 3, 4))
    return Retired(name, since, inode, consumed, mtime_ns, match[5], unquote(match[6]))


class RetiredFiles:
    """A workspace's retired files."""

    def __init__(self, sidecar: Sidecar) -> None:
        self._sidecar = sidecar
        self.written: dict[int, list[Retired]] = {}
        """Those that were written to, by the inode of their run. That run's pass takes them."""
        self.has_any = False

    def check(self, runs: Iterable[str]) -> set[str]:
        """Delete the old files, and return those of the runs whose files have been written to.

        A written file whose run has gone is rescued.
        """
        sidecar = self._sidecar
        names = sidecar.top.names(FOLDER) if sidecar.owned else []
        self.has_any = bool(names)
        if not names:
            self.written = {}
            return set()
        with sidecar.top.child(FOLDER) as folder:
            files = list(filter(None, map(_parse, names)))
            changed = [file for file in files if _is_written(folder, file)]
            places = _by_inode(sidecar.top, runs) if changed else {}
            written: dict[int, list[Retired]] = {}
            for file in changed:
                if file.inode in places and file.path:
                    written.setdefault(file.inode, []).append(file)
                else:
                    sidecar.rescue(folder, file.name, file.path)
            old = _due_to_go(files)
            held = open_for_writing(folder, [file.name for file in old], lease=False)
            for file in old:
                if file.name not in held and not _is_written(folder, file):
                    folder.remove(file.name)
        self.written = written
        return {places[inode] for inode in written}


def _by_inode(top: Folder, runs: Iterable[str]) -> dict[int, str]:
    statuses = {relative: top.stat(relative) for relative in list(runs)}
    return {status.st_ino: relative for relative, status in statuses.items() if status}


def _is_written(folder: Folder, file: Retired) -> bool:
    status = folder.stat(file.name)
    if status is None:
        return False
    return (status.st_size, status.st_mtime_ns) != (file.consumed, file.mtime_ns)


def _due_to_go(files: list[Retired]) -> list[Retired]:
    """Return the files that are too old, or beyond the limits. `files` has the oldest first."""
    due = []
    size = 0
    for count, file in enumerate(reversed(files)):
        is_crowded = count >= MOST_FILES or size > MOST_BYTES
        if is_crowded or abs(time.time() - file.since) > KEPT_FOR:
            due.append(file)
        size += file.consumed
    return due

"""Replaces a manifest that agents edit too, and keeps hold of the version that it displaces.

An agent's write can land on the displaced file: its rename came just before the exchange, or it had
the file open. Such a file stays in the journal until its rows have been merged. A displaced file
that looks untouched is unlinked but stays open here for a moment, in case an open() of it was still
under way.
"""

import os
import threading
import time
from collections.abc import Iterable
from typing import NamedTuple

from runclerk.schemas.errors import Busy
from runclerk.storage.flush import flush
from runclerk.storage.folder import Content, Stamp, read_all, stamp_of
from runclerk.storage.system.leases import has_writer, open_for_writing
from runclerk.storage.writes.journal import JournaledFolder
from runclerk.storage.writes.renames import exchange, rename
from runclerk.storage.writes.replace import create, fill, own_stamp, rename_over
from runclerk.storage.writes.sidecar import Sidecar, unique

KIND = "manifest"
_LINGER = 1.0
_LINGER_WITHOUT_LEASE = 10.0
_MOST_LINGERING = 100


class _Lingering(NamedTuple):
    descriptor: int
    version: tuple[int, int]
    since: float
    inode: int
    relative: str
    lease: bool


class Displaced:
    """The unlinked manifests of one workspace that are still open."""

    def __init__(self, sidecar: Sidecar) -> None:
        self._sidecar = sidecar
        self._files: list[_Lingering] = []
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._files)

    def add(self, open_folder: JournaledFolder, descriptor: int, seen: os.stat_result) -> None:
        """Keep a displaced manifest open, so that a late write to it can be noticed."""
        version = seen.st_size, seen.st_mtime_ns
        file = _Lingering(
            os.dup(descriptor),
            version,
            time.monotonic(),
            open_folder.inode,
            open_folder.relative,
            open_folder.lease,
        )
        with self._lock:
            self._files.append(file)

    def sweep(self, *, closing: bool = False) -> set[str]:
        """Copy the manifests that were written to into the journal, and return their runs.

        Close the old ones, or all of them with `closing`.
        """
        written = set()
        with self._lock:
            files = self._files
            self._files = []
            for position, file in enumerate(files):
                writer = has_writer(file.descriptor) if file.lease else None
                young = time.monotonic() - file.since < (
                    _LINGER_WITHOUT_LEASE if writer is None else _LINGER
                )
                status = os.fstat(file.descriptor)
                if (status.st_size, status.st_mtime_ns) != file.version and (closing or not writer):
                    self._save(file)
                    written.add(file.relative)
                    file = file._replace(version=(status.st_size, status.st_mtime_ns))
                if not closing and (
                    writer or (young and len(files) - position <= _MOST_LINGERING // 2)
                ):
                    self._files.append(file)
                else:
                    os.close(file.descriptor)
        return written

    def _save(self, file: _Lingering) -> None:
        if self._sidecar.owned:
            name = f"{file.inode}.{unique()}.{KIND}"
            self._sidecar.put(self._sidecar.journal, name, read_all(file.descriptor))

    @property
    def crowded(self) -> bool:
        """Return whether too many manifests are being held open."""
        return len(self._files) > _MOST_LINGERING


def write(
    open_folder: JournaledFolder,
    displaced: Displaced,
    name: str,
    seen: Content | None,
    data: bytes,
    *,
    durable: bool,
) -> Stamp | None:
    """Put `data` in place of the manifest `seen`, or raise Busy if that has changed.

    Return the new stamp, or None if someone has already written to the new file.
    """
    if seen is None:
        return create(open_folder, name, data, durable=durable)
    journal = open_folder.sidecar.journal
    busy = Busy(f"{name} is being written by someone else")
    with open_folder.sidecar.staged(seen.status) as (staged, descriptor):
        mtime_ns = fill(descriptor, data, durable=durable)
        aside = open_folder.journal_name(staged, KIND)
        swap = open_folder.sidecar.swap
        if swap == "rename":
            with open_folder.folder.keeping_mtime():
                late = rename_over(open_folder, staged, open_folder.folder, name, seen)
                if late:
                    open_folder.sidecar.put(journal, aside, late)
            if durable:
                flush(open_folder.folder.descriptor)
            return own_stamp(descriptor, mtime_ns)
        rename(open_folder.sidecar.staging, staged, journal, aside)
        try:
            current = open_folder.folder.stat(name)
            if current is None or stamp_of(current) != stamp_of(seen.status):
                journal.remove(aside)
                raise busy
            with open_folder.folder.keeping_mtime():
                exchange(journal, aside, open_folder.folder, name, swap)
        except OSError as error:
            journal.remove(aside)
            raise (busy if isinstance(error, FileNotFoundError) else error) from None
        if durable:
            flush(open_folder.folder.descriptor)
        with journal.open_file(aside) as old:
            status = os.fstat(old)
            if not (open_folder.lease and has_writer(old)) and read_all(old) == seen.data:
                displaced.add(open_folder, old, status)
                journal.remove(aside)
        return own_stamp(descriptor, mtime_ns)


def late_versions(open_folder: JournaledFolder, limit: int) -> dict[str, bytes]:
    """Return the displaced manifests that their writers have finished with, by sequence.

    Call `let_go` once they are merged.
    """
    names = {
        open_folder.journal_name(sequence, KIND): sequence
        for sequence in open_folder.sequences(KIND)
    }
    if not names:
        return {}
    journal = open_folder.sidecar.journal
    held = open_for_writing(journal, names, lease=open_folder.lease)
    return {
        sequence: journal.read_bytes(name, limit)
        for name, sequence in names.items()
        if name not in held
    }


def let_go(open_folder: JournaledFolder, sequences: Iterable[str], grace: float) -> float | None:
    """Drop merged versions that are `grace` seconds old, and return how long the others have left.

    An agent may have read the manifest while it lacked their rows. When it saves, they have to be
    merged again.
    """
    waits = []
    for sequence in sequences:
        status = open_folder.sidecar.journal.stat(open_folder.journal_name(sequence, KIND))
        if status and 0 <= (age := time.time() - status.st_ctime) < grace:
            waits.append(grace - age)
        else:
            open_folder.drop(sequence, KIND)
    return min(waits, default=None)

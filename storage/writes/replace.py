"""Replaces a whole file atomically, without overwriting a version that runclerk has not seen."""

import os
import time
from contextlib import suppress

from runclerk.schemas.errors import Busy
from runclerk.storage import modes
from runclerk.storage.flush import flush
from runclerk.storage.folder import Content, Folder, Stamp, read_all, set_mtime, stamp_of, write_all
from runclerk.storage.system.leases import has_writer, open_for_writing
from runclerk.storage.writes.journal import JournaledFolder
from runclerk.storage.writes.renames import exchange, rename, rename_new
from runclerk.storage.writes.sidecar import fingerprint, unique

_LATE_WRITER = 1.0


def fill(descriptor: int, data: bytes, *, durable: bool, mtime_ns: int = 0) -> int:
    """Write a staged file, and return its mtime.

    The kernel stamps writes with a coarse clock. An exact mtime differs from every such stamp, so
    an edit by someone else shows even when it comes in the same tick and keeps the size.
    """
    write_all(descriptor, data)
    set_mtime(descriptor, mtime_ns or time.time_ns())
    if durable:
        flush(descriptor)
    return os.fstat(descriptor).st_mtime_ns


def own_stamp(descriptor: int, mtime_ns: int) -> Stamp | None:
    """Return the stamp of a file just put in place, or None if someone has written to it since."""
    status = os.fstat(descriptor)
    return stamp_of(status) if status.st_mtime_ns == mtime_ns else None


def create(
    open_folder: JournaledFolder,
    path: str,
    data: bytes,
    *,
    durable: bool = True,
    mode: int | None = None,
    mtime_ns: int = 0,
    denied: int = 0,
) -> Stamp | None:
    """Make a new file appear whole. Raise Busy if someone else's has appeared first."""
    with open_folder.sidecar.staged() as (staged, descriptor):
        if mode is not None:
            with suppress(PermissionError):  # FAT has one mode for all.
                os.fchmod(descriptor, mode)
        modes.restrict(descriptor, denied, open_folder.sidecar.top)
        mtime_ns = fill(descriptor, data, durable=durable, mtime_ns=mtime_ns)
        with (
            open_folder.folder.parent_of(path, create=True) as (folder, name),
            folder.keeping_mtime(),
        ):
            try:
                rename_new(open_folder.sidecar.staging, staged, folder, name)
            except FileExistsError:
                raise Busy(f"{path} has just been written by someone else") from None
            if durable:
                flush(folder.descriptor)
        return own_stamp(descriptor, mtime_ns)


def rename_over(
    open_folder: JournaledFolder, staged: str, folder: Folder, name: str, seen: Content
) -> bytes | None:
    """Rename a staged file over `seen`, on a disk that cannot keep a displaced file.

    Return what a writer made of the displaced file meanwhile, if anything.
    """
    if open_for_writing(folder, [name], lease=open_folder.lease) or not folder.stat(name):
        raise Busy(f"{name} is being written by someone else")
    with folder.open_file(name) as old:
        unchanged = read_all(old) == seen.data
        latest = folder.stat(name)
        if not unchanged or latest is None or stamp_of(latest) != stamp_of(seen.status):
            raise Busy(f"{name} is being written by someone else")
        rename(open_folder.sidecar.staging, staged, folder, name)
        deadline = time.monotonic() + _LATE_WRITER
        while open_folder.lease and has_writer(old) and time.monotonic() < deadline:
            time.sleep(0.005)
        late = read_all(old)
    return late if late and late != seen.data else None


def _exchange_or_undo(
    open_folder: JournaledFolder, staged: str, folder: Folder, path: str, seen: Content, data: bytes
) -> bool:
    """Exchange a staged file with `seen`, and return whether that held.

    The exchange is skipped or undone if the old file has a writer, or is not what was read.
    """
    staging = open_folder.sidecar.staging
    swap = open_folder.sidecar.swap
    name = path.rpartition("/")[2]

    def untouched(parent: Folder, entry: str) -> bool:
        with parent.open_file(entry) as descriptor:
            return (
                not (open_folder.lease and has_writer(descriptor))
                and read_all(descriptor) == seen.data
            )

    if not untouched(folder, name):
        return False
    aside = (
        f"exchanged.{fingerprint(seen.data)[:16]}.{fingerprint(data)[:16]}.{staged}.{name[-40:]}"
    )
    rename(staging, staged, staging, aside)
    try:
        exchange(staging, aside, folder, name, swap)
    except OSError:
        staging.remove(aside)
        raise
    clean = untouched(staging, aside)
    if not clean:
        exchange(staging, aside, folder, name, swap)
        if staging.read_bytes(aside, 1 << 30) != data:
            open_folder.sidecar.rescue(staging, aside, path)
    staging.remove(aside)
    return clean


def replace(
    open_folder: JournaledFolder,
    path: str,
    seen: Content | None,
    data: bytes,
    *,
    keep_mtime: bool = False,
    durable: bool = True,
    mtime_ns: int = 0,
    denied: int = 0,
) -> Stamp | None:
    """Put `data` where `seen` was read.

    If a writer gets in between, its version stays and this raises Busy. On a disk that cannot swap
    files, a version written during the rename is rescued instead.
    """
    if seen is None:
        return create(open_folder, path, data, durable=durable, mtime_ns=mtime_ns, denied=denied)
    sidecar = open_folder.sidecar
    busy = Busy(f"{path} is being written by someone else")
    with sidecar.staged(seen.status) as (staged, descriptor):
        modes.restrict(descriptor, denied, sidecar.top)
        mtime_ns = fill(
            descriptor,
            data,
            durable=durable,
            mtime_ns=seen.status.st_mtime_ns if keep_mtime else mtime_ns,
        )
        try:
            with open_folder.folder.parent_of(path) as (folder, name), folder.keeping_mtime():
                if sidecar.swap != "rename":
                    if not _exchange_or_undo(open_folder, staged, folder, path, seen, data):
                        raise busy
                elif late := rename_over(open_folder, staged, folder, name, seen):
                    sidecar.put(sidecar.staging, copy := unique(), late)
                    sidecar.rescue(sidecar.staging, copy, path)
                if durable:
                    flush(folder.descriptor)
        except FileNotFoundError:
            raise busy from None
        return own_stamp(descriptor, mtime_ns)


def backdate(folder: Folder, path: str, seconds: float) -> None:
    """Set a file's mtime, in seconds since the epoch."""
    with folder.open_file(path) as descriptor:
        set_mtime(descriptor, int(seconds * 1e9))

"""Replaces a whole file atomically, without overwriting a version that runclerk has not seen."""

import os
import time

from runclerk.schemas.errors import Busy
from runclerk.storage.flush import flush
from runclerk.storage.folder import Content, Stamp, read_all, set_mtime, stamp_of, write_all
from runclerk.storage.journal import JournaledFolder
from runclerk.storage.leases import has_writer
from runclerk.storage.renames import exchange, rename, rename_new
from runclerk.storage.sidecar import fingerprint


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
    """The stamp of a file just put in place, unless someone has written to it already."""
    status = os.fstat(descriptor)
    return stamp_of(status) if status.st_mtime_ns == mtime_ns else None


def create(site: JournaledFolder, path: str, data: bytes, *, durable: bool = True) -> Stamp | None:
    """Make a new file appear whole. Raises Busy if someone else's has appeared first."""
    with site.sidecar.staged() as (staged, descriptor):
        mtime_ns = fill(descriptor, data, durable=durable)
        with site.folder.parent_of(path, create=True) as (folder, name), folder.keeping_mtime():
            try:
                rename_new(site.sidecar.staging, staged, folder, name)
            except FileExistsError:
                raise Busy(f"{path} has just been written by someone else") from None
        return own_stamp(descriptor, mtime_ns)


def replace(
    site: JournaledFolder,
    path: str,
    seen: Content | None,
    data: bytes,
    *,
    keep_mtime: bool = False,
    durable: bool = True,
) -> Stamp | None:
    """Put `data` where `seen` was read. If a writer gets in between, its version stays and this raises Busy."""
    if seen is None:
        return create(site, path, data, durable=durable)
    staging = site.sidecar.staging
    busy = Busy(f"{path} is being written by someone else")

    def untouched(descriptor: int) -> bool:
        return not (site.lease and has_writer(descriptor)) and read_all(descriptor) == seen.data

    with site.sidecar.staged(seen.status) as (staged, descriptor):
        mtime_ns = fill(descriptor, data, durable=durable, mtime_ns=seen.status.st_mtime_ns if keep_mtime else 0)
        try:
            with site.folder.parent_of(path) as (folder, name), folder.keeping_mtime():
                with folder.open_file(name) as current:
                    if not untouched(current):
                        raise busy
                aside = f"exchanged.{fingerprint(seen.data)[:16]}.{fingerprint(data)[:16]}.{staged}.{name[-40:]}"
                rename(staging, staged, staging, aside)
                try:
                    exchange(staging, aside, folder, name)
                except OSError:
                    staging.remove(aside)
                    raise
                with staging.open_file(aside) as displaced:
                    clean = untouched(displaced)
                if not clean:
                    exchange(staging, aside, folder, name)
                    if staging.read_bytes(aside, 1 << 30) != data:
                        site.sidecar.rescue(staging, aside, path)
                staging.remove(aside)
        except FileNotFoundError:
            raise busy from None
        if not clean:
            raise busy
        return own_stamp(descriptor, mtime_ns)

"""Turns a file into its `.gz` and back, so that one whole copy exists at every instant."""

import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import closing
from typing import Any, NamedTuple

from runclerk.schemas.errors import Busy, Problem
from runclerk.storage.digests import Checkpoint, digest_below
from runclerk.storage.flush import flush
from runclerk.storage.folder import (
    MIB,
    MTIME_NS,
    SIZE,
    Folder,
    Stamp,
    set_mtime,
    stamp_of,
    write_all,
)
from runclerk.storage.system.leases import open_for_writing
from runclerk.storage.writes import deletion
from runclerk.storage.writes.journal import Entry, JournaledFolder
from runclerk.storage.writes.renames import rename, rename_new

KIND = "gzip"
_GRACE = 0.1
_GRACE_WITHOUT_LEASE = 0.5
_GRACE_FOR_GZ = 0.01
"""Seconds to wait for late writers before a `.gz` is deleted.

It is short, since a run may have hundreds, and no tool keeps appending to one that runclerk made.
"""
_GZIP_FORMAT = 31


class Compressed(NamedTuple):
    """One original and the `.gz` that stands for it."""

    path: str
    sha: str
    size: int
    gz_sha: str


class Packed(NamedTuple):
    """A `.gz` that has been read back. It waits in staging, or is in place if `staged` is None."""

    file: Compressed
    stamp: Stamp
    gz_size: int
    staged: str | None


def unpacked(folder: Folder, path: str) -> Iterator[bytes]:
    """Yield the unpacked content of a `.gz`, a piece at a time."""
    with folder.open_file(path) as descriptor:
        yield from _inflate(descriptor, folder.path_of(path))


def _inflate(descriptor: int, path: str) -> Iterator[bytes]:
    from gzip import BadGzipFile

    from zlib_ng import gzip_ng, zlib_ng

    # The stubs do not type the last as a class.
    damage: tuple[Any, ...] = (EOFError, BadGzipFile, zlib_ng.error)
    os.lseek(descriptor, 0, os.SEEK_SET)
    try:
        with open(descriptor, "rb", closefd=False) as raw, gzip_ng.open(raw, "rb") as file:  # type: ignore[no-untyped-call]
            while chunk := file.read(MIB):
                yield chunk
    except damage as error:
        raise Problem(
            "bad-gzip", path, f"it cannot be unpacked: {error}", "Restore it from a backup."
        ) from None


def _same_bytes(chunks: Iterator[bytes], original: int, checkpoint: Checkpoint) -> bool:
    """Return whether the chunks are exactly the content of the open file `original`.

    Equal bytes have the same digest, and comparing is much faster than hashing again.
    """
    offset = 0
    for chunk in chunks:
        if os.pread(original, len(chunk), offset) != chunk:
            return False
        offset += len(chunk)
        checkpoint()
    return offset == os.fstat(original).st_size


def refuse_other_gz(folder: Folder, path: str, checkpoint: Checkpoint) -> None:
    """Raise Problem unless the existing `<path>.gz` unpacks to the content of `path`."""
    try:
        with folder.open_file(path) as original:
            if _same_bytes(unpacked(folder, f"{path}.gz"), original, checkpoint):
                return
    except Problem:
        pass
    message = "it is not compressed, because a .gz with other content has its name"
    raise Problem("gz-exists", folder.path_of(path), message, "Rename one of the two.")


def pack(
    open_folder: JournaledFolder, path: str, stamp: Stamp, sha: str | None, checkpoint: Checkpoint
) -> Packed:
    """Compress a file into staging and verify it, or verify the `.gz` that it already has.

    This is the slow half of compressing. It changes nothing in the run, and may run in any thread.
    """
    from zlib_ng import zlib_ng

    changed = Busy(f"{path} changed while it was being compressed")
    sha = sha or digest_below(open_folder.folder, path, stamp, checkpoint)
    if sha is None:
        raise changed
    existing = open_folder.folder.stat(f"{path}.gz")
    if existing:
        refuse_other_gz(open_folder.folder, path, checkpoint)
        gz_sha = digest_below(open_folder.folder, f"{path}.gz", stamp_of(existing), checkpoint)
        if gz_sha is None:
            raise changed
        with open_folder.folder.open_file(f"{path}.gz") as descriptor:
            flush(descriptor)
        return Packed(Compressed(path, sha, stamp[SIZE], gz_sha), stamp, existing.st_size, None)
    with (
        open_folder.folder.open_file(path) as original,
        open_folder.sidecar.staged(os.fstat(original)) as (name, output),
    ):
        compressor = zlib_ng.compressobj(6, wbits=_GZIP_FORMAT)
        digest = hashlib.sha256()
        while True:
            chunk = os.read(original, MIB)
            data = compressor.compress(chunk) if chunk else compressor.flush()
            write_all(output, data)
            digest.update(data)
            checkpoint()
            if not chunk:
                break
        set_mtime(output, stamp[MTIME_NS])
        flush(output)
        intact = _same_bytes(
            _inflate(output, open_folder.folder.path_of(f"{path}.gz")), original, checkpoint
        )
        if not intact or stamp_of(os.fstat(original)) != stamp:
            raise changed
        staging = open_folder.sidecar.staging
        rename(staging, name, staging, f"{name}.gz")
        file = Compressed(path, sha, stamp[SIZE], digest.hexdigest())
        return Packed(file, stamp, os.fstat(output).st_size, f"{name}.gz")


def discard(open_folder: JournaledFolder, packed: Packed) -> None:
    """Remove the staged `.gz`, if there is one."""
    if packed.staged:
        open_folder.sidecar.staging.remove(packed.staged)


def install(open_folder: JournaledFolder, packed: Packed) -> None:
    """Put the `.gz` in place, and set the original aside in the journal.

    `release_originals` deletes the original later.
    """
    path = packed.file.path
    status = open_folder.folder.stat(path)
    if status is None or stamp_of(status) != packed.stamp:
        raise Busy(f"{path} changed while it was being compressed")
    facts = {"path": path, "stamp": packed.stamp, "at": time.time()}
    entry = open_folder.record(
        KIND, {**facts, "gz_sha": packed.file.gz_sha if packed.staged else None}
    )
    try:
        with open_folder.folder.parent_of(path) as (folder, name), folder.keeping_mtime():
            if packed.staged:
                rename_new(open_folder.sidecar.staging, packed.staged, folder, f"{name}.gz")
                flush(folder.descriptor)
            rename(
                folder,
                name,
                open_folder.sidecar.journal,
                open_folder.journal_name(entry.sequence, "kept"),
            )
    except OSError:
        _undo(open_folder, entry)
        raise


def _undo(open_folder: JournaledFolder, entry: Entry) -> None:
    """Drop the entry, and delete the `.gz` that it made if the original is in its place."""
    gz = entry.facts["path"] + ".gz"
    if (
        entry.facts["gz_sha"]
        and open_folder.folder.has_file(gz)
        and open_folder.folder.has_file(entry.facts["path"])
    ):
        seen = deletion.look(open_folder.folder, gz)
        digests = [
            digest_below(open_folder.folder, gz, stamp_of(status), lambda: None)
            for status in seen.statuses()
        ]
        if digests == [entry.facts["gz_sha"]]:
            deletion.delete(open_folder, seen, grace=_GRACE_FOR_GZ)
    open_folder.drop(entry.sequence, KIND)


def release_originals(open_folder: JournaledFolder) -> bool:
    """Delete originals that were set aside, or put back those that a writer reached.

    Return whether the run changed. If it did not, raise Busy while an original still has to wait
    for late writers.
    """
    changed = False
    waiting = False
    entries = open_folder.entries(KIND)
    if not entries:
        return False
    journal = open_folder.sidecar.journal
    names = [open_folder.journal_name(entry.sequence, "kept") for entry in entries]
    now = time.time()
    grace = _GRACE if open_folder.lease else _GRACE_WITHOUT_LEASE
    held = open_for_writing(journal, names, lease=open_folder.lease)
    for entry, name in zip(entries, names, strict=True):
        path = entry.facts["path"]
        status = journal.stat(name)
        reached = status and (
            name in held or [status.st_size, status.st_mtime_ns] != entry.facts["stamp"][:2]
        )
        if status is None or reached or not open_folder.folder.has_file(f"{path}.gz"):
            if status:
                _put_back(open_folder, name, path)
            _undo(open_folder, entry)
            changed = True
        elif 0 <= now - max(status.st_ctime, entry.facts.get("at", 0)) < grace:
            # An open() that was under way at the rename may not show yet. FAT gives it no ctime.
            waiting = True
        else:
            # Drop the entry first: an entry with nothing set aside means "undo".
            open_folder.drop(entry.sequence, KIND)
            journal.remove(name)
    if waiting and not changed:
        raise Busy("compressed originals are kept for a moment, for late writers")
    return changed


def _put_back(open_folder: JournaledFolder, name: str, path: str) -> None:
    """Return an original to its place, or rescue it if that place is taken or has gone."""
    try:
        with open_folder.folder.parent_of(path) as (folder, file_name), folder.keeping_mtime():
            rename_new(open_folder.sidecar.journal, name, folder, file_name)
            # Flush before the entry goes: a `kept` file without an entry is cleared away.
            flush(folder.descriptor)
    except (FileExistsError, FileNotFoundError):
        open_folder.sidecar.rescue(
            open_folder.sidecar.journal, name, f"{open_folder.relative}/{path}"
        )


def restore(
    open_folder: JournaledFolder,
    path: str,
    sha: str,
    checkpoint: Checkpoint,
    *,
    keep_gz: bool = False,
) -> None:
    """Bring back `path` from its `.gz`.

    The `.gz` is deleted only once the original is on disk with the digest `sha`.
    """
    gz = f"{path}.gz"
    seen = deletion.look(open_folder.folder, gz)
    with (
        open_folder.folder.parent_of(path) as (folder, name),
        folder.open_file(f"{name}.gz") as source,
    ):
        status = os.fstat(source)
        present = folder.stat(name)
        if present:  # A crash came between the two steps, or the name is in use again.
            if (
                not folder.has_file(name)
                or digest_below(folder, name, stamp_of(present), checkpoint) != sha
            ):
                message = "it is not unpacked, because another file has the original's name"
                raise Problem(
                    "gz-exists", open_folder.folder.path_of(gz), message, "Rename one of the two."
                )
            with folder.open_file(name) as original:
                flush(original)
        else:
            with open_folder.sidecar.staged(status) as (staged, output):
                digest = hashlib.sha256()
                with closing(_inflate(source, open_folder.folder.path_of(gz))) as chunks:  # type: ignore[type-var]
                    for chunk in chunks:
                        write_all(output, chunk)
                        digest.update(chunk)
                        checkpoint()
                if digest.hexdigest() != sha:
                    message = "it no longer unpacks to the file that was compressed"
                    raise Problem(
                        "bad-gzip", open_folder.folder.path_of(gz), message, "Unpack it by hand."
                    )
                set_mtime(output, status.st_mtime_ns)
                flush(output)
                with folder.keeping_mtime():
                    rename_new(open_folder.sidecar.staging, staged, folder, name)
        flush(folder.descriptor)
    if not keep_gz:
        deletion.delete(open_folder, seen, grace=_GRACE_FOR_GZ)

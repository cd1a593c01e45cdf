"""sha256 digests of files that did not change while they were read."""

import hashlib
import os
from collections.abc import Callable

from runclerk.storage.folder import (
    ABSENT,
    CTIME_NS,
    MIB,
    OPEN_SAFELY,
    SIZE,
    Folder,
    Stamp,
    stamp_of,
)

LARGE = 2 * MIB
"""From this size on, a file is worth a thread of its own."""

Checkpoint = Callable[[], None]
"""Called between chunks of long work. It shows that the work is alive, and may raise Cancelled."""


def trusted_at(stamp: Stamp) -> float:
    """Return the time from which a stamp can be trusted.

    Until the kernel's clock ticks, a second write may get the same stamp.
    """
    ctime = stamp[CTIME_NS]
    return ctime / 1e9 + (0.02 if ctime % 1_000_000_000 else 2.0)


def digest_of(folder: Folder, name: str, stamp: Stamp, checkpoint: Checkpoint) -> str | None:
    """Return the digest of a file directly in `folder`.

    Return None unless the file is the stamped version throughout the read.
    """
    try:
        descriptor = os.open(name, OPEN_SAFELY, dir_fd=folder.descriptor)
    except OSError as error:
        if error.errno in ABSENT or isinstance(error, BlockingIOError):
            return None
        raise
    try:
        if stamp[SIZE] <= MIB:
            data = os.read(descriptor, stamp[SIZE] + 1)
            if stamp_of(os.fstat(descriptor)) != stamp:
                return None
            if len(data) == stamp[SIZE]:
                return hashlib.sha256(data).hexdigest()
            # Some file systems return less than was asked for.
            os.lseek(descriptor, 0, os.SEEK_SET)
        digest = hashlib.sha256()
        buffer = memoryview(bytearray(MIB))
        while count := os.readv(descriptor, [buffer]):
            digest.update(buffer[:count])
            if stamp_of(os.fstat(descriptor)) != stamp:
                return None
            checkpoint()
        return digest.hexdigest() if stamp_of(os.fstat(descriptor)) == stamp else None
    finally:
        os.close(descriptor)


def digest_below(top: Folder, path: str, stamp: Stamp, checkpoint: Checkpoint) -> str | None:
    """Return the digest of a file at any depth below `top`, or None as `digest_of` does."""
    try:
        with top.parent_of(path) as (folder, name):
            return digest_of(folder, name, stamp, checkpoint)
    except OSError as error:
        if error.errno in ABSENT:
            return None
        raise


Digests = dict[str, str | OSError | None]
"""By path: the digest, why it could not be read, or None if it is not known yet."""


class Hasher:
    """Hashes a batch of files and waits for all of them. The daemon's variant does not wait."""

    def hash_files(self, top: Folder, files: dict[str, Stamp], checkpoint: Checkpoint) -> Digests:
        """Hash the files, the small ones a folder at a time and the rest by `hash_large`."""
        by_folder: dict[str, list[tuple[str, str, Stamp]]] = {}
        large = {}
        for path, stamp in files.items():
            if stamp[SIZE] >= LARGE:
                large[path] = stamp
            else:
                parent, _, name = path.rpartition("/")
                by_folder.setdefault(parent, []).append((path, name, stamp))
        digests: Digests = {}
        for parent, members in by_folder.items():
            try:
                with top.child(parent or ".") as folder:
                    for position, (path, name, stamp) in enumerate(members):
                        if position % 256 == 255:
                            checkpoint()
                        try:
                            digests[path] = digest_of(folder, name, stamp, checkpoint)
                        except OSError as error:
                            digests[path] = error
            except OSError as error:
                digests.update(
                    {path: None if error.errno in ABSENT else error for path, _, _ in members}
                )
        if large:
            digests.update(self.hash_large(top, large, checkpoint))
        return digests

    def hash_large(self, top: Folder, files: dict[str, Stamp], checkpoint: Checkpoint) -> Digests:
        """Hash the files in threads, largest first."""
        from runclerk.storage.system.threads import in_threads

        def one(path: str, checkpoint: Checkpoint) -> str | OSError | None:
            try:
                return digest_below(top, path, files[path], checkpoint)
            except OSError as error:
                return error

        paths = sorted(files, key=lambda path: -files[path][SIZE])
        return dict(zip(paths, in_threads(one, paths, checkpoint), strict=True))

    def is_growing(self, top: Folder, path: str) -> bool:
        """Return whether the file is being appended to so steadily that its digest is put off."""
        return False

    def is_hashing(self, top: Folder, path: str) -> bool:
        """Return whether the digest is on its way, and will trigger a pass when it arrives."""
        return False

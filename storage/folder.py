"""An open folder. Paths below it are walked one name at a time, and no link is ever followed.

Work through a descriptor also follows a run that is renamed meanwhile, and cannot recreate one that
is gone.
"""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Final, NamedTuple, Self

from runclerk.schemas import text
from runclerk.schemas.errors import Busy, Problem
from runclerk.storage.flush import flush
from runclerk.storage.pieces import Data, each

MIB = 1 << 20
STATE_LIMIT = 16 * MIB
NARRATIVE_LIMIT = 64 * MIB

OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# O_NONBLOCK: should a FIFO take a file's place after it was checked, opening it must not hang.
OPEN_SAFELY = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)

Stamp = tuple[int, int, int, int]
"""Size, mtime, ctime and inode: what tells one version of a file from the next.

It is a plain tuple because marshal refuses a NamedTuple. Index it by the names below.
"""
SIZE: Final = 0
MTIME_NS: Final = 1
CTIME_NS: Final = 2
INODE: Final = 3


def stamp_of(status: os.stat_result) -> Stamp:
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def changed_at(status: os.stat_result) -> float:
    """Return the mtime, or the ctime if that is earlier.

    An mtime may lie in the future, where a wait for quiet would never end.
    """
    return min(status.st_mtime, status.st_ctime)


def is_inside(relative: str) -> bool:
    """Return whether a path taken from a file's content names something below its folder."""
    try:
        return b"\0" not in os.fsencode(relative) and not {"", ".", ".."} & set(relative.split("/"))
    except UnicodeEncodeError:
        return False


def is_within(path: str, folder: str) -> bool:
    """Return whether `path` is `folder` or lies below it, judging by the text alone."""
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def joined(parent: str, name: str) -> str:
    """Join a relative folder and a name, leaving out a folder of "."."""
    return name if parent == "." else f"{parent}/{name}"


def wrong_kind(path: str, wanted: str) -> Problem:
    """Return the problem for a path that is not the `wanted` kind: "file" or "folder"."""
    return Problem(
        f"not-a-{wanted}",
        path,
        f"this should be a {wanted}, but is a link or something else, which runclerk does not open",
        f"Move it aside, and put a real {wanted} in its place.",
    )


def read_all(descriptor: int, offset: int = 0) -> bytes:
    """Read from `offset` to the end, without moving the descriptor's position."""
    chunks = []
    wanted = max(0, os.fstat(descriptor).st_size - offset) + 1
    while chunk := os.pread(descriptor, wanted, offset):
        chunks.append(chunk)
        offset += len(chunk)
        if len(chunk) < wanted:
            break
    return b"".join(chunks)


def write_all(descriptor: int, data: Data, offset: int | None = None) -> None:
    """Write all of `data` at `offset`, or else at the descriptor's position."""
    for piece in each(data):
        rest = memoryview(piece)
        while rest:
            if offset is None:
                written = os.write(descriptor, rest)
            else:
                written = os.pwrite(descriptor, rest, offset)
                offset += written
            rest = rest[written:]


def set_mtime(descriptor: int, mtime_ns: int) -> None:
    os.utime(descriptor, ns=(os.fstat(descriptor).st_atime_ns, mtime_ns))


class Content(NamedTuple):
    """A file's bytes, with its status from before they were read."""

    data: bytes
    status: os.stat_result


class Folder:
    """A folder's descriptor, with the path that it was opened by."""

    __slots__ = ("descriptor", "path")

    def __init__(self, descriptor: int, path: str) -> None:
        self.descriptor = descriptor
        self.path = path

    @classmethod
    def open(cls, path: str) -> Self:
        return cls(os.open(path, OPEN_FOLDER), path)

    def close(self) -> None:
        os.close(self.descriptor)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def path_of(self, relative: str) -> str:
        return self.path if relative == "." else f"{self.path}/{relative}"

    def child(self, relative: str, *, create: bool = False) -> "Folder":
        """Open a folder below this one, which the caller must close. With `create`, make it."""
        current = self
        for name in relative.split("/"):
            try:
                following = current._step(name, create)
            finally:
                if current is not self:
                    current.close()
            current = following
        return current

    def _step(self, name: str, create: bool) -> "Folder":
        if create:
            status = self.stat(name)
            if status is None:
                parent = os.fstat(self.descriptor)
                with suppress(FileExistsError), self.keeping_mtime():
                    os.mkdir(name, dir_fd=self.descriptor)
                    self.hand_to_owner(name)
                    # A fresh mtime would look like someone else's new entry, and delay a move.
                    os.utime(
                        name,
                        ns=(parent.st_atime_ns, parent.st_mtime_ns),
                        dir_fd=self.descriptor,
                        follow_symlinks=False,
                    )
                # What is synced inside it is safe only once the folder itself is.
                flush(self.descriptor)
            elif not stat.S_ISDIR(status.st_mode):
                raise wrong_kind(self.path_of(name), "folder")
        return Folder(os.open(name, OPEN_FOLDER, dir_fd=self.descriptor), self.path_of(name))

    def hand_to_owner(self, name: str) -> None:
        """When running as root, give a new entry to the owner of this folder.

        What root creates in another user's folder must stay writable for that user's tools.
        """
        if os.geteuid() != 0:
            return
        status = os.fstat(self.descriptor)
        if status.st_uid != 0:
            with suppress(OSError):
                os.chown(
                    name,
                    status.st_uid,
                    status.st_gid,
                    dir_fd=self.descriptor,
                    follow_symlinks=False,
                )

    @contextmanager
    def parent_of(self, relative: str, *, create: bool = False) -> Iterator[tuple["Folder", str]]:
        """Yield the open folder that holds `relative`, and the last name in that path."""
        parent, _, name = relative.rpartition("/")
        if not parent:
            yield self, name
            return
        with self.child(parent, create=create) as folder:
            yield folder, name

    def stat(self, relative: str) -> os.stat_result | None:
        """Return the entry's own status, or None if it is absent or lies behind a link."""
        try:
            if "/" not in relative:
                return os.stat(relative, dir_fd=self.descriptor, follow_symlinks=False)
            with self.parent_of(relative) as (folder, name):
                return os.stat(name, dir_fd=folder.descriptor, follow_symlinks=False)
        except OSError as error:
            if error.errno in ABSENT:
                return None
            raise

    def has_folder(self, relative: str) -> bool:
        status = self.stat(relative)
        return status is not None and stat.S_ISDIR(status.st_mode)

    def has_file(self, relative: str) -> bool:
        status = self.stat(relative)
        return status is not None and stat.S_ISREG(status.st_mode)

    def spelled(self, relative: str) -> str:
        """Return a path with its last name in the letter case that the disk has."""
        if self.stat(relative):
            return relative
        parent, slash, name = relative.rpartition("/")
        alike = (each for each in self.names(parent or ".") if each.lower() == name.lower())
        return parent + slash + next(alike, name)

    def names(self, relative: str = ".") -> list[str]:
        """Return a folder's entries, sorted. An absent folder has none."""
        try:
            # A descriptor of its own: threads and forked workers would share this one's position.
            with self.child(relative) as folder:
                return sorted(os.listdir(folder.descriptor))
        except OSError as error:
            if error.errno in ABSENT:
                return []
            raise

    def subfolders(self, relative: str = ".") -> list[str]:
        """Return the names of the real folders in a folder, sorted.

        The list is empty if the folder is absent or closed to this user.
        """
        try:
            with self.child(relative) as folder, os.scandir(folder.descriptor) as entries:
                return sorted(
                    entry.name for entry in entries if entry.is_dir(follow_symlinks=False)
                )
        except OSError as error:
            if error.errno in (*ABSENT, errno.EACCES):
                return []
            raise

    @contextmanager
    def open_file(self, relative: str, flags: int = os.O_RDONLY) -> Iterator[int]:
        """Open a regular file. With O_CREAT, the folders above it are made too."""
        with self.parent_of(relative, create=bool(flags & os.O_CREAT)) as (folder, name):
            status = folder.stat(name)
            if status is not None and not stat.S_ISREG(status.st_mode):
                raise wrong_kind(self.path_of(relative), "file")
            try:
                if status is None and flags & os.O_CREAT:
                    with folder.keeping_mtime():
                        descriptor = os.open(
                            name, flags | OPEN_SAFELY, 0o666, dir_fd=folder.descriptor
                        )
                        folder.hand_to_owner(name)
                else:
                    descriptor = os.open(
                        name, flags & ~os.O_CREAT | OPEN_SAFELY, dir_fd=folder.descriptor
                    )
            except BlockingIOError:
                raise Busy(f"another process holds a lease on {relative}") from None
        try:
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                raise wrong_kind(self.path_of(relative), "file")
            yield descriptor
        finally:
            os.close(descriptor)

    def read(self, relative: str, limit: int = STATE_LIMIT) -> Content | None:
        """Return a whole file with its status from before the read, or None if it is absent."""
        try:
            with self.open_file(relative) as descriptor:
                status = os.fstat(descriptor)
                if status.st_size > limit:
                    message = (
                        f"it holds {text.size(status.st_size)}, "
                        f"over the limit of {text.size(limit)}"
                    )
                    raise Problem(
                        "too-large",
                        self.path_of(relative),
                        message,
                        "Move a part of it to another file.",
                    )
                return Content(read_all(descriptor), status)
        except OSError as error:
            if error.errno in ABSENT:
                return None
            raise

    def chunks(self, relative: str) -> Iterator[bytes]:
        """Yield a file of any size, a piece at a time."""
        with self.open_file(relative) as descriptor:
            while chunk := os.read(descriptor, MIB):
                yield chunk

    def read_bytes(self, relative: str, limit: int = STATE_LIMIT) -> bytes:
        """Return a file's content, which is empty if the file is absent."""
        content = self.read(relative, limit)
        return content.data if content else b""

    @contextmanager
    def keeping_mtime(self) -> Iterator[None]:
        """Restore this folder's mtime after the block.

        Other tools rely on the mtime, so runclerk's own entries must not change it.
        """
        before = os.fstat(self.descriptor)
        try:
            yield
        finally:
            with suppress(OSError):  # Only the owner may set it.
                os.utime(self.descriptor, ns=(before.st_atime_ns, before.st_mtime_ns))

    def remove(self, relative: str) -> None:
        """Unlink a file or link, if it exists."""
        with suppress(FileNotFoundError), self.parent_of(relative) as (folder, name):
            os.unlink(name, dir_fd=folder.descriptor)

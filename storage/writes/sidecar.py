"""`<workspace>/.runclerk/`: the owner lock, staging, the journal's folder, and metadata."""

import errno
import json
import os
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from typing import Any

from runclerk.schemas.errors import Finding, Problem
from runclerk.storage import modes
from runclerk.storage.flush import flush, is_blank
from runclerk.storage.folder import OPEN_SAFELY, Folder, set_mtime, write_all
from runclerk.storage.listing import SIDECAR
from runclerk.storage.pieces import PIECE, Data, lines_in, sha_of
from runclerk.storage.system import locks
from runclerk.storage.writes import trash
from runclerk.storage.writes.renames import Swap, probe_swap, rename, rename_new

METADATA_VERSION = 1
WORKSPACE_KEY = "/"
"""The key of the metadata about the workspace itself. No run has it."""


def unique() -> str:
    """Return a new name that sorts by time."""
    return f"{time.time_ns():x}{os.urandom(3).hex()}"


def fingerprint(data: Data) -> str:
    """Return the sha256 of `data`, in hex."""
    return sha_of(data)


class OwnedElsewhere(Problem):
    """Another runclerk process holds the workspace's lock."""

    def __init__(self, path: str, pid: int | None) -> None:
        holder = f"the runclerk daemon with pid {pid}" if pid else "another runclerk command"
        super().__init__(
            "owned-elsewhere", path, f"{holder} holds this workspace", "Stop it, or let it finish."
        )
        self.pid = pid


class Sidecar:
    """A workspace's `.runclerk/`.

    Metadata can be read at any time. Everything else needs `acquire` first.
    """

    staging: Folder
    journal: Folder

    def __init__(self, top: Folder) -> None:
        self.top = top
        self.assume_local_writers = False
        self._swap: Swap | None = None
        self._open = ExitStack()
        self._inodes: dict[str, int] = {}
        self._rescued: list[str] | None = []
        """The names behind the last findings; None after a rescue."""

    @property
    def owned(self) -> bool:
        return bool(self._inodes)

    def acquire(self, *, timeout: float = 0, sign: bool = False) -> None:
        """Lock the workspace, open its journal and clear its staging, or raise OwnedElsewhere."""
        self.release()
        with ExitStack() as stack:
            lock = stack.enter_context(
                self.top.open_file(f"{SIDECAR}/lock", os.O_RDWR | os.O_CREAT)
            )
            if not locks.take(lock, timeout):
                raise OwnedElsewhere(self.top.path, locks.signer(lock))
            if sign:
                with suppress(OSError):  # A full disk must not keep the owner out.
                    locks.sign(lock)
            with self.top.child(SIDECAR) as home:
                hide_from_git(home)
            self.staging = stack.enter_context(self.private_folder("staging"))
            self.journal = stack.enter_context(self.private_folder("journal"))
            self._clear_staging()
            held = {
                "lock": lock,
                "staging": self.staging.descriptor,
                "journal": self.journal.descriptor,
            }
            self._inodes = {name: os.fstat(descriptor).st_ino for name, descriptor in held.items()}
            self._open = stack.pop_all()

    def private_folder(self, name: str) -> Folder:
        """Open or make a folder for copies of users' files.

        Only those who may write the workspace can enter it.
        """
        folder = self.top.child(f"{SIDECAR}/{name}", create=True)
        is_shared = os.fstat(self.top.descriptor).st_mode & stat.S_IWGRP
        with suppress(OSError):  # FAT has one mode for all, and only the owner may change it.
            modes.restrict(
                folder.descriptor, modes.OTHERS | (0 if is_shared else modes.GROUP), self.top
            )
        return folder

    def release(self) -> None:
        self._inodes = {}
        self._open.close()

    def intact(self) -> bool:
        """Return whether the lock is held, and it, staging and the journal are still in place.

        `git clean`, for one, deletes the folder and the lock with it.
        """
        try:
            return self.owned and all(
                os.lstat(f"{SIDECAR}/{name}", dir_fd=self.top.descriptor).st_ino == inode
                for name, inode in self._inodes.items()
            )
        except OSError:
            return False

    def _clear_staging(self) -> None:
        for name in self.staging.names():
            if name.startswith(trash.PREFIX):
                # What cannot be cleared now stays safe there, and keeps no owner out.
                with suppress(OSError):
                    trash.clear(self.top, self.staging, name, self.rescue)
            elif (
                name.startswith("exchanged.")
                and self.staging.has_file(name)
                and self._is_a_writers(name)
            ):
                self.rescue(self.staging, name, name.split(".", 4)[-1])
            elif not self.staging.has_folder(name):
                self.staging.remove(name)

    def _is_a_writers(self, name: str) -> bool:
        """Return whether an exchanged file in staging holds another writer's content.

        `replace` names such a file after the two contents that it expects. Any third content was
        displaced by the exchange.
        """
        data = self.staging.read_bytes(name, 1 << 30)
        return not is_blank(data) and fingerprint(data)[:16] not in name

    @contextmanager
    def staged(self, like: os.stat_result | None = None) -> Iterator[tuple[str, int]]:
        """Yield the name and descriptor of a new file in staging.

        It has the mode and owner of `like`, and is removed afterwards unless it was renamed away.
        """
        name = unique()
        flags = os.O_RDWR | os.O_CREAT | os.O_EXCL | OPEN_SAFELY
        descriptor = os.open(name, flags, 0o600 if like else 0o666, dir_fd=self.staging.descriptor)
        try:
            if like is None:
                self.staging.hand_to_owner(name)
            else:
                fresh = os.fstat(descriptor)
                if (fresh.st_uid, fresh.st_gid) != (like.st_uid, like.st_gid):
                    with suppress(PermissionError):
                        os.fchown(descriptor, like.st_uid, like.st_gid)
                try:
                    os.fchmod(descriptor, stat.S_IMODE(like.st_mode))
                except OSError as error:
                    # FAT has one mode for all.
                    if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
                        raise
            yield name, descriptor
        finally:
            os.close(descriptor)
            with suppress(FileNotFoundError):
                os.unlink(name, dir_fd=self.staging.descriptor)

    @contextmanager
    def spooled(self, lines: Iterable[bytes]) -> Iterator[Data]:
        """Yield the lines as one value, held in staging if they are too many for memory."""
        rest = iter(lines)
        start = b""
        for batch in rest:
            start += batch
            if len(start) > PIECE:
                with self.staged() as (_, descriptor):
                    for piece in chain([start], rest):
                        write_all(descriptor, piece)
                    yield lines_in(descriptor, os.fstat(descriptor).st_size)
                return
        yield start

    @property
    def swap(self) -> Swap:
        """Return how this disk can swap two files. The first use probes it."""
        if self._swap is None:
            with self.staged() as (first, _), self.staged() as (second, _):
                self._swap = probe_swap(self.staging, first, second)
        return self._swap

    def invents_modes(self) -> bool:
        """Return whether files here are executable without anyone making them so, as on FAT."""
        status = self.top.stat(f"{SIDECAR}/lock")
        return status is not None and bool(status.st_mode & 0o111)

    def put(
        self,
        folder: Folder,
        name: str,
        *parts: Data,
        like: os.stat_result | None = None,
        mtime_ns: int = 0,
    ) -> None:
        """Write one of runclerk's own files whole, and to disk."""
        with self.staged(like) as (staged_name, descriptor):
            for part in parts:
                write_all(descriptor, part)
            if mtime_ns:
                set_mtime(descriptor, mtime_ns)
            flush(descriptor)
            rename(self.staging, staged_name, folder, name)
        flush(folder.descriptor)

    def metadata(self, key: str) -> dict[str, Any]:
        """Return what runclerk remembers about a run.

        Losing it makes runclerk more careful, never less.
        """
        try:
            metadata = json.loads(self.top.read_bytes(_metadata_path(key)) or b"{}")
        except (ValueError, RecursionError, Problem):
            return {}
        return (
            metadata
            if isinstance(metadata, dict) and metadata.get("version") == METADATA_VERSION
            else {}
        )

    def write_metadata(self, key: str, metadata: dict[str, Any]) -> None:
        with self.top.parent_of(_metadata_path(key), create=True) as (folder, name):
            self.put(
                folder,
                name,
                json.dumps({**metadata, "version": METADATA_VERSION, "key": key}).encode(),
            )

    def forget(self, key: str) -> None:
        """Delete the metadata that has this key."""
        self.top.remove(_metadata_path(key))

    def metadata_apart_from(self, keys: Iterable[str]) -> set[str]:
        """Return the names of the runs' metadata files that belong to none of these keys."""
        names = set(self.top.names(f"{SIDECAR}/runs"))
        return names and names - {os.path.basename(_metadata_path(key)) for key in keys}

    def forget_named(self, name: str) -> None:
        """Delete a run's metadata by its file name."""
        self.top.remove(f"{SIDECAR}/runs/{name}")

    def rescue(self, folder: Folder, name: str, label: str) -> None:
        """Keep a file that collided with another version of itself, for a person to merge."""
        with self.private_folder("rescued") as rescued:
            rename_new(folder, name, rescued, f"{unique()}-{label.replace('/', '-')[-60:]}")
            flush(rescued.descriptor)
        self._rescued = None

    def rescues_changed(self) -> bool:
        """Return whether a file was rescued, or a rescued one deleted, since `rescue_findings`."""
        return self._rescued != [] and self._rescued != self.top.names(f"{SIDECAR}/rescued")

    def rescue_findings(self) -> list[Finding]:
        """Return a finding for each rescued file."""
        message = (
            "a writer and runclerk changed the same file at once; "
            "this is the version that was displaced"
        )
        fix = "Merge it into that file, then move it out of this folder."
        names = self._rescued = self.top.names(f"{SIDECAR}/rescued")
        return [
            Finding("rescued", self.top.path_of(f"{SIDECAR}/rescued/{name}"), message, fix)
            for name in names
        ]


def hide_from_git(home: Folder) -> None:
    """Give the folder a `.gitignore` that ignores everything, if its own is absent or blank."""
    if is_blank(home.read_bytes(".gitignore")):
        with home.open_file(".gitignore", os.O_WRONLY | os.O_CREAT | os.O_TRUNC) as descriptor:
            write_all(descriptor, b"*\n")


def _metadata_path(key: str) -> str:
    name = "workspace" if key == WORKSPACE_KEY else f"runs/{fingerprint(os.fsencode(key))[:32]}"
    return f"{SIDECAR}/{name}.json"

"""A folder that runclerk writes to, with its share of the journal and its metadata.

Journal files are named `<folder's inode>.<sequence>.<kind>`, so they follow a run that anyone
renames. An entry is one line of JSON and then raw parts. A `kept` file is a user's file, set aside
under the sequence of the entry that knows about it.
"""

import json
import os
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Unpack, cast

from runclerk.schemas.errors import Problem
from runclerk.schemas.metadata import Metadata
from runclerk.storage.flush import is_blank
from runclerk.storage.folder import Folder
from runclerk.storage.pieces import Data
from runclerk.storage.system import mounts
from runclerk.storage.system.identity import Identity, identity_of
from runclerk.storage.writes.renames import rename
from runclerk.storage.writes.sidecar import Sidecar, unique

JOURNAL_VERSION = 1
_ENTRY_LIMIT = 1 << 30
_RAW_KINDS = ("kept", "manifest", "stray", "~")


class Entry(NamedTuple):
    """One journal entry: the facts in its line of JSON, and the raw parts after that."""

    sequence: str
    kind: str
    facts: dict[str, Any]
    parts: list[bytes]


class FolderView:
    """An open run or workspace folder and its metadata, for reading."""

    def __init__(
        self, sidecar: Sidecar, folder: Folder, relative: str, key: str, *, lease: bool
    ) -> None:
        self.sidecar = sidecar
        self.folder = folder
        self.relative = relative
        self.key = key
        self.lease = lease
        self.inode = os.fstat(folder.descriptor).st_ino

    @property
    def identity(self) -> Identity:
        """Return the folder's identity.

        It stays through a rename, and differs in a copy or a new folder of the same name.
        """
        return identity_of(self.folder.descriptor)

    @cached_property
    def metadata(self) -> Metadata:
        return cast(Metadata, self.sidecar.metadata(self.key))


class JournaledFolder(FolderView):
    """An open run or workspace folder for writing, with its entries in the workspace's journal."""

    def remember(self, **changes: Unpack[Metadata]) -> None:
        """Set keys of the metadata. A value of None removes its key."""
        metadata = {
            key: value for key, value in {**self.metadata, **changes}.items() if value is not None
        }
        if metadata != self.metadata:
            self.sidecar.write_metadata(self.key, metadata)
            self.metadata = cast(Metadata, metadata)

    def require_visible_writers(self) -> None:
        """Raise Problem if this folder is on a mount that hides its writers.

        The settings in force already allow for the workspace's mount. But a person may ask for a
        write, and a run may be a mount of its own.
        """
        kind = "" if self.sidecar.assume_local_writers else mounts.kind_of(self.folder.descriptor)
        if mounts.hides_writers(kind):
            raise Problem(*mounts.unseen_writers(self.folder.path, kind))

    def journal_name(self, sequence: str, kind: str) -> str:
        return f"{self.inode}.{sequence}.{kind}"

    def sequences(self, kind: str = "") -> list[str]:
        """Return the sequences of this folder's journal files of one kind or all, oldest first."""
        if not self.sidecar.owned:
            return []
        prefix = f"{self.inode}."
        names = self.sidecar.journal.names()
        return [
            name.split(".")[1] for name in names if name.startswith(prefix) and name.endswith(kind)
        ]

    def entries(self, kind: str) -> list[Entry]:
        """Return this folder's entries of one kind, oldest first, leaving out blank ones."""
        names = {sequence: self.journal_name(sequence, kind) for sequence in self.sequences(kind)}
        return [
            Entry(sequence, kind, *read_entry(self.sidecar.journal, name))
            for sequence, name in names.items()
            if not _came_back_blank(self.sidecar.journal, name)
        ]

    def blank_entries(self) -> list[str]:
        """Return the file names of this folder's entries that are empty or all NULs.

        A power cut leaves these on a disk that only claimed to have synced.
        """
        names = (name for name in self.sidecar.journal.names() if name.startswith(f"{self.inode}."))
        # A note's entry starts empty.
        entries = (name for name in names if not name.endswith((*_RAW_KINDS, "note")))
        return [name for name in entries if _came_back_blank(self.sidecar.journal, name)]

    def head(self, facts: dict[str, Any], parts: Sequence[Data]) -> bytes:
        """Return the line of JSON that begins an entry."""
        head = {
            **facts,
            "version": JOURNAL_VERSION,
            "folder": self.relative,
            "parts": list(map(len, parts)),
        }
        return json.dumps(head).encode() + b"\n"

    def record(self, kind: str, facts: dict[str, Any], *parts: Data, sequence: str = "") -> Entry:
        """Put an entry on disk, before the write that it describes."""
        sequence = sequence or self.next_sequence()
        self.sidecar.put(
            self.sidecar.journal, self.journal_name(sequence, kind), self.head(facts, parts), *parts
        )
        return Entry(sequence, kind, facts, [part for part in parts if isinstance(part, bytes)])

    def next_sequence(self) -> str:
        """Return a sequence later than every one here, even if the clock has been set back."""
        return max(
            [unique(), *(f"{int(sequence, 16) + 1:x}" for sequence in self.sequences()[-1:])]
        )

    def drop(self, sequence: str, kind: str) -> None:
        """Remove one of this folder's journal files."""
        self.sidecar.journal.remove(self.journal_name(sequence, kind))


def _came_back_blank(journal: Folder, name: str) -> bool:
    try:
        return all(map(is_blank, journal.chunks(name)))
    except FileNotFoundError:
        return True


def read_entry(journal: Folder, name: str) -> tuple[dict[str, Any], list[bytes]]:
    """Return an entry's facts and parts. Raise Problem if it is damaged or of another version."""
    try:
        with journal.open_file(name) as descriptor, open(descriptor, "rb", closefd=False) as file:
            head, size = file.readline(_ENTRY_LIMIT), os.fstat(descriptor).st_size
            facts = json.loads(head)
            if facts["version"] != JOURNAL_VERSION or sum(facts["parts"]) != size - len(head):
                raise ValueError
            return facts, [file.read(length) for length in facts["parts"]]
    except (ValueError, KeyError, TypeError, FileNotFoundError):
        message = "this journal entry is damaged, or was written by a newer runclerk"
        fix = (
            "Upgrade runclerk; failing that, move the entry out of .runclerk/. "
            "It may hold text that its run lacks."
        )
        raise Problem("bad-journal", journal.path_of(name), message, fix) from None


def rebind_journal(sidecar: Sidecar, inodes: Collection[int]) -> None:
    """Reconnect entries with their folders by path, after a copy or a mount changed the inodes."""
    names = sidecar.journal.names()
    if names and not mounts.keeps_inodes(mounts.kind_of(sidecar.top.descriptor)):
        inodes = ()  # An old number may be another run's by now.
    moved = {}
    for name in names:
        inode = name.partition(".")[0]
        if inode.isdigit() and int(inode) not in inodes and not name.endswith(_RAW_KINDS):
            try:
                status = sidecar.top.stat(read_entry(sidecar.journal, name)[0]["folder"])
            except Problem:
                continue
            if status:
                moved[inode] = moved[name.rpartition(".")[0]] = status.st_ino
    # Only an entry knows the path.
    for name in sorted(names, key=lambda name: not name.endswith(_RAW_KINDS)):
        inode, _, rest = name.partition(".")
        if inode in moved:
            rename(
                sidecar.journal,
                name,
                sidecar.journal,
                f"{moved.get(name.rpartition('.')[0], moved[inode])}.{rest}",
            )

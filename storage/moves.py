"""Moves runs, merges what a late writer left at a run's old path, and deletes on request."""

import hashlib
import os
import posixpath
import shutil
import stat
import time
from contextlib import suppress

from runclerk.schemas.errors import Busy
from runclerk.storage import appends, replace
from runclerk.storage.folder import NARRATIVE_LIMIT, Folder, set_mtime
from runclerk.storage.leases import open_for_writing
from runclerk.storage.listing import Listing
from runclerk.storage.renames import rename, rename_new
from runclerk.storage.site import Site

_GRACE = 0.2


def move(top: Folder, source: str, destination: str, inode: int | None = None) -> None:
    """One rename that never replaces anything. With `inode`, only if that is still what `source` names."""
    with (
        top.parent_of(source) as (origin, name),
        top.parent_of(destination, create=True) as (target, new_name),
    ):
        status = origin.stat(name)
        if status is None or inode not in (None, status.st_ino):
            raise Busy(f"{source} has just been moved by someone else")
        rename_new(origin, name, target, new_name)
        os.fsync(target.descriptor)


def _link_text(link: str, target: str) -> str:
    return posixpath.relpath(f"/{target}", posixpath.dirname(f"/{link}"))


def is_link_to(top: Folder, link: str, target: str) -> bool:
    status = top.stat(link)
    if status is None or not stat.S_ISLNK(status.st_mode):
        return False
    with top.parent_of(link) as (folder, name):
        return os.readlink(name, dir_fd=folder.descriptor) == _link_text(link, target)


def leave_link(top: Folder, link: str, target: str) -> None:
    with suppress(FileExistsError), top.parent_of(link) as (folder, name):
        os.symlink(_link_text(link, target), name, dir_fd=folder.descriptor)


def merge_strays(strays: Folder, listing: Listing, home: Site, narrative: str) -> None:
    """Move every stray into the run. Its narrative goes to the journal, for `append_strays`."""
    for prefix in listing.folders:
        home.folder.child(prefix[:-1] or ".", create=True).close()
    for path in [*listing.files, *listing.others]:
        with strays.parent_of(path) as (origin, name), home.folder.parent_of(path) as (target, _):
            if path == narrative and target.stat(name):
                rename(origin, name, home.sidecar.journal, home.journal_name(home.next_sequence(), "stray"))
            else:
                with target.keeping_mtime():
                    rename_new(origin, name, target, name)
    for prefix in sorted(listing.folders, reverse=True):
        if prefix:
            remove_if_empty(strays, prefix[:-1])


def remove_if_empty(top: Folder, path: str) -> None:
    with suppress(OSError), top.parent_of(path) as (folder, name):
        os.rmdir(name, dir_fd=folder.descriptor)


def append_strays(site: Site, narrative: str) -> bool:
    """Append stray narratives to the run's, exactly once, when their writers have let go."""
    sequences = site.sequences("stray")
    begun = {entry.sequence: entry.facts for entry in site.entries("append")}
    for sequence in sequences:
        journal, name = site.sidecar.journal, site.journal_name(sequence, "stray")
        held = open_for_writing(journal, [name], lease=site.lease)
        stray = journal.read(name, NARRATIVE_LIMIT)
        if stray is None or held or 0 <= time.time() - stray.status.st_ctime < _GRACE:
            raise Busy(f"a late writer may still hold its stray {narrative}")
        if sequence not in begun:
            current = site.folder.read(narrative, NARRATIVE_LIMIT)
            if current is None:
                replace.create(site, narrative, b"")
            before = current.data if current else b""
            digest = hashlib.sha256(before if before.endswith(b"\n") or not before else before + b"\n")
            digest.update(stray.data)
            mtime = max(stray.status.st_mtime_ns, current.status.st_mtime_ns if current else 0)
            site.remember(merged_sha=digest.hexdigest())
            facts = {"offset": len(before), "mtime": mtime}
            begun[sequence] = site.record("append", facts, sequence=sequence).facts
        facts = begun[sequence]
        appends.complete_append(site.folder, narrative, stray.data, facts["offset"])
        with site.folder.open_file(narrative) as descriptor, suppress(PermissionError):
            if os.fstat(descriptor).st_size <= facts["offset"] + len(stray.data) + 1:
                set_mtime(descriptor, facts["mtime"])
        journal.remove(name)
    for sequence in begun:
        site.drop(sequence, "append")
    return bool(sequences)


def delete_tree(top: Folder, path: str) -> None:
    with top.parent_of(path) as (folder, name):
        shutil.rmtree(name, dir_fd=folder.descriptor)


def leave_empty_file(top: Folder, name: str, like: os.stat_result) -> None:
    """Put an empty log where one was moved away, for readers that expect it. A writer may have been first."""
    with suppress(FileExistsError):
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        os.close(os.open(name, flags, stat.S_IMODE(like.st_mode), dir_fd=top.descriptor))
        top.hand_to_owner(name)

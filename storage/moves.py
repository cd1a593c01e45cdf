"""Moves runs, merges what a late writer left at a run's old path, and deletes on request."""

import os
import posixpath
import stat
import time
from contextlib import suppress

from runclerk.schemas.errors import Busy
from runclerk.storage import rewrite
from runclerk.storage.change import Change
from runclerk.storage.flush import flush
from runclerk.storage.folder import NARRATIVE_LIMIT, Content, Folder
from runclerk.storage.journal import JournaledFolder
from runclerk.storage.leases import open_for_writing
from runclerk.storage.listing import Listing
from runclerk.storage.renames import rename, rename_new
from runclerk.storage.sidecar import fingerprint

_GRACE = 0.2
_STRAY, _APPEND = "stray", "append"
_PLACE = "place"
"""An entry that only gives a stray's run by path, should the inodes change before the stray is appended."""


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
        flush(target.descriptor)
        flush(origin.descriptor)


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


def merge_strays(strays: Folder, listing: Listing, home: JournaledFolder, narrative: str) -> None:
    """Move every stray into the run. Its narrative goes to the journal, for `append_strays`."""
    for prefix in listing.folders:
        home.folder.child(prefix[:-1] or ".", create=True).close()
    # The narrative goes last: it is what shows, after a crash, that the rest are a late writer's.
    for path in sorted([*listing.files, *listing.others], key=narrative.__eq__):
        with strays.parent_of(path) as (origin, name), home.folder.parent_of(path) as (target, _):
            if path == narrative and target.stat(name):
                sequence = home.record(_PLACE, {}).sequence
                rename(origin, name, home.sidecar.journal, home.journal_name(sequence, _STRAY))
                flush(home.sidecar.journal.descriptor)
            else:
                with target.keeping_mtime():
                    rename_new(origin, name, target, name)
                flush(target.descriptor)
    for prefix in sorted(listing.folders, reverse=True):
        if prefix:
            remove_if_empty(strays, prefix[:-1])


def remove_empty_tree(top: Folder, path: str, listing: Listing) -> None:
    for prefix in sorted(listing.folders, reverse=True):
        remove_if_empty(top, f"{path}/{prefix}"[:-1])


def remove_if_empty(top: Folder, path: str) -> None:
    with suppress(OSError), top.parent_of(path) as (folder, name):
        os.rmdir(name, dir_fd=folder.descriptor)


def is_appending(site: JournaledFolder) -> bool:
    """Whether a stray narrative may be in the run's already. Until that is settled, no line there may move."""
    return bool(site.sequences(_APPEND))


def append_strays(site: JournaledFolder, narrative: str) -> bool:
    """Append stray narratives to the run's, exactly once, when their writers have let go."""
    journal, sequences = site.sidecar.journal, site.sequences(_STRAY)
    begun = {entry.sequence: entry.facts["offset"] for entry in site.entries(_APPEND)}
    for sequence in begun.keys() - sequences:
        site.drop(sequence, _APPEND)
    for sequence in set(site.sequences(_PLACE)) - set(sequences):
        site.drop(sequence, _PLACE)
    for sequence in sequences:
        name = site.journal_name(sequence, _STRAY)
        held = open_for_writing(journal, [name], lease=site.lease)
        stray = journal.read(name, NARRATIVE_LIMIT)
        if stray is None or held or 0 <= time.time() - stray.status.st_ctime < _GRACE:
            raise Busy(f"a late writer may still hold its stray {narrative}")
        if site.folder.stat(narrative) is None:
            with site.folder.keeping_mtime():
                rename_new(journal, name, site.folder, narrative)
            flush(site.folder.descriptor)
        else:
            current = rewrite.read_whole(site, narrative)
            if sequence not in begun or stray.data not in current[begun[sequence] :]:
                _append_stray(site, narrative, current, stray, sequence)
            journal.remove(name)
        flush(journal.descriptor)  # A stray that came back without its entry would be appended again.
        site.drop(sequence, _APPEND)
        site.drop(sequence, _PLACE)
    return bool(sequences)


def _append_stray(site: JournaledFolder, narrative: str, current: bytes, stray: Content, sequence: str) -> None:
    """As a rewrite, since a plain append that a crash cuts short would leave half a line for the next writer."""
    joined = current + b"\n" * (current[-1:] not in b"\n") + stray.data
    site.remember(merged_sha=fingerprint(joined))
    site.record(_APPEND, {"offset": len(current)}, sequence=sequence)
    change = Change(narrative, current, joined, whole=True, mtime_ns=stray.status.st_mtime_ns)
    rewrite.rewrite(site, change)
    if not site.folder.read_bytes(narrative, 4 * NARRATIVE_LIMIT).startswith(joined):
        raise Busy(f"{narrative} is being edited")


def leave_empty_file(top: Folder, name: str, like: os.stat_result) -> None:
    """Put an empty log where one was moved away, for readers that expect it. A writer may have been first."""
    with suppress(FileExistsError):
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        os.close(os.open(name, flags, stat.S_IMODE(like.st_mode), dir_fd=top.descriptor))
        top.hand_to_owner(name)

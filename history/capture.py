"""The history job: reads the files of a run that have changed since their last versions."""

import hashlib
import os
import re
import stat
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import NamedTuple

from runclerk.git import authorship
from runclerk.history.store.versions import NewVersion, Version, stamp_text
from runclerk.layouts.base import Layout, any_of
from runclerk.model import waits
from runclerk.model.context import RunContext
from runclerk.schemas.errors import Busy, Problem
from runclerk.storage.digests import LARGE, trusted_at
from runclerk.storage.folder import (
    CTIME_NS,
    MIB,
    MTIME_NS,
    NARRATIVE_LIMIT,
    OPEN_SAFELY,
    SIZE,
    STATE_LIMIT,
    Folder,
    Stamp,
    read_all,
    stamp_of,
)
from runclerk.storage.listing import Listing
from runclerk.storage.system.leases import open_for_writing

MARKDOWN = (".md", ".markdown", ".mdx")
_PLAN_LIKE = re.compile(
    r"(?i)(?:.*[/_-])?"
    r"(?:plan|design|spec|bugfix|requirements|proposal|prd|tasks|roadmap|tracks|project|state)\.md\Z"
)
_GROWING_EVERY = 30
"""How often a large file that grows all the time gets a version."""


class StoredFiles:
    """Decides which files of a layout's runs have a history."""

    def __init__(self, layout: Layout) -> None:
        prose = (
            layout.narrative,
            layout.plan_file,
            layout.spec.tasks_file or layout.plan_file,
            *layout.spec.task_files,
            *map(os.path.basename, layout.spec.file_globs),
        )
        self._is_layouts_prose = any_of(prose).match
        # The logs that runclerk moves lines to hold what was once in the narrative.
        logs = (path for path in layout.event_logs if path.startswith(".state/"))
        self._is_named = any_of((*prose, *layout.state_files, *logs)).match
        self._is_output = layout.is_output

    def is_narrative_or_plan(self, path: str) -> bool:
        """Return whether the loss of this file's text is worth a finding."""
        return bool(self._is_layouts_prose(path) or _PLAN_LIKE.match(path))

    def may_have_history(self, path: str, size: int = 0) -> bool:
        """Return whether a file is text or one of the layout's own, and small enough."""
        name = path.lower()
        is_text = name.endswith(MARKDOWN) or (name.endswith(".txt") and not self._is_output(path))
        if not (is_text or self._is_named(path)):
            return False
        return size <= MIB or size <= self._limit(path)

    def _limit(self, path: str) -> int:
        if self.is_narrative_or_plan(path):
            return NARRATIVE_LIMIT
        return STATE_LIMIT if self._is_named(path) else MIB

    def among(self, files: Mapping[str, Stamp]) -> dict[str, Stamp]:
        """Return the files that get a history."""
        return {
            path: stamp for path, stamp in files.items() if self.may_have_history(path, stamp[SIZE])
        }


class Found(NamedTuple):
    """What reading found: new versions, and by path, stored ones whose details have changed."""

    added: list[NewVersion]
    revised: dict[str, Version]


def changed(files: Mapping[str, Stamp], last: Mapping[str, Version], listing: Listing) -> list[str]:
    """Return the files that differ from their last versions.

    That includes a file that its folder has made more private since.
    """

    def has_changed(path: str) -> bool:
        old = last.get(path)
        return bool(
            not old
            or old.ended
            or old.stamp != stamp_text(files[path])
            or old.mode & listing.denied_for(path)
        )

    return list(filter(has_changed, files))


def read_versions(run: RunContext, paths: Collection[str], last: Mapping[str, Version]) -> Found:
    """Read the files, and return their new and revised versions.

    Each file is read and hashed once: the manifest job takes the digests from `run.hashed`.
    """
    found = Found([], {})
    by_folder: dict[str, list[str]] = {}
    for path in paths:
        if not (run.mode.live and _is_put_off(run, path, last.get(path))):
            by_folder.setdefault(path.rpartition("/")[0], []).append(path)
    for parent, members in by_folder.items():
        run.checkpoint()
        try:
            with run.folder.child(parent or ".") as folder:
                for path in members:
                    _read_version(run, folder, path, last.get(path), found)
        except (OSError, Problem, Busy):
            continue  # It has just gone, or cannot be opened. The scan reports either.
    return found


def with_author(run: RunContext, new: NewVersion) -> NewVersion:
    """Return a known run's new version, marked if git wrote it or if its file is new."""
    version = new.version
    if version.author or version.overwrote or run.mode.dry_run:
        return new
    with suppress(OSError, Problem, Busy):
        if authorship.file_written_by_git(run, version.file):
            return new._replace(version=version._replace(author="checkout"))
    return new if new.before else new._replace(version=version._replace(author="added"))


def _is_put_off(run: RunContext, path: str, last: Version | None) -> bool:
    """Return whether to read the file later, because it seems to be in the middle of a write."""
    stamp = run.listing.files[path]
    now = time.time()
    size = stamp[SIZE]
    age = abs(now - stamp[CTIME_NS] / 1e9)
    if last is None:
        # An empty file may be about to be written. Its fresh stamp brings another pass anyway.
        return size == 0 and now < trusted_at(stamp) < now + 5
    if (
        age < waits.SAVE_IN_PROGRESS
        and size < last.size / 2
        and not _cleaned_to(run, path, size=size)
    ):
        run.soon(run.now + waits.SAVE_IN_PROGRESS - age)
        return True
    if (
        size >= LARGE
        and run.hasher.is_growing(run.folder, path)
        and run.now < last.time + _GROWING_EVERY
    ):
        run.wake_at(run.now + 1)
        return True
    return False


def _is_being_saved(run: RunContext, path: str, stamp: Stamp) -> bool:
    """Return whether a file that has become empty may be about to get its new text."""
    if run.mode.dry_run or run.mode.asked:
        return False
    if abs(time.time() - stamp[CTIME_NS] / 1e9) < waits.SAVE_IN_PROGRESS:
        run.soon(run.now + waits.SAVE_IN_PROGRESS)
        return True
    is_open = bool(open_for_writing(run.folder, [path], lease=run.settings.lease))
    if is_open:
        run.wake_at(run.now + waits.HALF_WRITTEN)
    return is_open


def _cleaned_to(run: RunContext, path: str, **facts: object) -> bool:
    """Return whether this is the narrative, and runclerk's last rewrite left it with `facts`."""
    left = {}
    if path == run.narrative_name:
        left = run.open_folder.metadata.get("written", {}).get(path, {})
    return not left.get("foreign") and facts.items() <= left.items()


def _read_version(
    run: RunContext, folder: Folder, path: str, last: Version | None, found: Found
) -> None:
    """Read one file, and add its version to `found` if anything about it has changed."""
    now = time.time()
    try:
        content = _read_steadily(folder, path.rpartition("/")[2])
    except OSError:
        return  # Hashing it reports why. The other files of its folder are still read.
    if content is None:
        run.soon(run.now + waits.SAVE_IN_PROGRESS)
        return
    data, stamp, mode = content
    if not data and last and last.size and _is_being_saved(run, path, stamp):
        return
    # The file may be restored without the folder that protects it now.
    mode &= ~run.listing.denied_for(path)
    sha = hashlib.sha256(data).digest()
    # A second write may yet get the same stamp, so a fresh stamp is not stored.
    is_fresh = now < trusted_at(stamp) < now + 5
    mark = "" if is_fresh else stamp_text(stamp)
    run.hashed[path] = stamp, sha.hex()
    if last is None:
        version = Version(path, 1, min(stamp[MTIME_NS] / 1e9, now), len(data), sha, mode, mark)
        found.added.append(NewVersion(version, data, None))
    elif sha != last.sha:
        # A copied file may have an old mtime.
        when = max(last.time, min(stamp[CTIME_NS] / 1e9, now))
        version = Version(path, last.number + 1, when, len(data), sha, mode, mark)
        if _cleaned_to(run, path, sha=sha.hex()):
            version = version._replace(author="cleaning")
        found.added.append(NewVersion(version, data, last._replace(ended=last.ended or run.now)))
    else:
        same = last._replace(mode=mode, stamp=mark, ended=None)
        if same != last:
            found.revised[path] = same


def _read_steadily(folder: Folder, name: str) -> tuple[bytes, Stamp, int] | None:
    """Return a file's bytes, stamp and mode.

    Return None if it changed during each try, is leased, is too large or is not a regular file.
    """
    try:
        descriptor = os.open(name, OPEN_SAFELY, dir_fd=folder.descriptor)
    except BlockingIOError:
        return None
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode) or status.st_size > NARRATIVE_LIMIT:
            return None
        for _ in range(3):
            stamp = stamp_of(status)
            data = os.pread(descriptor, status.st_size, 0)
            if len(data) != stamp[SIZE]:  # Some file systems return less.
                data = read_all(descriptor)
            status = os.fstat(descriptor)
            if stamp_of(status) == stamp:
                return data, stamp, stat.S_IMODE(status.st_mode)
        return None
    finally:
        os.close(descriptor)

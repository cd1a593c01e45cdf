"""The history job: reads the files of a run that have changed since their last versions."""

import hashlib
import os
import stat
import time
from collections.abc import Collection, Mapping
from typing import NamedTuple

from runclerk.history.store.versions import NewVersion, Version
from runclerk.layouts.base import Layout, any_of
from runclerk.model import waits
from runclerk.model.context import RunContext
from runclerk.schemas.errors import Busy, Problem
from runclerk.storage.digests import LARGE, trusted_at
from runclerk.storage.folder import (
    MIB,
    NARRATIVE_LIMIT,
    OPEN_SAFELY,
    STATE_LIMIT,
    Folder,
    Stamp,
    read_all,
    stamp_of,
)
from runclerk.storage.listing import Listing

_MARKDOWN = (".md", ".markdown", ".mdx")
_GROWING_EVERY = 30
"""How often a large file that grows all the time gets a version."""


class StoredFiles:
    """Which files of a layout's runs have a history."""

    def __init__(self, layout: Layout) -> None:
        prose = (
            layout.narrative,
            layout.plan_file,
            layout.spec.tasks_file or layout.plan_file,
            *layout.spec.task_files,
        )
        self.is_narrative_or_plan = any_of(prose).match
        # The logs that runclerk moves lines to hold what was once in the narrative.
        logs = (path for path in layout.event_logs if path.startswith(".state/"))
        self._is_named = any_of((*prose, *layout.state_files, *logs)).match

    def among(self, files: Mapping[str, Stamp]) -> dict[str, Stamp]:
        return {
            path: stamp
            for path, stamp in files.items()
            if (stamp[0] <= MIB and path.lower().endswith(_MARKDOWN))
            or (self._is_named(path) and stamp[0] <= self._limit(path))
        }

    def _limit(self, path: str) -> int:
        return NARRATIVE_LIMIT if self.is_narrative_or_plan(path) else STATE_LIMIT


class Found(NamedTuple):
    added: list[NewVersion]
    revised: dict[str, Version]


def _mark(stamp: Stamp) -> str:
    return f"{stamp[0]} {stamp[1]} {stamp[2]} {stamp[3]}"


def changed(files: Mapping[str, Stamp], last: Mapping[str, Version], listing: Listing) -> list[str]:
    """Return the files that differ from their last versions, or that a folder has made more private since."""

    def has_changed(path: str) -> bool:
        old = last.get(path)
        return bool(
            not old
            or old.ended
            or old.stamp != _mark(files[path])
            or old.mode & listing.denied_for(path)
        )

    return list(filter(has_changed, files))


def read_versions(run: RunContext, paths: Collection[str], last: Mapping[str, Version]) -> Found:
    """Each file is read and hashed once: the manifest job takes the digests from `run.hashed`."""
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
            continue  # It has just gone, or cannot be opened. The scan tells of either.
    return found


def _is_put_off(run: RunContext, path: str, last: Version | None) -> bool:
    stamp = run.listing.files[path]
    now = time.time()
    size = stamp[0]
    age = abs(now - stamp[2] / 1e9)
    if (
        last is None
    ):  # An empty file may be about to be written. Its fresh stamp brings another pass anyway.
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


def _cleaned_to(run: RunContext, path: str, **facts: object) -> bool:
    """Whether runclerk's own last rewrite left the narrative so."""
    left = (
        run.open_folder.metadata.get("written", {}).get(path, {})
        if path == run.narrative_name
        else {}
    )
    return not left.get("foreign") and facts.items() <= left.items()


def _read_version(
    run: RunContext, folder: Folder, path: str, last: Version | None, found: Found
) -> None:
    now = time.time()
    try:
        content = _read_steadily(folder, path.rpartition("/")[2])
    except (FileNotFoundError, PermissionError):
        return
    if content is None:
        run.soon(run.now + waits.SAVE_IN_PROGRESS)
        return
    data, stamp, mode = content
    mode &= ~run.listing.denied_for(
        path
    )  # It may be restored without the folder that protects it now.
    sha = hashlib.sha256(data).digest()
    mark = (
        "" if now < trusted_at(stamp) < now + 5 else _mark(stamp)
    )  # A second write may yet get the same stamp.
    run.hashed[path] = stamp, sha.hex()
    if last is None:
        version = Version(path, 1, min(stamp[1] / 1e9, now), len(data), sha, mode, mark)
        found.added.append(NewVersion(version, data, None))
    elif sha != last.sha:
        when = max(last.time, min(stamp[2] / 1e9, now))  # A copied file may have an old mtime.
        version = Version(path, last.number + 1, when, len(data), sha, mode, mark)
        if _cleaned_to(run, path, sha=sha.hex()):
            version = version._replace(author="cleaning")
        found.added.append(NewVersion(version, data, last._replace(ended=last.ended or run.now)))
    elif (same := last._replace(mode=mode, stamp=mark, ended=None)) != last:
        found.revised[path] = same


def _read_steadily(folder: Folder, name: str) -> tuple[bytes, Stamp, int] | None:
    """A file's bytes, stamp and mode; None if it kept changing while it was read."""
    try:
        descriptor = os.open(name, OPEN_SAFELY, dir_fd=folder.descriptor)
    except BlockingIOError:
        return None
    try:
        status = os.fstat(descriptor)
        for _ in range(
            3 if stat.S_ISREG(status.st_mode) and status.st_size <= NARRATIVE_LIMIT else 0
        ):
            stamp, data = stamp_of(status), os.pread(descriptor, status.st_size, 0)
            data = (
                data if len(data) == stamp[0] else read_all(descriptor)
            )  # Some file systems return less.
            status = os.fstat(descriptor)
            if stamp_of(status) == stamp:
                return data, stamp, stat.S_IMODE(status.st_mode)
        return None
    finally:
        os.close(descriptor)

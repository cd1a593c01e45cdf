"""Decides whether a folder is the run that was seen earlier, perhaps at another path."""

import hashlib
import os
import posixpath
import re
from collections.abc import Iterable
from typing import NamedTuple

from runclerk.layouts.base import Layout
from runclerk.storage.folder import Folder

_DATE_PREFIX = re.compile(r"^\d{4}-\d\d-\d\d-")


class Sighting(NamedTuple):
    """A run's folder as it was seen at some time."""

    relative: str
    identity: object
    """Equal for the very same folder, under any name."""


def has_run(top: Folder, layout: Layout, relative: str) -> bool:
    """Return whether a run's folder, or its single file, is at this path."""
    is_file = layout.run_places.is_run_file(relative)
    return top.has_file(relative) if is_file else top.has_folder(relative)


def file_number(relative: str) -> int:
    """Return what stands for the inode of a run that is a single file.

    Most editors give a file a new inode with each save, so its path is its identity.
    """
    return int.from_bytes(hashlib.blake2b(os.fsencode(relative), digest_size=7).digest()) + 1


def earlier_names(layout: Layout, relative: str) -> set[str]:
    """Return the names that a run may have had. Tools put a date in front as they archive one."""
    name = posixpath.basename(relative)
    if layout.run_places.is_archived(relative):
        return {name, _DATE_PREFIX.sub("", name)}
    return {name}


def places_before_archive(layout: Layout, relative: str) -> list[str]:
    """Return where a run that lies in its tool's archive may have been before."""
    if not layout.run_places.is_archived(relative):
        return []
    folders = {posixpath.dirname(glob) for glob in layout.spec.run_globs}
    names = earlier_names(layout, relative)
    return [posixpath.join(folder, name) for folder in folders for name in names]


def matches(layout: Layout, run: Sighting, others: Iterable[Sighting]) -> list[Sighting]:
    """Return the sightings that may be of this run, the likeliest first.

    First comes the very same folder. Then a new folder at the same path, as after a checkout.
    Then a copy in the completed folder, and last a copy in the tool's archive.
    """

    def signs(other: Sighting) -> tuple[bool, ...]:
        return (
            other.identity == run.identity,
            other.relative == run.relative,
            layout.key(other.relative) == layout.key(run.relative),
            _is_archive_of(layout, run, other) or _is_archive_of(layout, other, run),
        )

    return sorted((other for other in others if any(signs(other))), key=signs, reverse=True)


def _is_archive_of(layout: Layout, archived: Sighting, original: Sighting) -> bool:
    if not layout.run_places.is_archived(archived.relative):
        return False
    return posixpath.basename(original.relative) in earlier_names(layout, archived.relative)

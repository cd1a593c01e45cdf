"""Finds a workspace's symbolic links, and keeps them on the same content when a folder moves."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from runclerk.schemas.errors import Busy
from runclerk.storage.folder import Folder, is_within, joined
from runclerk.storage.listing import DEPTH_LIMIT, IGNORED_FOLDERS, SIDECAR
from runclerk.storage.system import locks
from runclerk.storage.system.processes import FileId, file_id
from runclerk.storage.system.short_lived import ShortLived
from runclerk.storage.writes.renames import exchange
from runclerk.storage.writes.sidecar import Sidecar, unique

_REUSE_FOR = 20
"""A search of the workspace is reused for this many times as long as it took."""
_LOCK_TIMEOUT = 10.0


class Link(NamedTuple):
    """A symbolic link, and where it leads."""

    path: str
    """Relative to the workspace."""
    text: str
    anchor: str
    """Where the text leads, as far as the first other link on the way."""
    rest: str
    """What the text says beyond that."""


class Retarget(NamedTuple):
    """A planned change of a link's text."""

    path: str
    """Relative to the workspace, after the move."""
    old: str
    new: str


def text_of(top: Folder, path: str) -> str | None:
    """Return a link's text, or None for anything but a link."""
    with suppress(OSError), top.parent_of(path) as (folder, name):
        return os.readlink(name, dir_fd=folder.descriptor)
    return None


def read(top: Folder, path: str) -> Link | None:
    """Return the link at `path` with where it leads, or None for anything but a link."""
    text = text_of(top, path)
    if text is None:
        return None
    place = "/" if text.startswith("/") else os.path.dirname(top.path_of(path))
    parts = text.split("/")
    while parts:
        place = os.path.normpath(os.path.join(place, parts.pop(0)))
        if os.path.islink(place):
            real = os.path.realpath(place)
            # Outside the workspace a link may be another way into it, as /tmp is on macOS.
            if is_within(place, top.path) or not (
                is_within(real, top.path) or is_within(top.path, real)
            ):
                break
            place = real
    return Link(path, text, place, "/".join(parts))


def retarget(top: Folder, link: Link, source: str, destination: str) -> Retarget | None:
    """Return what the link must say once `source` is at `destination`, or None if it may stay."""

    def moved(path: str) -> str:
        old = top.path_of(source)
        return top.path_of(destination) + path[len(old) :] if is_within(path, old) else path

    place = moved(top.path_of(link.path))
    anchor = moved(link.anchor)
    if anchor == link.anchor and (link.text.startswith("/") or place == top.path_of(link.path)):
        return None
    folder = os.path.dirname(place)
    if os.path.normpath(os.path.join(folder, link.text)) == os.path.normpath(
        os.path.join(anchor, link.rest)
    ):
        return None
    text = anchor if link.text.startswith("/") else os.path.relpath(anchor, folder)
    return Retarget(
        os.path.relpath(place, top.path), link.text, f"{text}/{link.rest}" if link.rest else text
    )


def apply(sidecar: Sidecar, change: Retarget) -> None:
    """Change a link in one step, unless someone has changed or removed it meanwhile."""
    top = sidecar.top
    staging = sidecar.staging
    # A file left under it is rescued.
    draft = f"exchanged.-.-.{unique()}.{os.path.basename(change.path)[-40:]}"
    if text_of(top, change.path) != change.old:
        return
    os.symlink(change.new, draft, dir_fd=staging.descriptor)
    try:
        staging.hand_to_owner(draft)
        old = top.stat(change.path)
        if old:
            with suppress(OSError):
                times = old.st_atime_ns, old.st_mtime_ns
                os.utime(draft, ns=times, dir_fd=staging.descriptor, follow_symlinks=False)
        with (
            suppress(FileNotFoundError),
            top.parent_of(change.path) as (folder, name),
            folder.keeping_mtime(),
        ):
            exchange(staging, draft, folder, name)
            if text_of(staging, draft) != change.old:
                exchange(staging, draft, folder, name)
    finally:
        if not staging.has_file(draft):
            staging.remove(draft)


@contextmanager
def one_at_a_time(sidecar: Sidecar) -> Iterator[None]:
    """Hold the workspace's lock for links, or raise Busy.

    Runs that link to each other must not move at once, nor while the workspace is searched for
    links.
    """
    with sidecar.top.child(SIDECAR if sidecar.owned else ".") as folder:
        if sidecar.owned and not locks.take(folder.descriptor, _LOCK_TIMEOUT):
            raise Busy("another run with links is being moved")
        yield


def _paths(folder: Folder, prefix: str) -> Iterator[str]:
    with os.scandir(folder.descriptor) as entries:
        found = [
            (entry.name, entry.is_symlink())
            for entry in entries
            if not entry.is_file(follow_symlinks=False)
        ]
    for name, is_link in found:
        if is_link:
            yield joined(prefix, name)
        elif name not in IGNORED_FOLDERS and prefix.count("/") < DEPTH_LIMIT:
            with suppress(OSError), folder.child(name) as inner:
                yield from _paths(inner, joined(prefix, name))


class _Search:
    """The links in a workspace that lead to somewhere in it."""

    def __init__(self, sidecar: Sidecar) -> None:
        self.by_folder: dict[str, list[Link]] = {}
        self.by_target: dict[FileId, str] = {}
        with one_at_a_time(sidecar), sidecar.top.child(".") as top:
            began = time.monotonic()
            for link in read_all(top, _paths(top, ".")):
                if is_within(folder := link.anchor, top.path):
                    with suppress(OSError):
                        self.by_target[file_id(os.stat(top.path_of(link.path)))] = link.path
                    while len(folder) > len(top.path) and not is_within(
                        top.path_of(link.path), folder
                    ):
                        self.by_folder.setdefault(folder, []).append(link)
                        folder = os.path.dirname(folder)
        self.expires = time.monotonic() + _REUSE_FOR * (time.monotonic() - began)


_searches = ShortLived[_Search](30)


def _search(sidecar: Sidecar, *, afresh: bool = False) -> _Search:
    key = sidecar.top.path
    began = time.monotonic()
    with _searches.use(key, None, lambda: _Search(sidecar)) as search:
        if began <= search.expires and not afresh:
            return search
    _searches.drop(key)
    return _search(sidecar)


def forget_search(sidecar: Sidecar) -> None:
    """Drop the cached search for the workspace's links."""
    _searches.drop(sidecar.top.path)


def read_all(top: Folder, paths: Iterable[str]) -> list[Link]:
    """Return the links among these paths."""
    return [link for path in paths if (link := read(top, path))]


def leading_into(sidecar: Sidecar, relative: str) -> list[Link]:
    """Return the links outside a folder that lead to it, or to anything in it."""
    top = sidecar.top
    found = _search(sidecar).by_folder.get(top.path_of(relative), [])
    if not are_current(top, found):
        found = _search(sidecar, afresh=True).by_folder.get(top.path_of(relative), [])
    return found


def are_current(top: Folder, links: Iterable[Link]) -> bool:
    """Return whether every link still has the text that was read."""
    return all(text_of(top, link.path) == link.text for link in links)


def leading_to(sidecar: Sidecar, status: os.stat_result) -> str | None:
    """Return the path of a link in the workspace that ends at this file, if there is one."""
    return _search(sidecar).by_target.get(file_id(status))

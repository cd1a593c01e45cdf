"""Walks a run and stamps its files."""

import hashlib
import marshal
import os
import stat
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from runclerk.schemas.errors import Finding, finding_for
from runclerk.storage.folder import ABSENT, OPEN_FOLDER, Folder, Stamp, stamp_of
from runclerk.storage.modes import denied_by_mode

DEPTH_LIMIT = 64
SIDECAR = ".runclerk"
IGNORED_FOLDERS = frozenset({".git", "node_modules", "__pycache__", ".venv", SIDECAR})
_IGNORED_ENDINGS = (".tmp", ".swp", "~")
_LAST_LETTERS = "".join(ending[-1] for ending in _IGNORED_ENDINGS)
_IGNORED_FILES = frozenset({".DS_Store", ".git"})

Watch = Callable[[int, str], None]
"""Called with a folder's descriptor and its path prefix, before the folder is listed."""


def _is_scratch(name: str) -> bool:
    return name.endswith(_IGNORED_ENDINGS) or (
        name[0] == "." and (name in _IGNORED_FILES or name[1:2] == "#")
    )


class Ignore:
    """What stays out of a manifest: built-in names, and the user's patterns relative to the run."""

    def __init__(self, patterns: Sequence[str], only: Sequence[str] = ()) -> None:
        self.only = only
        """If not empty, the run is these files alone, and the rest of its folder is not listed."""
        self.by_user: Callable[[str], bool] | None = None
        if patterns:
            from pathspec import GitIgnoreSpec

            self.by_user = GitIgnoreSpec.from_lines(patterns).match_file

    def file(self, prefix: str, name: str) -> bool:
        """Return whether a file is ignored."""
        return _is_scratch(name) or (self.by_user is not None and self.by_user(prefix + name))

    def path(self, path: str) -> bool:
        """Return whether a file is ignored, or lies in a folder that is."""
        *folders, name = path.split("/")
        prefix = ""
        for folder in folders:
            if self.folder(prefix, folder):
                return True
            prefix += f"{folder}/"
        return self.file(prefix, name)

    def folder(self, prefix: str, name: str) -> bool:
        """Return whether a folder is ignored, with everything in it."""
        return name in IGNORED_FOLDERS or (
            self.by_user is not None and self.by_user(f"{prefix}{name}/")
        )


@dataclass(slots=True)
class Listing:
    """What one scan found below a folder."""

    files: dict[str, Stamp] = field(default_factory=dict)
    folders: dict[str, int] = field(default_factory=dict)
    """Each folder's mtime, by its path prefix: "" for the top, "out/" below."""
    ignored: dict[str, Stamp] = field(default_factory=dict)
    others: list[str] = field(default_factory=list)
    """Links and special files."""
    unseen: dict[str, Finding] = field(default_factory=dict)
    """Folders that could not be listed, by prefix. Their files are unknown, not deleted."""
    ignored_folders: list[str] = field(default_factory=list)
    private: dict[str, int] = field(default_factory=dict)
    """The folders that not everyone may enter, by prefix, with the mode bits of those kept out."""

    def denied_for(self, path: str) -> int:
        """Return the mode bits of those whom a folder of the run keeps from a file."""
        denied = 0
        for prefix, bits in self.private.items():
            if path.startswith(prefix):
                denied |= bits
        return denied

    def signature(self, context: object) -> bytes:
        """Return a digest that changes whenever the listing or the context does.

        `ignored_folders` is not part of it.
        """
        tables = self.files, self.folders, self.ignored, self.private
        parts = (
            context,
            [sorted(table.items()) for table in tables],
            sorted(self.unseen),
            sorted(self.others),
        )
        # Version 2 is the last in which equal values always give equal bytes.
        data = marshal.dumps(parts, 2)  # type: ignore[arg-type]
        return hashlib.blake2b(data, digest_size=16).digest()


def scan(folder: Folder, ignore: Ignore | None, watch: Watch | None = None) -> Listing:
    """List everything below `folder`. With no `ignore`, nothing is left out."""
    if ignore and ignore.only:
        return _stamp_named(folder, [folder.spelled(name) for name in ignore.only], watch)
    listing = Listing()
    _walk(folder, folder.descriptor, "", listing, ignore, watch)
    return listing


def stamp_files(folder: Folder, paths: Sequence[str]) -> Listing:
    """List only these files, and the private folders on the way to them."""
    listing = _stamp_named(folder, paths, None)
    for path in listing.files:
        while path:
            path = os.path.dirname(path)
            status = folder.stat(path or ".")
            if status and (denied := denied_by_mode(status.st_mode)):
                listing.private[path and f"{path}/"] = denied
    return listing


def _stamp_named(folder: Folder, names: Sequence[str], watch: Watch | None) -> Listing:
    if watch:
        watch(folder.descriptor, "")
    listing = Listing(folders={"": 0})  # The folder's own mtime reflects other files.
    for name in names:
        status = folder.stat(name)
        if status and stat.S_ISREG(status.st_mode):
            listing.files[name] = stamp_of(status)
        elif status:
            listing.others.append(name)
    return listing


def _walk(
    top: Folder,
    descriptor: int,
    prefix: str,
    listing: Listing,
    ignore: Ignore | None,
    watch: Watch | None,
) -> None:
    if watch:
        # Watch before listing: what comes later is an event, and what came earlier is listed.
        watch(descriptor, prefix)
    status = os.fstat(descriptor)
    listing.folders[prefix] = status.st_mtime_ns
    denied = denied_by_mode(status.st_mode)
    if denied:
        listing.private[prefix] = denied
    files = listing.files
    below = []
    by_user = ignore and ignore.by_user
    with os.scandir(descriptor) as entries:
        for entry in entries:
            name = entry.name
            try:
                status = entry.stat(follow_symlinks=False)
            except FileNotFoundError:
                continue
            kind = status.st_mode & 0o170000
            if kind == stat.S_IFREG:
                stamp = status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
                # The letters rule out most names without a call, which would be a good part of a
                # scan's time.
                if (
                    (by_user or name[0] == "." or name[-1] in _LAST_LETTERS)
                    and ignore
                    and ignore.file(prefix, name)
                ):
                    listing.ignored[prefix + name] = stamp
                else:
                    files[prefix + name] = stamp
            elif kind != stat.S_IFDIR:
                listing.others.append(prefix + name)
            elif ignore and ignore.folder(prefix, name):
                listing.ignored_folders.append(prefix + name)
            else:
                below.append(name)
    for name in below:
        inner = f"{prefix}{name}/"
        if inner.count("/") > DEPTH_LIMIT:
            message = f"it lies more than {DEPTH_LIMIT} folders deep, and is not indexed"
            fix = "Move it higher up, or add it to `ignore` in the settings."
            listing.unseen[inner] = Finding("too-deep", top.path_of(inner[:-1]), message, fix)
            continue
        try:
            child = os.open(name, OPEN_FOLDER, dir_fd=descriptor)
            try:
                _walk(top, child, inner, listing, ignore, watch)
            finally:
                os.close(child)
        except OSError as error:
            if error.errno not in ABSENT:
                listing.unseen[inner] = finding_for(
                    error, top.path_of(inner[:-1]), "list this folder", reading=True
                )

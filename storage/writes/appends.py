"""Appends to files that others may append to as well."""

import os
import re
import stat
from collections import Counter
from contextlib import suppress

from runclerk.storage.flush import flush
from runclerk.storage.folder import Folder, write_all, wrong_kind
from runclerk.storage.pieces import Data, concatenated, count_same

_APPEND = os.O_RDWR | os.O_APPEND | os.O_CREAT


def end_of(folder: Folder, path: str) -> int:
    """Return the file's size, or 0 if it is absent."""
    status = folder.stat(path)
    return status.st_size if status else 0


def require_place(folder: Folder, path: str) -> None:
    """Raise if something of the wrong kind stands in the file's way. Call this before writing."""
    parts = path.split("/")
    for length in range(1, len(parts) + 1):
        way = "/".join(parts[:length])
        is_last = length == len(parts)
        status = folder.stat(way)
        if status and not (stat.S_ISREG if is_last else stat.S_ISDIR)(status.st_mode):
            raise wrong_kind(folder.path_of(way), "file" if is_last else "folder")


def append_lines(folder: Folder, path: str, lines: Data) -> None:
    """Append whole lines, all of them or none, creating the file if need be."""
    with folder.open_file(path, _APPEND) as descriptor:
        if not os.fstat(descriptor).st_size:
            _flush_name(folder, path)
        _append(descriptor, _after_line_end(descriptor, lines))


def _flush_name(folder: Folder, path: str) -> None:
    with folder.parent_of(path) as (parent, _):
        flush(parent.descriptor)


def complete_append(folder: Folder, path: str, lines: bytes, offset: int) -> None:
    """Finish an append that began at `offset` and may have been cut short.

    Lines that are there already are not written again.
    """
    with folder.open_file(path, _APPEND) as descriptor:
        _flush_name(folder, path)
        size = os.fstat(descriptor).st_size
        since = os.pread(descriptor, max(0, size - offset), offset)
        if b"\0" in since and lines not in since and _is_torn(since, lines):
            os.ftruncate(descriptor, offset)
            since = b""
        if offset and since and os.pread(descriptor, 1, offset - 1) != b"\n":
            since = since.removeprefix(b"\n")
        if lines in since:
            flush(descriptor)  # A killed process may have written them, and not synced them.
            return
        if since and lines.startswith(since):
            _append(descriptor, lines[len(since) :])
            return
        present = Counter(since.splitlines(keepends=True))  # Others have appended too.
        missing = []
        for line in lines.splitlines(keepends=True):
            present[line] -= 1
            if present[line] < 0:
                missing.append(line)
        _append(descriptor, _after_line_end(descriptor, b"".join(missing)))


def _is_torn(found: bytes, lines: bytes) -> bool:
    """Return whether `found` is these lines alone, with NULs where a power cut took parts."""
    written = list(re.finditer(rb"[^\0]+", found))
    return any(
        len(found) <= len(whole)
        and all(whole.startswith(part[0], part.start()) for part in written)
        for whole in (lines, b"\n" + lines)
    )


def _after_line_end(descriptor: int, lines: Data) -> Data:
    """Return the lines, after a newline if the file ends in the middle of a line."""
    size = os.fstat(descriptor).st_size
    return (
        concatenated(b"\n", lines)
        if lines and size and os.pread(descriptor, 1, size - 1) != b"\n"
        else lines
    )


def _append(descriptor: int, data: Data) -> None:
    """Append and flush. On failure, cut off what was written, unless others have appended too."""
    size = os.fstat(descriptor).st_size
    try:
        write_all(descriptor, data)
        flush(descriptor)
    except OSError:
        with suppress(OSError):
            # Truncate only if nobody else's bytes follow.
            if 0 < count_same(descriptor, size, data) == os.fstat(descriptor).st_size - size:
                os.ftruncate(descriptor, size)
        raise

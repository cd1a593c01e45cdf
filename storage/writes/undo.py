"""Notes in `.runclerk/`, at each write, what `eject` needs to know and could not see afterwards.

`undo.jsonl` has a line for each change of a folder's mtime or a link's text. `originals/` has the
last version of each file that runclerk wrote over. Neither is synced, and a failure here stops no
job: `eject` then leaves more.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from runclerk.schemas.errors import RunclerkError
from runclerk.storage.folder import Content, Folder, write_all
from runclerk.storage.listing import SIDECAR
from runclerk.storage.writes.journal import FolderView
from runclerk.storage.writes.renames import rename
from runclerk.storage.writes.sidecar import fingerprint

UNDO_VERSION = 1
_LOG = "undo.jsonl"
_LIMIT = 1 << 30


def note(top: Folder, **facts: Any) -> None:
    """Append a line with these facts to the undo log."""
    # The line before may have been cut short.
    line = "\n" + json.dumps({"version": UNDO_VERSION, **facts})
    flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
    with (
        suppress(OSError, RunclerkError),
        top.child(SIDECAR) as home,
        home.open_file(_LOG, flags) as log,
    ):
        write_all(log, line.encode())


def notes(top: Folder) -> Iterator[dict[str, Any]]:
    """Yield the undo log's readable entries, oldest first."""
    for line in top.read_bytes(f"{SIDECAR}/{_LOG}", _LIMIT).splitlines():
        with suppress(ValueError):
            if isinstance(entry := json.loads(line), dict) and entry.get("version") == UNDO_VERSION:
                yield entry


@contextmanager
def noting_mtimes(top: Folder, *paths: str) -> Iterator[None]:
    """Note what the block does to the mtimes of these files or folders.

    None stands for one that is absent.
    """

    def mtimes() -> list[int | None]:
        return [status.st_mtime_ns if (status := top.stat(path)) else None for path in paths]

    before = mtimes()
    try:
        yield
    finally:
        after = mtimes()
        if after != before:
            note(top, mtimes={path: pair for path, *pair in zip(paths, before, after, strict=True)})


class Original(NamedTuple):
    """A file as it was before runclerk wrote over it."""

    data: bytes | None
    """None if runclerk made the file."""
    mtime_ns: int
    written: list[str]
    """The digests of what runclerk may have put in its place."""


def _name(open_folder: FolderView, path: str) -> str:
    return fingerprint(os.fsencode(f"{open_folder.key}\0{path}"))[:32]


def original(open_folder: FolderView, path: str) -> Original | None:
    """Return the stored original of a file, or None if it is absent or damaged."""
    with suppress(ValueError, LookupError, TypeError):
        head, _, data = open_folder.sidecar.top.read_bytes(
            f"{SIDECAR}/originals/{_name(open_folder, path)}", _LIMIT
        ).partition(b"\n")
        facts = json.loads(head)
        if facts["version"] == UNDO_VERSION and facts["sha"] in (None, fingerprint(data)):
            return Original(data if facts["sha"] else None, facts["mtime"], facts["written"])
    return None


def keep_original(open_folder: FolderView, path: str, seen: Content | None, data: bytes) -> None:
    """Store `seen` as the file's original. Call this before `data` takes its place.

    If runclerk itself wrote `seen`, the original that is already stored stays.
    """
    with suppress(OSError, RunclerkError):
        stored, written = original(open_folder, path), [fingerprint(data)]
        if stored and seen and fingerprint(seen.data) in stored.written:
            written.append(fingerprint(seen.data))  # The write may yet fail.
        else:
            stored = Original(seen and seen.data, seen.status.st_mtime_ns if seen else 0, [])
        sha = None if stored.data is None else fingerprint(stored.data)
        head = json.dumps(
            {"version": UNDO_VERSION, "sha": sha, "mtime": stored.mtime_ns, "written": written}
        )
        sidecar = open_folder.sidecar
        with (
            sidecar.staged(seen and seen.status) as (staged, descriptor),
            sidecar.private_folder("originals") as originals,
        ):
            write_all(descriptor, f"{head}\n".encode() + (stored.data or b""))
            rename(sidecar.staging, staged, originals, _name(open_folder, path))

"""Finds out whether git wrote a file, in a checkout, or someone else did."""

from collections.abc import Mapping
from typing import NamedTuple

from runclerk.git import index_file, reflog, repositories, staging
from runclerk.git.blobs import read_blobs
from runclerk.model.reader import Reader
from runclerk.model.run import Run
from runclerk.storage.folder import CTIME_NS, MTIME_NS, Stamp, stamp_of


def file_written_by_git(reader: Reader, path: str) -> float | None:
    """Return when git wrote the file, or None if someone else did."""
    status = reader.folder.stat(path) if reader.folder.has_file(path) else None
    return status and _written_by_git(reader, {path: stamp_of(status)}, whole=False)


class CheckedOut(NamedTuple):
    """What git put in a file that has been edited since."""

    data: bytes
    replaced: list[bytes]
    """What the commits that git left have there, where the times alone prove nothing."""


def checked_out_since(reader: Reader, path: str, since: float) -> CheckedOut | None:
    """Return what git last wrote to the file after `since`, or None if it wrote nothing."""
    repository = repositories.repository_of(reader.folder.path)
    path = reader.folder.path_of(path)
    index = repository and index_file.index_of(repository, reader.top.path)
    entry = index.under(path).get("") if index else None
    if not (repository and index and entry) or any(staging.filters(repository, [path])):
        return None
    as_listed = entry.size, entry.mtime_ns, 0, 0
    if entry.mtime_ns / 1e9 > since and index.was_written_by_git(path, entry, as_listed):
        blobs = [entry.blob]
    else:
        # The edit has been staged or committed, so only the reflog shows a checkout.
        blobs = reflog.blobs_switched(repository, path, since)
    contents = read_blobs(repository, blobs) if blobs else {}
    if not blobs or blobs[0] not in contents:
        return None
    return CheckedOut(
        contents[blobs[0]], [contents[blob] for blob in blobs[1:] if blob in contents]
    )


def run_written_by_git(run: Run) -> float | None:
    """Return when git wrote the run's newest file, or None if someone else did."""
    repository = repositories.repository_of(run.folder.path)
    index = repository and repository.index_stamp
    if not index or run.last_change > index[MTIME_NS] / 1e9 + 1e-6:
        return None
    files = run.listing.files
    name = run.manifest_name
    when = _written_by_git(run, files, whole=True)
    if when:
        return when
    # Try again without the manifest, which runclerk writes itself.
    others = {path: stamp for path, stamp in files.items() if path != name}
    return _written_by_git(run, others, whole=True) if name in files else None


def _written_by_git(reader: Reader, files: Mapping[str, Stamp], *, whole: bool) -> float | None:
    """Return when git wrote the newest of the files, or None if someone else did.

    With `whole`, the files are all that the folder holds, and deleting a tracked one counts as
    writing.
    """
    folder = reader.folder
    repository = repositories.repository_of(folder.path)
    stamp = repository and repository.index_stamp
    latest = max((each[CTIME_NS] for each in files.values()), default=0)
    newest = {path: each for path, each in files.items() if each[CTIME_NS] == latest}
    if not (repository and stamp and newest):
        return None
    if any(each[MTIME_NS] > stamp[MTIME_NS] for each in newest.values()):
        return None  # Git writes its index after the files.
    index = index_file.index_of(repository, reader.top.path)
    tracked = index.under(folder.path) if index and whole else {}
    for path, each in newest.items():
        if not index:
            return None
        entry = tracked.get(path) if whole else index.under(folder.path_of(path)).get("")
        if not (entry and index.was_written_by_git(folder.path_of(path), entry, each)):
            return None
    if any(
        path and not (entry.is_sparse or path in files or folder.stat(path))
        for path, entry in tracked.items()
    ):
        return None
    return max(each[MTIME_NS] for each in newest.values()) / 1e9

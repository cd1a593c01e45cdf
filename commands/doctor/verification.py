"""Reads every byte of a run again, past the cache, and compares it with the manifest."""

import hashlib
from collections.abc import Callable, Iterator

from runclerk.handlers.manifest import job as manifest
from runclerk.handlers.manifest.rows import merge_rows
from runclerk.handlers.manifest.secret_files import is_secret
from runclerk.layouts.base import Layout
from runclerk.model.manifest_format import original_of
from runclerk.model.run import Run
from runclerk.schemas.errors import Finding, Problem, finding_for
from runclerk.storage.digests import Hasher
from runclerk.storage.writes import compressed


def verify(run: Run, layout: Layout, counted: Callable[[int], None]) -> Iterator[Finding]:
    """Yield a finding for each changed, missing or unlisted file.

    `counted` is called with the number of files that were read.
    """
    document = manifest.load(run)[0]
    rows, _ = merge_rows(run, layout, document["artifacts"] if document else [], [])
    files = {path: stamp for path, stamp in run.listing.files.items() if path != run.manifest_name}
    files = {
        path: stamp for path, stamp in files.items() if not is_secret(path, run.settings.ignore)
    }
    covered = layout.files_without_rows(run)
    wanted = {path: stamp for path, stamp in files.items() if path in rows or covered.get(path)}
    digests = Hasher().hash_files(run.folder, wanted, run.checkpoint)
    counted(len(digests))
    yield from run.listing.unseen.values()
    for path in sorted(files.keys() | rows.keys()):
        where = run.folder.path_of(path)
        row = rows.get(path)
        digest = digests.get(path)
        if row is None and path in covered:
            if covered[path] and not str(digest).startswith(covered[path]):
                yield Finding(
                    "changed", where, "its digest differs from the one on record", "Restore it."
                )
        elif row is None:
            yield Finding(
                "unlisted", where, "the manifest has no row for it", "Run `runclerk sync`."
            )
        elif path not in files:
            if run.folder.stat(path) is None and path != run.manifest_name:
                yield Finding(
                    "missing", where, "it is in the manifest, but not on disk", "Bring it back."
                )
        elif isinstance(digest, OSError):
            yield finding_for(digest, where, "read it", reading=True)
        elif digest != row.get("sha"):
            message = (
                "its digest differs from the manifest's"
                if digest
                else "it changed while it was read"
            )
            command = "doctor --fix" if layout.in_completed(run.relative) else "sync"
            yield Finding(
                "changed", where, message, f"Restore it, or run `runclerk {command}` to accept it."
            )
        elif (original := original_of(row)) and not _unpacks_to(run, path, original["sha"]):
            message = f"it does not unpack to the digest of {original['path']}"
            yield Finding("changed", where, message, "Restore it from a backup.")
        elif row.get("previous_sha"):
            message = "it changed after its run had finished"
            yield Finding(
                "changed", where, message, "Restore it, or accept it with `runclerk doctor --fix`."
            )


def _unpacks_to(run: Run, path: str, sha: str) -> bool:
    digest = hashlib.sha256()
    try:
        for chunk in compressed.unpacked(run.folder, path):
            digest.update(chunk)
            run.checkpoint()
    except Problem:
        return False
    return digest.hexdigest() == sha

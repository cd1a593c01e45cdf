"""The manifest job: keeps a run's index.json in step with its files."""

from typing import Any

from runclerk.handlers.manifest_rows import Rows, merge_rows
from runclerk.layouts.base import Layout
from runclerk.model.context import RunContext
from runclerk.model.run import Run
from runclerk.schemas.errors import Problem
from runclerk.storage import documents, manifests
from runclerk.storage.folder import STATE_LIMIT, Content, Stamp, stamp_of
from runclerk.storage.manifests import Displaced

NAME, OTHER_NAME = "index.json", "index.runclerk.json"
VERSION = 1
_DELETION_GRACE = 0.5
_AGENT_GRACE, _AGENT_GRACE_IN_SYNC = 5.0, 0.3
"""How long an agent may take from reading a manifest to saving it, and still lose no row that was displaced."""
_FIX = "Correct it, or delete it and runclerk writes a new one."


def limit_for(file_count: int) -> int:
    return STATE_LIMIT + 1024 * file_count


def _version(document: dict[str, Any]) -> str:
    """1, "1" and 1.0 are the same version."""
    return str(document.get("schema_version", VERSION)).removesuffix(".0")


def is_manifest(document: Any) -> bool:
    """Whether a parsed index.json is meant as a manifest, and is not some other tool's file."""
    if not isinstance(document, dict) or not isinstance(document.get("artifacts"), list):
        return False
    rows = document["artifacts"]
    with_paths = sum(isinstance(row, dict) and "path" in row for row in rows)
    if "schema_version" in document:
        return _version(document).isdigit() and bool(with_paths or not rows or "slug" in document)
    return with_paths == len(rows) and bool(rows or document.keys() <= {"artifacts", "slug"})


def load(run: Run) -> tuple[dict[str, Any] | None, Content | None]:
    """The run's manifest as it is on disk. Sets `run.manifest_name`."""
    seen = run.folder.read(run.manifest_name, limit_for(len(run.listing.files)))
    if seen is None:
        return None, None
    document = run.parse(run.manifest_name, seen, "bad-manifest", _FIX)
    path = run.folder.path_of(run.manifest_name)
    if not is_manifest(document):
        if run.manifest_name == NAME:
            run.manifest_name = OTHER_NAME
            return load(run)
        raise Problem("bad-manifest", path, "field artifacts: it should be a list of rows", _FIX)
    if _version(document) != str(VERSION):
        message = f"field schema_version: {document['schema_version']} is not known to this runclerk"
        raise Problem("bad-manifest", path, message, "Upgrade runclerk.")
    return document, seen


def update(
    run: RunContext,
    layout: Layout,
    loaded: tuple[dict[str, Any] | None, Content | None],
    displaced: Displaced,
    known: dict[str, tuple[Stamp, str]],
) -> None:
    """Write the manifest if it differs from what `run.digests` and the listing say."""
    document, seen = loaded
    name, files = run.manifest_name, run.listing.files
    late = manifests.late_versions(run.site, limit_for(len(files))) if run.journalled else {}
    old_rows = document["artifacts"] if document else []
    rows = Rows(run, layout, known)
    rows.build(merge_rows(run, layout, old_rows, [row for data in late.values() for row in _rows_in(data)]))
    slug = dict(run.state.extra).get("slug") or run.id
    updated = {"schema_version": VERSION, "slug": slug, **(document or {}), "artifacts": rows.rows}
    if rows.complete:
        run.manifest = updated
    if updated != document and (document or (rows.rows and _may_create(run))):

        def write() -> None:
            stamp = manifests.write(run.site, displaced, name, seen, _render(updated), durable=rows.irreplaceable)
            if stamp:
                files[name] = run.own_manifest = stamp

        wrote = run.wrote
        run.perform(
            "manifest", rows.describe(), "files changed" if document else "it had no manifest", write, name, "derived"
        )
        run.wrote = wrote  # The listing is still true, so the run needs no second scan.
    elif seen and run.own_manifest != stamp_of(seen.status):
        run.own_manifest = None
    grace = _AGENT_GRACE if run.mode.live else _AGENT_GRACE_IN_SYNC
    if late and not run.mode.dry_run and (left := manifests.let_go(run.site, late, grace)) is not None:
        run.soon(run.now + left + 0.01)


def _may_create(run: RunContext) -> bool:
    """A manifest that vanished may be part of an `rm -r`, which a new one would make fail."""
    if not run.had_manifest or not run.mode.live:
        return True
    return run.has_waited(max(run.listing.folders.values()) / 1e9, _DELETION_GRACE) or run.last_entry > run.now


def _rows_in(data: bytes) -> list[Any]:
    try:
        document = documents.parse(NAME, data)
    except ValueError:
        return []
    return list(document["artifacts"]) if is_manifest(document) else []


def _render(document: dict[str, Any]) -> bytes:
    """One row to a line, for diffs and for grep."""
    text = documents.compact(document)
    # A quote inside a JSON string is escaped, so these patterns match only between values.
    text = text.replace('"artifacts": [{', '"artifacts": [\n  {', 1).replace('}, {"path": ', '},\n  {"path": ')
    return documents.encode(text + "\n")

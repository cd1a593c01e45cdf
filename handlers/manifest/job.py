"""The manifest job: keeps a run's index.json in step with its files."""

import json
from bisect import bisect_left, insort
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

from runclerk.git import hiding
from runclerk.handlers.manifest.rows import Rows, merge_rows
from runclerk.layouts.base import Layout
from runclerk.model import blank_files, manifest_format, waits
from runclerk.model.context import RunContext
from runclerk.model.manifest_format import (
    NAME,
    OTHER_NAME,
    VERSION,
    is_manifest,
    render,
    version_of,
    was_saved_by_runclerk,
)
from runclerk.model.run import Run
from runclerk.schemas.errors import Busy, Problem
from runclerk.storage import documents
from runclerk.storage.flush import is_blank
from runclerk.storage.folder import STATE_LIMIT, Content, Stamp, stamp_of
from runclerk.storage.writes import manifests, undo
from runclerk.storage.writes.manifests import Displaced
from runclerk.storage.writes.sidecar import unique

_FIX = "Correct it, or rename it and runclerk writes a new one."
_CONFLICT_FIX = (
    "`runclerk doctor --fix` resolves a merge conflict here, "
    "unless both sides changed one agent's value."
)


def limit_for(file_count: int) -> int:
    """Return the most bytes that are read of the manifest of a run with this many files."""
    return STATE_LIMIT + 1024 * file_count


def load(run: Run) -> tuple[dict[str, Any] | None, Content | None]:
    """Return the run's manifest as it is on disk, both parsed and as read.

    If the usual name holds some other JSON file, switch `run.manifest_name` to the other name.
    """
    try:
        seen = run.folder.read(run.manifest_name, limit_for(len(run.listing.files)))
        if seen is None or is_blank(seen.data):
            return None, seen
        fix = _CONFLICT_FIX if b"\n<<<<<<< " in b"\n" + seen.data else _FIX
        document = run.parse(run.manifest_name, seen, "bad-manifest", fix)
    except Problem as problem:
        is_over_limit = problem.finding.code == "too-large" or isinstance(
            problem.__context__, documents.OverLimit
        )
        if not (
            is_over_limit
            and run.manifest_name == NAME
            and blank_files.is_other_json(run.folder, NAME)
        ):
            raise
        document = seen = None
    path = run.folder.path_of(run.manifest_name)
    if not is_manifest(document):
        if run.manifest_name == NAME:
            run.manifest_name = OTHER_NAME
            return load(run)
        raise Problem("bad-manifest", path, "field artifacts: it should be a list of rows", _FIX)
    if version_of(document) != str(VERSION):
        message = (
            f"field schema_version: {document['schema_version']} is not known to this runclerk"
        )
        raise Problem("bad-manifest", path, message, "Upgrade runclerk.")
    return document, seen


class Updated(NamedTuple):
    """The result of `update_manifest`."""

    document: dict[str, Any]
    complete: bool
    """Every file has its row and digest."""
    without_findings: bool
    irreplaceable: bool
    """It holds something that the files could not give again."""


def update_manifest(
    run: RunContext,
    layout: Layout,
    loaded: tuple[dict[str, Any] | None, Content | None],
    displaced: Displaced,
    known: dict[str, tuple[Stamp, str]],
) -> Updated:
    """Write the manifest if it differs from what `run.digests` and the listing say."""
    document, seen = loaded
    late = (
        manifests.late_versions(run.open_folder, limit_for(len(run.listing.files)))
        if run.journalled
        else {}
    )
    old_rows = document["artifacts"] if document else []
    rows = Rows(run, layout, known)
    late_rows = [row for data in late.values() for row in _rows_in(data)]
    rows.build(merge_rows(run, layout, old_rows, late_rows))
    slug = dict(run.state.extra).get("slug") or run.id
    updated = {"schema_version": VERSION, "slug": slug, **(document or {}), "artifacts": rows.rows}
    rows.irreplaceable |= len(updated) > 3  # An agent's own keys beside runclerk's three.
    if seen and document is None and not blank_files.may_fill(run, run.manifest_name, seen):
        return Updated(updated, False, False, rows.irreplaceable)
    run.manifest_is_generated = not (
        rows.irreplaceable and manifest_format.user_data_in(updated, layout, run.relative)
    )
    if seen or rows.rows:
        hiding.before_manifest(run, layout, is_new=seen is None)
    if updated != document and (seen or rows.rows):
        is_theirs = bool(seen and document and not was_saved_by_runclerk(seen.data))
        text = partial(render, updated)
        _write(
            run,
            layout,
            displaced,
            seen,
            text,
            rows.describe(),
            rows.irreplaceable,
            is_theirs=is_theirs,
        )
    elif seen and run.own_manifest != stamp_of(seen.status):
        run.own_manifest = None
    grace = waits.AGENT_SAVES_MANIFEST if run.mode.live else waits.AGENT_SAVES_MANIFEST_IN_SYNC
    if late and not run.mode.dry_run:
        left = manifests.let_go(run.open_folder, late, grace)
        if left is not None:
            run.soon(run.now + left + 0.01)
    return Updated(updated, rows.complete, not rows.has_findings, rows.irreplaceable)


class RenderedManifest:
    """A manifest as text, row by row, so that a change to a few files renders only their rows."""

    def __init__(
        self, name: str, document: dict[str, Any], irreplaceable: bool, is_generated: bool
    ) -> None:
        self.name = name
        self.irreplaceable = irreplaceable
        self.is_generated = is_generated
        self.rows = {row["path"]: _render_row(row) for row in document["artifacts"]}
        self._paths = list(self.rows)
        mark = unique()
        text = documents.encode(documents.compact({**document, "artifacts": mark}))
        self._head, _, self._tail = text.partition(f'"{mark}"'.encode())

    def replace(self, old: Iterable[str], new: dict[str, bytes]) -> None:
        """Replace the rows of the `old` paths with the `new` rows."""
        for path in set(old) - new.keys():
            del self.rows[path], self._paths[bisect_left(self._paths, path)]
        for path in new.keys() - self.rows.keys():
            insort(self._paths, path)
        self.rows.update(new)

    def render(self) -> bytes:
        rows = b",\n  ".join(map(self.rows.__getitem__, self._paths))
        return b"".join((self._head, b"[\n  ", rows, b"]", self._tail, b"\n"))


def update_rows(
    run: RunContext,
    layout: Layout,
    manifest: RenderedManifest,
    paths: set[str],
    displaced: Displaced,
    known: dict[str, tuple[Stamp, str]],
) -> bool:
    """Update the rows of a few files, and write the manifest if they changed.

    Return False if a row has a finding, which only a whole pass keeps track of.
    """
    old = {path: manifest.rows[path] for path in paths if path in manifest.rows}
    rows = Rows(run, layout, known)
    rows.build(({path: json.loads(text) for path, text in old.items()}, []), only=paths)
    new = {row["path"]: _render_row(row) for row in rows.rows}
    run.manifest_is_generated = manifest.is_generated
    if new != old:
        seen = run.folder.read(manifest.name, limit_for(len(run.listing.files)))
        if seen is None or stamp_of(seen.status) != run.listing.files[manifest.name]:
            raise Busy(f"{manifest.name} is being written by someone else")
        manifest.replace(old, new)
        manifest.irreplaceable |= rows.irreplaceable
        _write(
            run,
            layout,
            displaced,
            seen,
            manifest.render,
            rows.describe(),
            durable=manifest.irreplaceable,
        )
    return not rows.has_findings


def _write(
    run: RunContext,
    layout: Layout,
    displaced: Displaced,
    seen: Content | None,
    text: Callable[[], bytes],
    detail: str,
    durable: bool,
    *,
    is_theirs: bool = False,
) -> None:
    name = run.manifest_name
    wrote = run.wrote
    hiding.require_change_allowed(run, layout, name, is_generated=run.manifest_is_generated)

    def write() -> None:
        data = text()
        if is_theirs:
            undo.keep_original(run.open_folder, name, seen, data)
        stamp = manifests.write(run.open_folder, displaced, name, seen, data, durable=durable)
        if stamp:
            run.listing.files[name] = run.own_manifest = stamp

    run.perform(
        "manifest",
        detail,
        "files changed" if seen else "it had no manifest",
        write,
        name,
        "generated",
        kind="updated" if seen else "created",
    )
    run.wrote = wrote  # The listing is still true, so the run needs no second scan.


def _render_row(row: dict[str, Any]) -> bytes:
    return documents.encode(documents.compact(row))


def _rows_in(data: bytes) -> list[Any]:
    document = manifest_format.parse(data)
    return list(document["artifacts"]) if document else []

"""Writes `archive/<slug>.json`, the record of a closed Octopus run, and compares a run with it."""

from typing import Any

from runclerk.layouts.tools.octopus import row_types
from runclerk.layouts.tools.octopus.row_types import COMMIT_FIELD, META, NOTES
from runclerk.model.context import PassContext, RunContext
from runclerk.model.run import NARRATIVE, Run
from runclerk.model.state import Summary
from runclerk.schemas.errors import Busy, Finding
from runclerk.storage import documents, modes
from runclerk.storage.digests import Hasher
from runclerk.storage.folder import NARRATIVE_LIMIT
from runclerk.storage.listing import scan
from runclerk.storage.writes import replace, undo
from runclerk.storage.writes.journal import JournaledFolder
from runclerk.storage.writes.sidecar import WORKSPACE_KEY, fingerprint

_ROUND_KEYS = ("round", "overall_verdict", "blockers", "majors", "minors")


def path_of(run: Run) -> str:
    """Return the path of the run's bundle, relative to the workspace."""
    return f"archive/{dict(run.state.extra)['slug']}.json"


def review_history(run: RunContext, paths: list[str]) -> list[dict[str, Any]]:
    """Check each review status file, and return its summary for the bundle."""
    stages = []
    for path in sorted(paths):
        loaded = run.load(path)
        if loaded:
            run.check(path, loaded[0], "octopus-review-status")
            history = loaded[0].get("history", [])
            stages.append({
                "stage": row_types.stage(path) or path.split("/")[1],
                "rounds": len(history),
                "final_verdict": history[-1].get("overall_verdict") if history else None,
                "per_round": [{key: item.get(key) for key in _ROUND_KEYS} for item in history],
            })  # fmt: skip
    return stages


def write_if_due(run: RunContext, history: list[dict[str, Any]], *, has_moved: bool) -> bool:
    """Write the run's bundle if it is due. Return True once nothing remains to be done about it."""
    path = path_of(run)
    seen = run.top.read(path, NARRATIVE_LIMIT)
    meta = run.load_table(META)
    if str(meta.get("state")).strip().lower() != "archived":
        raise Busy(f"{META} has just changed")
    this_run = [meta.get("created_at"), run.open_folder.identity]
    written_for = None
    if seen:
        if _is_of_another_run(seen.data, meta):
            return _report_taken(run, path)
        # Only runclerk's own bundle of this very run is renewed, and only before the run moves.
        written_for = run.open_folder.metadata.get("bundles", {}).get(fingerprint(seen.data))
        if written_for is None or has_moved or run.mode.skip_hashing:
            return True
    # The tool's own close sets the state first and writes its bundle after, so it gets its turn.
    # Machine lines that moved later would change digests that the bundle holds.
    waits = (
        (run.last_entry, run.settings.relocate_after),
        (run.mtime_of(NARRATIVE) or 0, run.settings.progress_quiet),
    )
    if not all(run.has_waited(*wait, "its bundle is written after quiet") for wait in waits):
        return False
    if run.mode.skip_hashing:
        run.perform(
            "bundle",
            f"wrote {path}",
            "the run was closed",
            lambda: None,
            kind="bundled",
            facts={"to": path},
        )
        return True
    index = run.manifest if run.settings.manifest else run.load_table("index.json", "bad-manifest")
    if not index or not isinstance(index.get("artifacts"), list):
        run.hold("its bundle needs a complete index.json")
        return False
    bundle = {"schema_version": 1, "meta": meta, "index": index}
    if NOTES in run.listing.files:
        bundle["working_notes"] = run.text(NOTES).decode("utf-8-sig", "surrogateescape")
    bundle["review_history"] = history
    if seen and _is_bundled(documents.parse(path, seen.data), meta, index["artifacts"]):
        return True
    if seen and written_for != this_run:  # It may be all that is left of a pruned run.
        return _report_taken(run, path)
    data = documents.pretty(bundle)
    sources = [f"{run.relative}/{name}" for name in (*run.sources, NOTES)]

    def write() -> None:
        versions = [data, *([seen.data] if seen else [])]
        run.open_folder.remember(bundles={fingerprint(version): this_run for version in versions})
        open_folder = JournaledFolder(
            run.open_folder.sidecar, run.top, ".", WORKSPACE_KEY, lease=run.open_folder.lease
        )
        with undo.noting_mtimes(run.top, "archive"):
            replace.replace(
                open_folder, path, seen, data, denied=modes.denied_for(run.top, *sources)
            )

    run.perform(
        "bundle", f"wrote {path}", "the run was closed", write, kind="bundled", facts={"to": path}
    )
    return True


def matches(context: PassContext, run: Summary) -> bool:
    """Return whether the run's bundle describes it, judged by the bytes on disk.

    A file that no manifest lists, such as an ignored one, is a mismatch.
    """
    bundle = context.load_table(f"archive/{run.extra['slug']}.json", "bad-bundle")
    index = bundle.get("index")
    meta = context.load_table(f"{run.relative}/{META}")
    manifest = context.load_table(f"{run.relative}/index.json", "bad-manifest").get("artifacts")
    if not (
        isinstance(index, dict)
        and isinstance(index.get("artifacts"), list)
        and isinstance(manifest, list)
    ):
        return False
    with context.top.child(run.relative) as folder:
        listing = scan(folder, None)
        files = {
            path: stamp
            for path, stamp in listing.files.items()
            if path != "index.json"
            and not path.endswith(".DS_Store")
            and "__pycache__/" not in path
        }
        on_disk = Hasher().hash_files(folder, files, context.checkpoint)
    rows = [row for row in manifest if isinstance(row, dict) and row.get("sha")]
    listed = {str(row.get("path")): row["sha"] for row in rows}
    for path, start in row_types.pack_members(context, run.relative, files).items():
        if path not in listed and start and str(on_disk.get(path))[:16] == start:
            listed[path] = on_disk[path]
    return not listing.unseen and on_disk == listed and _is_bundled(bundle, meta, rows)


def digests_by_path(rows: Any) -> dict[str, str]:
    """Return the rows' digests by path, with a compressed file standing for its original."""
    files = (row.get("original") or row for row in rows if isinstance(row, dict))
    return {
        str(file.get("path")): file["sha"]
        for file in files
        if isinstance(file, dict) and file.get("sha")
    }


def _is_of_another_run(bundle: bytes, meta: dict[str, Any]) -> bool:
    try:
        theirs = documents.parse(META, bundle)["meta"]["created_at"]
    except (ValueError, LookupError, TypeError):
        return False
    return bool(theirs and meta.get("created_at")) and theirs != meta["created_at"]


def _is_bundled(bundle: Any, meta: dict[str, Any], rows: list[Any]) -> bool:
    """Return whether a bundle describes these files.

    A bundle cannot know its own commit, which meta.json gets afterwards.
    """
    theirs = digests_by_path(bundle["index"]["artifacts"])
    ours = digests_by_path(rows)
    if isinstance(bundle.get("meta"), dict):
        bundled_meta = {**bundle["meta"], COMMIT_FIELD: None}
        if bundled_meta == {**meta, COMMIT_FIELD: None}:
            theirs[META] = ours[META] = ""
    return theirs == ours


def _report_taken(run: RunContext, path: str) -> bool:
    message = f"it is the bundle of another run with the same slug, so {run.relative} has none"
    fix = "Rename that bundle; the run then gets its own."
    run.findings.append(Finding("bundle-exists", run.top.path_of(path), message, fix))
    run.hold(f"{path} is another run's bundle")
    run.trouble = "error"  # The fix lies outside the run, so only a retry sees it.
    return False

"""Octopus runs: strict manifest rows, and a bundle in `archive/` when a run closes."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from runclerk.layouts import octopus_rows
from runclerk.layouts.base import Layout, OverviewSpec, Prunable, set_fields
from runclerk.layouts.builtin import SPECS
from runclerk.model import grammars, markdown
from runclerk.model.context import PassContext, RunContext
from runclerk.model.run import NARRATIVE, Run
from runclerk.model.state import RunState, Summary, words
from runclerk.schemas.errors import Busy, Finding, Problem
from runclerk.schemas.text import timestamp
from runclerk.storage import documents, replace, undo
from runclerk.storage.digests import Hasher
from runclerk.storage.folder import NARRATIVE_LIMIT, Folder, changed_at, is_inside, joined
from runclerk.storage.journal import JournaledFolder
from runclerk.storage.listing import IGNORED_FOLDERS, scan
from runclerk.storage.sidecar import WORKSPACE_KEY, fingerprint

_META, _NOTES = "meta.json", "working-notes.md"
_GITIGNORE = b"/*\n!/.gitignore\n!/archive/\n"
_NOTE_HEADING = re.compile(rf"\[[^\]]+\] \S.* @ {grammars.TIMESTAMP}")
_ROUND_KEYS = ("round", "overall_verdict", "blockers", "majors", "minors")
_WORKER_REPORT = re.compile(r"workers/([\w.-]+)-worker-\d+\.md")
_COMMIT = "close_commit_sha"
_PROBE_LIMIT = 200
_BUNDLED = ("bundle", "current")


def _has_keys(root: Folder, path: str, keys: set[str]) -> bool:
    try:
        document = documents.parse(path, root.read_bytes(path)) if root.has_file(path) else None
    except (ValueError, OSError, Problem):
        return False
    return isinstance(document, dict) and keys <= document.keys()


def _contents(rows: Any) -> dict[str, str]:
    """Digests by path, with a compressed file standing for its original."""
    files = (row.get("original") or row for row in rows if isinstance(row, dict))
    return {str(file.get("path")): file["sha"] for file in files if isinstance(file, dict) and file.get("sha")}


def _is_of_another_run(bundle: bytes, meta: dict[str, Any]) -> bool:
    try:
        theirs = documents.parse(_META, bundle)["meta"]["created_at"]
    except (ValueError, LookupError, TypeError):
        return False
    return bool(theirs and meta.get("created_at")) and theirs != meta["created_at"]


def _is_bundled(bundle: Any, meta: dict[str, Any], rows: list[Any]) -> bool:
    """Whether a bundle describes these files. It cannot know its own commit, which meta.json gets afterwards."""
    theirs, ours = _contents(bundle["index"]["artifacts"]), _contents(rows)
    if isinstance(bundle.get("meta"), dict) and {**bundle["meta"], _COMMIT: None} == {**meta, _COMMIT: None}:
        theirs[_META] = ours[_META] = ""
    return theirs == ours


def commit_message(run: Run) -> str:
    """In the form that Octopus's commit hook accepts. Workers' reports name the chunk; nothing names the iteration."""
    slug = dict(run.state.extra)["slug"]
    chunks = {match[1] for path in run.listing.files if (match := _WORKER_REPORT.fullmatch(path))}
    return f"[{chunks.pop() if len(chunks) == 1 else slug}][iter-1] chore(runs): archive {slug}"


def record_archive_commit(run: RunContext, commit: str | None) -> None:
    set_fields(run, _META, {(_COMMIT,): commit}, keep_mtime=True)


def _write_gitignore(context: PassContext) -> None:
    undo.keep_original(context.site, ".gitignore", None, _GITIGNORE)
    replace.create(context.site, ".gitignore", _GITIGNORE)


def _report_taken(run: RunContext, path: str) -> bool:
    message = f"it is the bundle of another run with the same slug, so {run.relative} has none"
    fix = "Rename that bundle; the run then gets its own."
    run.findings.append(Finding("bundle-exists", run.top.path_of(path), message, fix))
    run.hold(f"{path} is another run's bundle")
    run.trouble = "error"  # The cure lies outside the run, so only a retry sees it.
    return False


class Octopus(Layout):
    spec = SPECS["octopus"]
    row_schema = "octopus-index"
    rows_have_size = False

    def find(self, root: Folder, *, thorough: bool) -> Iterable[str]:
        """A runs root has no fixed name, so this searches three levels down; by name only, unless thorough."""
        level = ["."]
        for depth in range(4):
            following = []
            for folder in level:
                names = [name for name in root.subfolders(folder) if name not in IGNORED_FOLDERS][:_PROBE_LIMIT]
                if self._is_runs_root(root, folder, names):
                    yield folder
                    continue
                for name in names if depth < 3 else ():
                    likely = re.search("runs|octopus", name, re.IGNORECASE)
                    if likely or (thorough and depth < 2 and name not in (".harness", ".planning", ".cache")):
                        following.append(joined(folder, name))
            level = following[:1000]

    def _is_runs_root(self, root: Folder, folder: str, names: list[str]) -> bool:
        if "completed" in names:
            names = [
                *names,
                *(f"completed/{name}" for name in root.subfolders(joined(folder, "completed"))[:20]),
            ]
        if any(
            _has_keys(root, joined(folder, f"{name}/{_META}"), {"schema_version", "slug", "state"}) for name in names
        ):
            return True
        archive = joined(folder, "archive")
        bundles = [name for name in root.names(archive) if name.endswith(".json")] if "archive" in names else []
        return any(_has_keys(root, f"{archive}/{name}", {"schema_version", "meta", "index"}) for name in bundles[:5])

    def notices(self, folder: str, name: str) -> bool:
        return (folder, name) == (".", ".gitignore")

    def read(self, run: Run) -> RunState | None:
        loaded = run.load(_META)
        if loaded is None:
            return None
        meta, content = loaded
        if isinstance(meta, dict) and isinstance(meta.get("state"), str):
            meta["state"] = meta["state"].strip().lower()
        run.check(_META, meta, "octopus-meta")
        if "/" in meta["slug"] or not is_inside(meta["slug"]):
            message = "field slug: it cannot name a file in archive/"
            raise Problem("bad-state", run.folder.path_of(_META), message, "Use the run folder's name as its slug.")
        life = "finished" if meta["state"] == "archived" else "active"
        title = words(meta.get("title") or meta.get("branch"))
        extra = (("slug", meta["slug"]),)
        return RunState(meta["state"], life, title, "", changed_at(content.status), extra)  # type: ignore[arg-type]

    def default_row(self, relative: str, path: str) -> Mapping[str, Any]:
        return octopus_rows.inferred(path)

    def files_without_rows(self, run: Run) -> Mapping[str, str]:
        return octopus_rows.pack_members(run, ".", run.listing.files)

    def _bundle_path(self, run: Run) -> str:
        return f"archive/{dict(run.state.extra)['slug']}.json"

    def refuses_move(self, run: RunContext) -> str | None:
        return None if _BUNDLED in run.state.extra else "its bundle has not been written yet"

    def run_chores(self, run: RunContext) -> None:
        self._check_notes(run)
        types = {path: octopus_rows.inferred(path)["type"] for path in run.listing.files}
        for path, kind in types.items():
            if run.manifest and kind == "browser-evidence":
                with run.guard("read it", path):
                    self._check_evidence(run, path, run.digests | _contents(run.manifest["artifacts"]))
        history = self._review_history(run, [path for path, kind in types.items() if kind == "review-status"])
        if run.state.life == "finished" and self._keep_bundle(run, history):
            run.state = run.state._replace(extra=(*run.state.extra, _BUNDLED))

    def _check_notes(self, run: RunContext) -> None:
        notes = run.text(_NOTES)
        found = [heading for heading in markdown.headings(notes) if heading.level <= 2]
        for index, heading in enumerate(found):
            if heading.level < 2:
                continue
            line = notes.count(b"\n", 0, heading.start) + 1
            body = markdown.section(notes, found, index).partition(b"\n")[2].strip()
            if not _NOTE_HEADING.fullmatch(heading.text):
                fix = "Write it as `## [stage] role @ 2026-01-31T09:00:00Z`."
                run.report("bad-notes-entry", _NOTES, f"the entry heading on line {line} is malformed", fix)
            elif (length := body.count(b"\n") + 1) > 30:
                message = f"the entry on line {line} has {length} lines"
                run.report("long-notes-entry", _NOTES, message, "Keep 30 lines here, and move the rest.")

    def _check_evidence(self, run: RunContext, path: str, digests: dict[str, str]) -> None:
        rows = run.load_table(path, "bad-evidence").get("artifacts")
        for row in rows if isinstance(rows, list) else ():
            if isinstance(row, dict) and "sha256_16" in row:
                name = str(row.get("path"))
                sha = digests.get(f"{path.rpartition('/')[0]}/{name}") or digests.get(name)
                if sha is None or sha[:16] != str(row["sha256_16"]).lower():
                    cause = f"its digest begins {sha[:16]}" if sha else "there is no such file"
                    message = f"sha256_16 of {name} is wrong: {cause}"
                    run.report("bad-evidence", path, message, "Restore the file, or capture the evidence again.")

    def _review_history(self, run: RunContext, paths: list[str]) -> list[dict[str, Any]]:
        stages = []
        for path in sorted(paths):
            if loaded := run.load(path):
                run.check(path, loaded[0], "octopus-review-status")
                history = loaded[0].get("history", [])
                stages.append({
                    "stage": octopus_rows.stage(path) or path.split("/")[1],
                    "rounds": len(history),
                    "final_verdict": history[-1].get("overall_verdict") if history else None,
                    "per_round": [{key: item.get(key) for key in _ROUND_KEYS} for item in history],
                })  # fmt: skip
        return stages

    def _keep_bundle(self, run: RunContext, history: list[dict[str, Any]]) -> bool:
        """Write the bundle if it is due. True once nothing remains to be done about it."""
        path = self._bundle_path(run)
        seen, meta = run.top.read(path, NARRATIVE_LIMIT), run.load_table(_META)
        if str(meta.get("state")).strip().lower() != "archived":
            raise Busy(f"{_META} has just changed")
        this_run, written_for = [meta.get("created_at"), run.site.identity], None
        if seen:
            if _is_of_another_run(seen.data, meta):
                return _report_taken(run, path)
            # Only runclerk's own bundle of this very run is renewed, and only before the run moves.
            written_for = run.site.memo.get("bundles", {}).get(fingerprint(seen.data))
            if written_for is None or self.in_completed(run.relative) or run.mode.skip_hashing:
                return True
        # The tool's own close sets the state first and writes its bundle after, so it gets its turn.
        # Machine lines that moved later would change digests that the bundle holds.
        waits = (run.last_entry, run.policy.relocate_after), (run.mtime_of(NARRATIVE) or 0, run.policy.progress_quiet)
        if not all(run.has_waited(*wait, "its bundle is written after quiet") for wait in waits):
            return False
        if run.mode.skip_hashing:
            run.perform("bundle", f"wrote {path}", "the run was closed", lambda: None)
            return True
        index = run.manifest if run.policy.manifest else run.load_table("index.json", "bad-manifest")
        if not index or not isinstance(index.get("artifacts"), list):
            run.hold("its bundle needs a complete index.json")
            return False
        bundle = {"schema_version": 1, "meta": meta, "index": index}
        if _NOTES in run.listing.files:
            bundle["working_notes"] = run.text(_NOTES).decode("utf-8-sig", "surrogateescape")
        bundle["review_history"] = history
        if seen and _is_bundled(documents.parse(path, seen.data), meta, index["artifacts"]):
            return True
        if seen and written_for != this_run:  # It may be all that is left of a pruned run.
            return _report_taken(run, path)
        data = documents.pretty(bundle)

        def write() -> None:
            versions = [data, *([seen.data] if seen else [])]
            run.site.remember(bundles={fingerprint(version): this_run for version in versions})
            site = JournaledFolder(run.site.sidecar, run.top, ".", WORKSPACE_KEY, lease=run.site.lease)
            with undo.noting_mtimes(run.top, "archive"):
                replace.replace(site, path, seen, data)

        run.perform("bundle", f"wrote {path}", "the run was closed", write)
        return True

    def workspace_chores(self, context: PassContext, runs: Sequence[Summary]) -> OverviewSpec:
        if context.top.stat(".gitignore") is None and not context.top.stat(".git"):
            with context.guard("write it", ".gitignore"):
                write = partial(_write_gitignore, context)
                context.perform("repair", "wrote .gitignore", "only archive/ belongs in git", write, ".gitignore")
        return OverviewSpec(
            resume=(
                "Pick a run below. Read its `working-notes.md` first, then its `index.json` for its files.",
                "在下表选一个运行：先读其 `working-notes.md`，再读 `index.json` 了解全部文件。",
            )
        )

    def finish(self, run: RunContext) -> None:
        self.archive(run, None)

    def archive(self, run: RunContext, commit: str | None) -> str:
        meta, now = run.load_table(_META), timestamp(run.now)
        if run.state.life != "finished":
            self._declare(run, meta, "archived", now, commit)
        return self._bundle_path(run)

    def reopen(self, run: RunContext) -> None:
        self._declare(run, run.load_table(_META), "active", None, None)

    def _declare(
        self, run: RunContext, meta: dict[str, Any], state: str, closed: str | None, commit: str | None
    ) -> None:
        values: dict[tuple[str, ...], Any] = {
            ("state",): state,
            ("closed_at",): closed,
            (_COMMIT,): commit,
        }
        if "updated_at" in meta:
            values["updated_at",] = timestamp(run.now)
        set_fields(run, _META, values)

    def prunable(self, context: PassContext, runs: Sequence[Summary]) -> Iterator[Prunable]:
        for run in runs:
            if run.finished and self.in_completed(run.relative):
                with context.guard("compare it with its bundle", run.relative):
                    if self._matches_bundle(context, run):
                        warning = "a bundle holds only digests, so the files themselves are gone for good"
                        yield Prunable(run.relative, f"archive/{run.extra['slug']}.json matches it", warning)

    def _matches_bundle(self, context: PassContext, run: Summary) -> bool:
        """Judged by the bytes on disk. A file that no manifest lists, such as an ignored one, is a mismatch."""
        bundle = context.load_table(f"archive/{run.extra['slug']}.json", "bad-bundle")
        index, meta = bundle.get("index"), context.load_table(f"{run.relative}/{_META}")
        manifest = context.load_table(f"{run.relative}/index.json", "bad-manifest").get("artifacts")
        if not (isinstance(index, dict) and isinstance(index.get("artifacts"), list) and isinstance(manifest, list)):
            return False
        with context.top.child(run.relative) as folder:
            listing = scan(folder, None)
            files = {
                path: stamp
                for path, stamp in listing.files.items()
                if path != "index.json" and not path.endswith(".DS_Store") and "__pycache__/" not in path
            }
            on_disk = Hasher().hash_files(folder, files, context.checkpoint)
        rows = [row for row in manifest if isinstance(row, dict) and row.get("sha")]
        listed = {str(row.get("path")): row["sha"] for row in rows}
        for path, start in octopus_rows.pack_members(context, run.relative, files).items():
            if path not in listed and start and str(on_disk.get(path))[:16] == start:
                listed[path] = on_disk[path]
        return not listing.unseen and on_disk == listed and _is_bundled(bundle, meta, rows)

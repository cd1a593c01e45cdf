"""Octopus runs: strict manifest rows, and a bundle in `archive/` when a run closes."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from runclerk.git import visibility
from runclerk.layouts.base import Layout, OverviewSpec, Prunable, set_fields
from runclerk.layouts.specs import SPECS
from runclerk.layouts.tools.octopus import bundles, checks, row_types, search
from runclerk.layouts.tools.octopus.row_types import COMMIT_FIELD, META
from runclerk.model.context import PassContext, RunContext
from runclerk.model.run import Run
from runclerk.model.state import RunState, Summary, words
from runclerk.schemas.errors import Problem
from runclerk.schemas.text import timestamp
from runclerk.storage.folder import Folder, changed_at, is_inside
from runclerk.storage.writes import replace, undo

if TYPE_CHECKING:
    from runclerk.commands.eject.plan import Plan

_GITIGNORE = b"/*\n!/.gitignore\n!/archive/\n"
_WORKER_REPORT = re.compile(r"workers/([\w.-]+)-worker-\d+\.md")
_BUNDLED = ("bundle", "current")


def _write_gitignore(context: PassContext) -> None:
    undo.keep_original(context.open_folder, ".gitignore", None, _GITIGNORE)
    replace.create(context.open_folder, ".gitignore", _GITIGNORE)


def _commits_runs(context: PassContext, runs: Sequence[Summary]) -> bool:
    """Return whether this user commits the runs themselves, against the tool's custom."""
    return any(visibility.tracked(context, context.top.path_of(run.relative)) for run in runs)


class Octopus(Layout):
    spec = SPECS["octopus"]
    row_schema = "octopus-index"
    rows_have_size = False
    folder_words = ("octopus",)

    def find(self, root: Folder, *, thorough: bool) -> Iterable[str]:
        return search.runs_roots(root, thorough=thorough)

    def notices(self, folder: str, name: str) -> bool:
        return (folder, name) == (".", ".gitignore")

    def read(self, run: Run) -> RunState | None:
        loaded = run.load(META)
        if loaded is None:
            return None
        meta, content = loaded
        if isinstance(meta, dict) and isinstance(meta.get("state"), str):
            meta["state"] = meta["state"].strip().lower()
        run.check(META, meta, "octopus-meta")
        if "/" in meta["slug"] or not is_inside(meta["slug"]):
            message = "field slug: it cannot name a file in archive/"
            raise Problem(
                "bad-state",
                run.folder.path_of(META),
                message,
                "Use the run folder's name as its slug.",
            )
        life = "finished" if meta["state"] in self.spec.finished_values else "active"
        title = words(meta.get("title") or meta.get("branch"))
        extra = (("slug", meta["slug"]),)
        return RunState(meta["state"], life, title, "", changed_at(content.status), extra)  # type: ignore[arg-type]

    def default_row(self, relative: str, path: str) -> Mapping[str, Any]:
        return row_types.inferred(path)

    def files_without_rows(self, run: Run) -> Mapping[str, str]:
        return row_types.pack_members(run, ".", run.listing.files)

    def refuses_move(self, run: RunContext) -> str | None:
        return None if _BUNDLED in run.state.extra else "its bundle has not been written yet"

    def run_chores(self, run: RunContext) -> None:
        checks.check_notes(run)
        types = {path: row_types.inferred(path)["type"] for path in run.listing.files}
        for path, kind in types.items():
            if run.manifest and kind == "browser-evidence":
                with run.guard("read it", path, reading=True):
                    digests = run.digests | bundles.digests_by_path(run.manifest["artifacts"])
                    checks.check_evidence(run, path, digests)
        history = bundles.review_history(
            run, [path for path, kind in types.items() if kind == "review-status"]
        )
        has_moved = self.in_completed(run.relative)
        if run.state.life == "finished" and bundles.write_if_due(run, history, has_moved=has_moved):
            run.state = run.state._replace(extra=(*run.state.extra, _BUNDLED))

    def workspace_chores(self, context: PassContext, runs: Sequence[Summary]) -> OverviewSpec:
        if context.top.stat(".gitignore") is None and not (
            context.top.stat(".git") or _commits_runs(context, runs)
        ):
            with context.guard("write it", ".gitignore"):
                write = partial(_write_gitignore, context)
                context.perform(
                    "repair",
                    "wrote .gitignore",
                    "only archive/ belongs in git",
                    write,
                    ".gitignore",
                    kind="created",
                )
        return OverviewSpec(
            resume=(
                (
                    "Pick a run below. Read its `working-notes.md` first, "
                    "then its `index.json` for its files."
                ),
                "在下表选一个运行：先读其 `working-notes.md`，再读 `index.json` 了解全部文件。",
            )
        )

    def finish(self, run: RunContext) -> None:
        self.archive(run, None)

    def archive(self, run: RunContext, commit: str | None) -> str:
        if run.state.life != "finished":
            self._declare(run, self.spec.finished_values[0], timestamp(run.now), commit)
        return bundles.path_of(run)

    def archive_message(self, run: Run) -> str:
        """Return a commit message in the form that Octopus's commit hook accepts.

        Workers' reports name the chunk; nothing names the iteration.
        """
        slug = dict(run.state.extra)["slug"]
        chunks = {
            match[1] for path in run.listing.files if (match := _WORKER_REPORT.fullmatch(path))
        }
        return f"[{chunks.pop() if len(chunks) == 1 else slug}][iter-1] chore(runs): archive {slug}"

    def note_archive_commit(self, run: RunContext, commit: str | None) -> None:
        set_fields(run, META, {(COMMIT_FIELD,): commit}, keep_mtime=True)

    def reopen(self, run: RunContext) -> None:
        self._declare(run, "active", None, None)

    def _declare(self, run: RunContext, state: str, closed: str | None, commit: str | None) -> None:
        values: dict[tuple[str, ...], Any] = {
            ("state",): state,
            ("closed_at",): closed,
            (COMMIT_FIELD,): commit,
        }
        if "updated_at" in run.load_table(META):
            values["updated_at",] = timestamp(run.now)
        set_fields(run, META, values)

    def prunable(self, context: PassContext, runs: Sequence[Summary]) -> Iterator[Prunable]:
        for run in runs:
            if run.finished and self.in_completed(run.relative):
                with context.guard("compare it with its bundle", run.relative):
                    if bundles.matches(context, run):
                        warning = (
                            "a bundle holds only digests, "
                            "so all that the history lacks is gone for good"
                        )
                        reason = f"archive/{run.extra['slug']}.json matches it"
                        yield Prunable(
                            run.relative, reason, warning, (META, row_types.NOTES, "index.json")
                        )

    def plan_eject(self, plan: "Plan") -> None:
        from runclerk.layouts.tools.octopus import eject

        eject.add_steps(plan)

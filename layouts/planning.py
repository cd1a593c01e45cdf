"""planning-with-files: `.planning/<name>/`, finished when every phase of its plan is complete."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from runclerk.layouts.base import Layout, Look, OverviewSpec
from runclerk.layouts.plain import remove_marker
from runclerk.model import markdown
from runclerk.model.context import PassContext, RunContext
from runclerk.model.run import Run
from runclerk.model.state import RunState, Summary
from runclerk.schemas.errors import RunclerkError
from runclerk.storage import replace
from runclerk.storage.folder import Folder
from runclerk.storage.sidecar import fingerprint

_PLAN, _MARKER, _POINTER = "task_plan.md", "DONE", ".active_plan"
_REOPENED = ".state/reopened"
"""Holds the digest of a complete plan that `run reopen` made active, since the plan itself is never written."""
_STATUS_MARK = re.compile(rb"\*\*Status(?::\*\*|\*\*:)[ \t]*completed?\b", re.IGNORECASE)
_BRACKET_MARK = re.compile(rb"\[complete\]", re.IGNORECASE)


def _phases(plan: bytes) -> tuple[list[str], int]:
    """The headings of the phases that bear no mark, and how many phases there are."""
    found = markdown.headings(plan)
    phases = {
        index: markdown.section(plan, found, index)
        for index, heading in enumerate(found)
        if heading.level == 3 and re.match(r"phase\b", heading.text, re.IGNORECASE)
    }

    def marks(text: bytes) -> int:
        return max(len(list(markdown.search(mark, text))) for mark in (_STATUS_MARK, _BRACKET_MARK))

    unmarked = [found[index].text for index, text in phases.items() if not marks(text)]
    return ([] if marks(plan) >= len(phases) else unmarked), len(phases)


class Planning(Layout):
    name = "planning"
    state_files = (_PLAN, _MARKER, _REOPENED)
    event_logs = (*Layout.event_logs, "ledger-*.jsonl")
    guards_folder_mtime = True
    finish_moves = True
    home = ".planning"

    def __init__(self) -> None:
        self._in_use = ""

    def find(self, root: Folder, *, thorough: bool) -> Iterable[str]:
        yield from super().find(root, thorough=thorough)
        if root.has_file(_POINTER):
            yield "."

    def survey(self, context: PassContext, look: Look) -> list[str]:
        self._in_use = self._pointer(context.top)
        return super().survey(context, look)

    def _pointer(self, top: Folder) -> str:
        return top.read_bytes(_POINTER).decode("utf-8-sig", "surrogateescape").strip().rstrip("/").rpartition("/")[2]

    def notices(self, folder: str, name: str) -> bool:
        return name == _POINTER

    def context(self) -> object:
        return self._in_use

    def defaults(self) -> dict[str, Any]:
        return {"relocate": False, "relocate_after": 86400.0}

    def is_output(self, path: str) -> bool:
        return not path.startswith(".") and super().is_output(path)

    def read(self, run: Run) -> RunState | None:
        declared_at = run.mtime_of(_PLAN)
        if declared_at is None:
            return None
        plan = run.text(_PLAN)
        found = markdown.headings(plan)
        title = re.sub(r"(?i)^task plan\s*[:：]\s*", "", found[0].text) if found else ""
        unmarked, count = _phases(plan)
        if marked_at := run.mtime_of(_MARKER):
            return RunState("done", "finished", title, "", max(declared_at, marked_at))
        if _REOPENED in run.listing.files and run.text(_REOPENED).strip() == fingerprint(plan).encode():
            return RunState("reopened", "active", title, "", declared_at)
        if not count:
            return RunState("unknown", "unknown", title, "", declared_at)
        if unmarked:
            return RunState("in_progress", "active", title, unmarked[0], declared_at)
        return RunState("complete", "finished", title, "", declared_at)

    def refuses_move(self, run: RunContext) -> str | None:
        return f"{_POINTER} names it" if self._pointer(run.top) == run.id else None

    def workspace_chores(self, context: PassContext, runs: Sequence[Summary]) -> OverviewSpec:
        return OverviewSpec(
            resume=(
                "Pick a plan below. Read its `task_plan.md`, the last 30 lines of `progress.md`, then `findings.md`.",
                "在下表选一个计划：依次读 `task_plan.md`、`progress.md` 的最后 30 行和 `findings.md`。",
            ),
            pointers=[(_POINTER, ("names the plan in use", "当前计划")), *OverviewSpec().pointers],
        )

    def finish(self, run: RunContext) -> None:
        if self.refuses_move(run):
            raise RunclerkError(f"{_POINTER} names this plan, so it is in use; switch to another plan first")
        if run.state.life != "finished":
            replace.create(run.site, _MARKER, b"")

    def reopen(self, run: RunContext) -> None:
        plan = run.text(_PLAN)
        unmarked, count = _phases(plan)
        if count and not unmarked:
            replace.replace(run.site, _REOPENED, run.folder.read(_REOPENED), fingerprint(plan).encode() + b"\n")
        with run.folder.keeping_mtime():
            remove_marker(run, _MARKER)

"""jj-flow's Ralph workspace.

It has three dialects: tasks, flat, and the 1.0 form, which is left alone.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from runclerk.layouts import base, state_fields
from runclerk.layouts.base import EventLog, Layout, OverviewSpec, Prunable, set_fields
from runclerk.layouts.places import Look
from runclerk.layouts.progress import rounds
from runclerk.layouts.specs import SPECS
from runclerk.layouts.state_fields import field_at
from runclerk.layouts.statuses import status_word
from runclerk.layouts.tools.ralph import (
    overview_page,
    past_events,
    path_hints,
    remnants,
    round_checks,
)
from runclerk.layouts.tools.ralph.json_log import JsonEventLog
from runclerk.layouts.tools.ralph.path_hints import STATE as _STATE
from runclerk.model.context import PassContext, RunContext
from runclerk.model.run import Run
from runclerk.model.state import RunState, Summary, words
from runclerk.schemas.errors import RunclerkError
from runclerk.schemas.text import timestamp
from runclerk.storage.folder import Folder, changed_at, joined

if TYPE_CHECKING:
    from runclerk.commands.eject.plan import Plan

_CONTAINERS = (".", "tasks", "completed")
_ENDS = (*SPECS["ralph"].finished_values, *SPECS["ralph"].failed_values)
_KNOWN = (
    "tasks",
    "completed",
    "migrated",
    "archive",
    "business-map.json",
    "index.md",
    "index.runclerk.md",
)
_ONE_RENAME = 0.011
"""The times that one rename sets lie within a tick of the kernel's clock."""
_FLAT_INDEX = "# Ralph 工作区索引\n".encode()
"""The tasks dialect's own index has the project's name after this title."""


class Ralph(Layout):
    spec = SPECS["ralph"]
    moves_itself = True

    def __init__(self) -> None:
        self._flat = self._shows_tasks = False

    def find(self, root: Folder, *, thorough: bool) -> Iterable[str]:
        yield from super().find(root, thorough=thorough)
        if self._has_runs(root):
            yield "."

    def _has_runs(self, root: Folder) -> bool:
        return any(
            root.has_file(joined(container, f"{name}/{'run.json' if name[0] == 'R' else _STATE}"))
            for container in _CONTAINERS
            for name in root.names(container)
            if name.startswith(("task-", "RALPH-"))
        )

    def survey(self, context: PassContext, look: Look) -> list[str]:
        top = context.top
        tasks = [
            joined(place, name)
            for place in _CONTAINERS
            for name in look(place)
            if name.startswith("task-")
        ]
        sample = [*tasks[:50], *tasks[50:][-50:]]
        flat = sum(
            "/" not in task or top.has_file(f"{task}/{JsonEventLog.path}") for task in sample
        )
        nested = sum(_is_of_tasks_dialect(top, task) for task in sample)
        # One odd run does not outvote the others. jj's own index is decisive.
        self._flat = flat > nested or base.begins_with(top, "index.md", _FLAT_INDEX)
        self._shows_tasks = nested > 0 and not self._flat
        return super().survey(context, look)

    def notices(self, folder: str, name: str) -> bool:
        return folder == "."

    def context(self) -> object:
        return self._flat, self._shows_tasks

    def looks_like_event(self, line: str) -> bool:
        return past_events.looks_like_event(line)

    def live_path(self, relative: str) -> str:
        return joined("." if self._flat else "tasks", self.key(relative))

    def read(self, run: Run) -> RunState | None:
        if self.key(run.relative).startswith("RALPH-"):
            return self._read_unmigrated(run)
        loaded = run.load(_STATE)
        if loaded is None:
            return None
        document, content = loaded
        if isinstance(document, dict) and isinstance(document.get("status"), str):
            document["status"] = status_word(document["status"]).upper()
        run.check(_STATE, document, "ralph-run")
        # A new run is read before the runs are listed again, and may be the workspace's first sign
        # of its dialect.
        self._flat |= not self._shows_tasks and (
            "/" not in run.relative or JsonEventLog.path in run.listing.files
        )
        history = document.get("archive_history") or [{}]
        last = history[-1] if isinstance(history[-1], dict) else {}
        extra = {
            "gate_set": words(document.get("gate_set")),
            "archived": words(document.get("last_archived_at") or last.get("archived_at"))[:10],
            "project": words(document.get("project_key")),
            "created": words(document.get("created_at")),
        }
        state = _state(document, changed_at(content.status))
        if state.life == "finished" and not self.in_completed(run.relative):
            when = _taken_out_at(run)
            if when:
                extra["taken_out"] = repr(when)
            if _awaits_finalize(run, document):
                extra["awaits"] = "finalize"
        stale = path_hints.stale(document, run.relative, flat=self._flat)
        if stale:
            extra["stale"] = ", ".join(stale)
        return state._replace(extra=tuple(extra.items()))

    def _read_unmigrated(self, run: Run) -> RunState | None:
        if run.mtime_of("run.json") is None:
            return None
        message = (
            "this run has jj-flow 1.0's form, which breaks if it moves or its lines do, "
            "so it is left alone"
        )
        run.report("needs-migrate", ".", message, "Run `jj ralph migrate`.")
        return _state(run.load_table("run.json"), None)._replace(untouched=True)

    def event_log(self, run: Run) -> EventLog:
        # The last run to leave the top may take the only sign of the flat dialect with it.
        came_from_top = "/" not in run.open_folder.metadata.get("move", {}).get("from", "/")
        flat = self._flat or (came_from_top and not self._shows_tasks)
        return JsonEventLog() if flat or JsonEventLog.path in run.listing.files else EventLog()

    def update_generated_parts(self, run: RunContext, narrative: bytes) -> bytes:
        return rounds.with_table(narrative, run.settings.language)

    def refuses_move(self, run: RunContext) -> str | None:
        if "awaits" in dict(run.state.extra) and not run.mode.asked:
            return (
                "it waits for `jj ralph finalize` to enter it in business-map.json "
                "(`run finish` moves it without)"
            )
        # `jj ralph resume` takes a run out of completed/ before it changes the status, and changes
        # no mtime.
        when = dict(run.state.extra).get("taken_out")
        if when:
            run.remember(taken_out=float(when))
        since = run.open_folder.metadata.get("taken_out", float(when or 0))
        reason = "it has just been taken out of completed/"
        if run.has_waited(min(since, run.now), run.settings.relocate_after, reason):
            return None
        return reason

    def after_move(self, run: RunContext, origin: str, when: float) -> None:
        path_hints.update(run, "the run moved")
        if not self._flat and run.relative.startswith("tasks/"):
            round_checks.open_next(run, when)

    def run_chores(self, run: RunContext) -> None:
        finished = run.state.life == "finished"
        if not run.settings.relocate and finished != self.in_completed(run.relative):
            verb, side = ("finish", "outside") if finished else ("reopen", "inside")
            message = f"it is {run.state.status} but lies {side} completed/, and relocation is off"
            fix = (
                "Move it by hand, or set relocate = true."
                if finished
                else f"Run `runclerk run {verb}` on it."
            )
            run.report("misplaced", ".", message, fix)
        elif not finished and not self._flat and "/" not in run.relative:
            run.report(
                "misplaced",
                ".",
                "it lies at the top, but the others are in tasks/",
                "Move it into tasks/.",
            )
        # A move fixes the hints by itself.
        stale = dict(run.state.extra).get("stale")
        if stale and finished == self.in_completed(run.relative):
            path_hints.report_or_fix(run, stale)
        round_checks.check(run)

    def workspace_chores(self, context: PassContext, runs: Sequence[Summary]) -> OverviewSpec:
        for name in context.top.names():
            if name.startswith(f"{remnants.PREFIX}RALPH-"):
                with context.guard("move it to migrated/", name):
                    remnants.shelve(context, name)
            elif not (name in _KNOWN or name.startswith(".") or self.is_run_name(".", name)):
                if context.may_be_a_lock(name):
                    continue
                fix = "Move it into a task's folder, or out of the workspace."
                context.report(
                    "unknown-entry",
                    name,
                    "Ralph has no use for this at the top of its workspace",
                    fix,
                )
        return overview_page.overview(context.top, runs)

    def finish(self, run: RunContext) -> None:
        self._declare(run, self.spec.finished_values[0])

    def check_finish(self, run: RunContext, status: str) -> None:
        if status == "failed":
            raise RunclerkError("jj-flow has no status for a failed task; use --status abandoned")

    def finish_as(self, run: RunContext, status: str) -> None:
        self.check_finish(run, status)
        self._declare(run, status.upper())

    def reopen(self, run: RunContext) -> None:
        self._declare(run, "IN_PROGRESS")

    def _declare(self, run: RunContext, status: str) -> None:
        values: dict[tuple[str, ...], Any] = {("status",): status}
        if "updated_at" in run.load_table(_STATE):
            values["updated_at",] = timestamp(run.now)
        set_fields(run, _STATE, values)

    def prunable(self, context: PassContext, runs: Sequence[Summary]) -> Iterator[Prunable]:
        return past_events.prunable_remnants(context.top, runs)

    def plan_eject(self, plan: "Plan") -> None:
        from runclerk.layouts.tools.ralph import eject

        eject.add_steps(plan)


def _is_of_tasks_dialect(top: Folder, task: str) -> bool:
    has_text_log = task.startswith("completed/") and top.has_file(f"{task}/{EventLog.path}")
    looks_nested = task.startswith("tasks/") or has_text_log
    return looks_nested and not top.has_file(f"{task}/{JsonEventLog.path}")


def _awaits_finalize(run: Run, document: dict[str, Any]) -> bool:
    """Return whether the run has passed its archive gate and still needs `jj ralph finalize`.

    jj's archive gate sets COMPLETED. Once such a run is in completed/, jj no longer asks for its
    `finalize`.
    """
    if (
        document["status"] != "COMPLETED"
        or state_fields.field_at(document, ("gates", "archive")) != "PASS"
    ):
        return False
    archived_at = document.get("last_archived_at") or state_fields.field_at(
        document, ("archive", "archived_at")
    )
    if archived_at:
        return past_events.gated_since(run, str(archived_at))
    return not document.get("archive_history")


def _taken_out_at(run: Run) -> float | None:
    """Return when the run was renamed out of completed/, if that was the last change to both."""
    completed = run.top.stat("completed")
    renamed = os.fstat(run.folder.descriptor).st_ctime
    return renamed if completed and abs(completed.st_mtime - renamed) < _ONE_RENAME else None


def _state(document: dict[str, Any], declared_at: float | None) -> RunState:
    status = words(document.get("status")) or "unknown"
    title = words(document.get("title"))
    phase = words(document.get("phase"))
    return RunState(
        status,
        "finished" if status in _ENDS else "active",
        title,
        phase,
        declared_at,
        reason=words(field_at(document, ("intervention_needed", "reason"))),
        waits_for_person=status == "PAUSED" and bool(document.get("intervention_needed")),
    )

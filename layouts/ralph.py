"""jj-flow's Ralph workspace, in its three dialects: tasks, flat, and the 1.0 form that is left alone."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from runclerk.layouts import base, ralph_history, ralph_paths, rounds
from runclerk.layouts.base import Column, EventLog, Layout, Look, OverviewSpec, Prunable, set_fields
from runclerk.layouts.builtin import SPECS
from runclerk.layouts.plain import status_word
from runclerk.layouts.ralph_events import JsonEventLog
from runclerk.layouts.ralph_paths import STATE as _STATE
from runclerk.model import ignore_rules, markdown
from runclerk.model.context import PassContext, RunContext
from runclerk.model.run import NARRATIVE, Run
from runclerk.model.state import RunState, Summary, words
from runclerk.schemas.errors import Problem, RunclerkError
from runclerk.schemas.text import timestamp
from runclerk.storage import appends, moves, rewrite, undo
from runclerk.storage.change import Change
from runclerk.storage.folder import NARRATIVE_LIMIT, Folder, changed_at, joined
from runclerk.storage.listing import scan

_CONTAINERS = (".", "tasks", "completed")
_KNOWN = ("tasks", "completed", "migrated", "archive", "business-map.json", "index.md", "index.runclerk.md")
_REMNANT = ".migrated-"
_ONE_RENAME = 0.011
"""The times that one rename sets lie within a tick of the kernel's clock."""
_FLAT_INDEX = "# Ralph 工作区索引\n".encode()
"""The tasks dialect's own index has the project's name after this title."""
_TASK = Column("run", ("Task", "任务"))
_OVERVIEW = OverviewSpec(
    resume=(
        "Pick a task below. Read the last 30 lines of its `progress.md`, then the current part of its `task_plan.md`.",
        "恢复顺序：本文件 → 活跃任务 `progress.md` 最后 30 行 → `task_plan.md` 的 `### 当前`。",
    ),
    active=(
        _TASK,
        base.TITLE,
        base.STATE,
        Column("gate_set", ("Gate set", "档")),
        Column("latest", ("Latest round", "最近一轮")),
        base.ARTIFACTS,
        base.CHANGED,
    ),
    finished=(
        _TASK,
        base.TITLE,
        Column("status", ("Result", "结果")),
        Column("rounds", ("Rounds", "轮次")),
        Column("archived", ("Last archived", "最后归档")),
        base.ARTIFACTS,
        base.CHANGED,
    ),
    pointers=(
        ("business-map.json", ("the capability map", "能力地图")),
        ("completed", ("finished tasks", "已完成的任务")),
        ("archive", ("read-only 1.0 snapshots", "1.0 只读快照")),
    ),
)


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
        tasks = [joined(place, name) for place in _CONTAINERS for name in look(place) if name.startswith("task-")]
        sample = [*tasks[:50], *tasks[50:][-50:]]
        flat = sum("/" not in task or top.has_file(f"{task}/{JsonEventLog.path}") for task in sample)
        nested = sum(_is_of_tasks_dialect(top, task) for task in sample)
        # One stray run does not outvote the others. jj's own index settles it.
        self._flat = flat > nested or base.begins_with(top, "index.md", _FLAT_INDEX)
        self._shows_tasks = nested > 0 and not self._flat
        return super().survey(context, look)

    def notices(self, folder: str, name: str) -> bool:
        return folder == "."

    def context(self) -> object:
        return self._flat, self._shows_tasks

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
        # A new run comes here without a survey, and may be the workspace's first sign of its dialect.
        self._flat |= not self._shows_tasks and ("/" not in run.relative or JsonEventLog.path in run.listing.files)
        history = document.get("archive_history") or [{}]
        last = history[-1] if isinstance(history[-1], dict) else {}
        extra = {
            "gate_set": words(document.get("gate_set")),
            "archived": words(document.get("last_archived_at") or last.get("archived_at"))[:10],
            "project": words(document.get("project_key")),
            "created": words(document.get("created_at")),
        }
        state = _state(document, changed_at(content.status))
        if state.life == "finished" and not self.in_completed(run.relative) and (when := _taken_out_at(run)):
            extra["taken_out"] = repr(when)
        if state.life == "finished" and not self.in_completed(run.relative) and _awaits_finalize(run, document):
            extra["awaits"] = "finalize"
        if stale := ralph_paths.stale(document, run.relative, flat=self._flat):
            extra["stale"] = ", ".join(stale)
        return state._replace(extra=tuple(extra.items()))

    def _read_unmigrated(self, run: Run) -> RunState | None:
        if run.mtime_of("run.json") is None:
            return None
        message = "this run has jj-flow 1.0's form, which breaks if it moves or its lines do, so it is left alone"
        run.report("needs-migrate", ".", message, "Run `jj ralph migrate`.")
        return _state(run.load_table("run.json"), None)._replace(untouched=True)

    def event_log(self, run: Run) -> EventLog:
        # The last run to leave the top may take the only sign of the flat dialect with it.
        came_from_top = "/" not in run.site.memo.get("move", {}).get("from", "/")
        flat = self._flat or (came_from_top and not self._shows_tasks)
        return JsonEventLog() if flat or JsonEventLog.path in run.listing.files else EventLog()

    def update_generated_parts(self, run: RunContext, narrative: bytes) -> bytes:
        return rounds.with_table(narrative, run.policy.language)

    def refuses_move(self, run: RunContext) -> str | None:
        if "awaits" in dict(run.state.extra) and not run.mode.asked:
            return "it waits for `jj ralph finalize` to enter it in business-map.json (`run finish` moves it without)"
        # `jj ralph resume` takes a run out of completed/ before it changes the status, and changes no mtime.
        if when := dict(run.state.extra).get("taken_out"):
            run.remember(taken_out=float(when))
        since, reason = run.site.memo.get("taken_out", float(when or 0)), "it has just been taken out of completed/"
        return None if run.has_waited(min(since, run.now), run.policy.relocate_after, reason) else reason

    def after_move(self, run: RunContext, origin: str, when: float) -> None:
        ralph_paths.update(run, "the run moved")
        if not self._flat and run.relative.startswith("tasks/"):
            self._open_round(run, when)

    def _open_round(self, run: RunContext, when: float) -> None:
        log, stem = EventLog.path, f"- {timestamp(when)} resume moved completed/→tasks/ round=".encode()
        if stem in run.folder.read_bytes(log, 4 * NARRATIVE_LIMIT):
            return
        narrative = rewrite.read_whole(run.site, NARRATIVE)
        number, heading = rounds.opening(
            narrative, ralph_history.resume_reason(run) or "resume", when, run.policy.language
        )
        line = stem + b"%d\n" % number
        if heading and run.folder.has_file(NARRATIVE):
            change = Change(NARRATIVE, narrative, narrative + heading, log, line, whole=True)
            write = partial(rewrite.rewrite, run.site, change)
        else:
            write = partial(appends.append_lines, run.folder, log, line)
        run.perform("repair", f"opened round {number}", "the run was resumed", write, NARRATIVE)

    def run_chores(self, run: RunContext) -> None:
        finished = run.state.life == "finished"
        if not run.policy.relocate and finished != self.in_completed(run.relative):
            verb, side = ("finish", "outside") if finished else ("reopen", "inside")
            message = f"it is {run.state.status} but lies {side} completed/, and relocation is off"
            fix = "Move it by hand, or set relocate = true." if finished else f"Run `runclerk run {verb}` on it."
            run.report("misplaced", ".", message, fix)
        elif not finished and not self._flat and "/" not in run.relative:
            run.report("misplaced", ".", "it lies at the top, but the others are in tasks/", "Move it into tasks/.")
        # A move mends the hints by itself.
        if (stale := dict(run.state.extra).get("stale")) and finished == self.in_completed(run.relative):
            ralph_paths.report_or_mend(run, stale)
        if run.narrative is None:
            return
        found = rounds.parse(run.narrative)
        sections = [item.heading for item in found] or [
            item.text for item in markdown.headings(run.narrative) if item.level == 2
        ]
        shown = {"rounds": str(len(found) or ""), "latest": words(sections[-1])[:200] if sections else ""}
        run.state = run.state._replace(extra=(*run.state.extra, *shown.items()))
        for item in found if finished else found[:-1]:
            if item.result is None and not item.is_empty:
                fix = "Add its result; `runclerk run note --result` does so for the last round. This blocks nothing."
                run.report("round-without-result", NARRATIVE, f"round {item.number} has no result", fix)
        self._check_history(run, found)

    def _check_history(self, run: RunContext, found: list[rounds.Round]) -> None:
        """A round that has its result may grow, but what it said must stay."""
        created, memo = dict(run.state.extra)["created"], run.site.memo.get("rounds") or {}
        known = dict(memo.get("closed", {})) if memo.get("created") == created and not run.mode.fix else {}
        if not found and not memo:
            return
        if not (run.mode.fix or run.has_waited(run.mtime_of(NARRATIVE) or 0, min(1, run.policy.progress_quiet))):
            return  # An editor may be halfway through saving it.
        first = {str(item.number): item for item in reversed(found)}
        edited = [
            number
            for number, (size, sha) in known.items()
            if number not in first or first[number].digest(limit=size)[1] != sha
        ]
        for number in edited:
            message = f"round {number} was edited after it had its result"
            fix = "Put its text back and add the correction to the current round, or accept it with `doctor --fix`."
            run.report("history-rewritten", NARRATIVE, message, fix)
        for item in found:
            if item.result is not None and (number := str(item.number)) not in edited:
                # An open last line may yet turn into a machine line, and be moved.
                known[number] = list(first[number].digest(end=first[number].text.rfind(b"\n") + 1))
        run.remember(rounds={"created": created, "closed": known} if known else None)

    def workspace_chores(self, context: PassContext, runs: Sequence[Summary]) -> OverviewSpec:
        for name in context.top.names():
            if name.startswith(f"{_REMNANT}RALPH-"):
                with context.guard("move it to migrated/", name):
                    self._shelve(context, name)
            elif not (name in _KNOWN or name.startswith(".") or self.is_run_name(".", name)):
                fix = "Move it into a task's folder, or out of the workspace."
                context.report("unknown-entry", name, "Ralph has no use for this at the top of its workspace", fix)
        count = len(context.top.subfolders("migrated"))
        remnants = (
            f"{count} migrated remnant{'s' * (count != 1)}; `runclerk prune` lists those that can go",
            f"{count} 个迁移残骸；`runclerk prune` 列出可删除的",
        )
        project = _project_name(context.top, runs)
        slug = re.sub(r"[^a-z0-9]+", "-", project.lower()).strip("-") or "unknown-project"  # As jj names the file.
        return _OVERVIEW._replace(
            pointers=[*_OVERVIEW.pointers, *([("migrated", remnants)] if count else [])],
            project=project,
            outside=[(f"~/.jj-flow/memory/{slug}.md", ("hot memory", "热层知识"))] if project else [],
        )

    def _shelve(self, context: PassContext, name: str) -> None:
        status, target = context.top.stat(name), f"migrated/{name.removeprefix(_REMNANT)}"
        if status is None or not context.top.has_folder(name):
            return
        if context.top.stat(target):
            raise Problem("collision", context.top.path_of(name), f"{target} exists too", "Rename one of the two.")
        if not context.policy.relocate:
            context.report("misplaced", name, "it belongs in migrated/, and relocation is off", "Move it by hand.")
        elif refusal := context.checkout.refusal("relocate", context.top.path):
            context.report("misplaced", name, f"it belongs in migrated/, but {refusal}", "Move it by hand.")
        elif context.has_waited(changed_at(status), context.policy.relocate_after):
            with context.top.child(name) as folder:
                listing = scan(folder, None)
            if context.is_from_git(f"{name}/{min(listing.files, default='.')}"):
                return
            rules = ignore_rules.rules_for_move(context, name, target, listing, completing=True)

            def write() -> None:
                ignore_rules.keep(context, rules)
                undo.note(context.top, shelved=target, origin=name, at=context.now)
                with undo.noting_mtimes(context.top, ".", "migrated"):
                    moves.move(context.top, name, target)

            context.perform("relocate", f"moved {name} to {target}", "it is a migrated remnant", write, target)

    def finish(self, run: RunContext) -> None:
        self._declare(run, "COMPLETED")

    def finish_as(self, run: RunContext, status: str) -> None:
        if status == "failed":
            raise RunclerkError("jj-flow has no status for a failed task; use --status abandoned")
        self._declare(run, status.upper())

    def reopen(self, run: RunContext) -> None:
        self._declare(run, "IN_PROGRESS")

    def _declare(self, run: RunContext, status: str) -> None:
        values: dict[tuple[str, ...], Any] = {("status",): status}
        if "updated_at" in run.load_table(_STATE):
            values["updated_at",] = timestamp(run.now)
        set_fields(run, _STATE, values)

    def prunable(self, context: PassContext, runs: Sequence[Summary]) -> Iterator[Prunable]:
        return ralph_history.prunable_remnants(context.top, runs)


def _project_name(top: Folder, runs: Sequence[Summary]) -> str:
    """jj's key for the project, or else the name of the folder that holds `.workflow/ralph`."""
    keys = (run.extra["project"] for run in runs if run.extra.get("project"))
    project, inside, _ = top.path.rpartition("/.workflow/ralph")
    return min(keys, default=os.path.basename(project) if inside else "")


def _is_of_tasks_dialect(top: Folder, task: str) -> bool:
    has_text_log = task.startswith("completed/") and top.has_file(f"{task}/{EventLog.path}")
    return (task.startswith("tasks/") or has_text_log) and not top.has_file(f"{task}/{JsonEventLog.path}")


def _awaits_finalize(run: Run, document: dict[str, Any]) -> bool:
    """jj's archive gate sets COMPLETED. Once such a run is in completed/, jj no longer asks for its `finalize`."""
    if document["status"] != "COMPLETED" or base.field_at(document, ("gates", "archive")) != "PASS":
        return False
    if archived_at := document.get("last_archived_at") or base.field_at(document, ("archive", "archived_at")):
        return ralph_history.gated_since(run, str(archived_at))
    return not document.get("archive_history")


def _taken_out_at(run: Run) -> float | None:
    """When the run's folder was renamed out of completed/, if that was the last change to both."""
    completed, renamed = run.top.stat("completed"), os.fstat(run.folder.descriptor).st_ctime
    return renamed if completed and abs(completed.st_mtime - renamed) < _ONE_RENAME else None


def _state(document: dict[str, Any], declared_at: float | None) -> RunState:
    status = words(document.get("status")) or "unknown"
    title, phase = words(document.get("title")), words(document.get("phase"))
    return RunState(status, "finished" if status in ("COMPLETED", "ABANDONED") else "active", title, phase, declared_at)

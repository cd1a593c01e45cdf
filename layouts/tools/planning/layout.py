"""planning-with-files: `.planning/<name>/`, finished when every phase of its plan is complete."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress

from runclerk.layouts.base import Layout, OverviewSpec
from runclerk.layouts.custom import Custom
from runclerk.layouts.places import Look
from runclerk.layouts.progress import phases
from runclerk.layouts.specs import SPECS
from runclerk.layouts.tools.plain.layout import remove_marker
from runclerk.model import markdown, waits
from runclerk.model.context import PassContext, RunContext
from runclerk.model.run import Run
from runclerk.model.state import RunState, Summary, words
from runclerk.schemas.errors import RunclerkError
from runclerk.storage import decoding, modes
from runclerk.storage.folder import Folder, changed_at, is_inside, joined
from runclerk.storage.writes import replace
from runclerk.storage.writes.sidecar import fingerprint

_PLAN = SPECS["planning"].plan_file
_MARKER = str(SPECS["planning"].marker_file)
_POINTER = ".active_plan"
_BAD_ENDS = (b"failed", b"abandoned")
"""What the marker holds for a plan that did not end well."""
_SOONEST_RECHECK = 5
"""Seconds. No event in the newest plan shows when another has become newer."""
_TOP_PLAN_RECHECK = 60
"""Seconds. That plan lies outside this workspace, so its changes raise no event here."""
_REOPENED = ".state/reopened"
"""The file with the digest of a complete plan that `run reopen` made active.

It is needed because the plan itself is never written.
"""
_GSD_FOLDERS = frozenset({
    "codebase", "phases", "quick", "milestones", "workstreams", "research", "debug", "todos",
    "notes", "seeds", "spikes", "sketches", "threads", "intel", "graphs",
})  # fmt: skip


def has_plans(root: Folder, folder: str) -> bool:
    """Return whether planning-with-files may be using this `.planning` folder.

    A new subfolder counts, unless GSD has one of that name or keeps a project in it.
    """
    gsds = {*_GSD_FOLDERS, *gsd_projects(root, folder)}
    names = (name for name in root.subfolders(folder) if not name.startswith("."))
    return any(
        name not in gsds or root.has_file(joined(folder, f"{name}/{_PLAN}")) for name in names
    )


def gsd_projects(root: Folder, folder: str) -> list[str]:
    """Return the subfolders of a `.planning` in which GSD keeps a project, as with GSD_PROJECT."""
    signs = ("PROJECT.md", "ROADMAP.md")
    return [
        name
        for name in root.subfolders(folder)
        if name not in _GSD_FOLDERS
        and any(
            os.access(root.path_of(joined(folder, f"{name}/{sign}")), os.F_OK) for sign in signs
        )
    ]


def may_be_gsds(root: Folder, folder: str) -> bool:
    """Return whether this `.planning` shows no sign of planning-with-files, so may be GSD's.

    GSD begins with the bare folder. An unreadable folder gives False, so that it becomes a
    workspace and is reported.
    """
    with suppress(PermissionError):
        return not (has_plans(root, folder) or root.has_file(joined(folder, _POINTER)))
    return False


def _plan_time(top: Folder, name: str) -> int:
    """Return the mtime by which the tool picks a plan when none is named.

    Return 0 if the folder holds no plan.
    """
    with suppress(PermissionError):
        if top.has_file(f"{name}/{_PLAN}") and (status := top.stat(name)):
            return status.st_mtime_ns
    return 0


def plan_state(plan: bytes, declared_at: float) -> RunState:
    """Return the state that the plan's phases alone give."""
    title = words(phases.title(plan))
    found = phases.read(plan)
    if not found:
        return RunState("unknown", "unknown", title, "", declared_at)
    open_phases = [phase.name for phase in found if not phase.closed]
    progress = len(found) - len(open_phases), len(found)
    if open_phases:
        return RunState(
            "in_progress", "active", title, words(open_phases[0]), declared_at, progress=progress
        )
    return RunState("complete", "finished", title, "", declared_at, progress=progress)


class Planning(Layout):
    """planning-with-files, with a folder for each plan."""

    spec = SPECS["planning"]
    home_comes_first = True
    has_groups = True
    guards_folder_mtime = True
    finish_moves = True

    def __init__(self) -> None:
        self._in_use = self._newest = ""

    def find(self, root: Folder, *, thorough: bool) -> Iterable[str]:
        yield from super().find(root, thorough=thorough)
        if root.has_file(_POINTER):
            yield "."

    def survey(self, context: PassContext, look: Look) -> list[str]:
        self._in_use = self._pointer(context.top)
        matters = context.settings.relocate and not self._in_use
        self._newest = self._newest_plan(context.top) if matters else ""
        return super().survey(context, look)

    def _newest_plan(self, top: Folder) -> str:
        names = sorted(name for name in top.subfolders() if self.is_run_name(".", name))
        return max(names, key=lambda name: _plan_time(top, name), default="")

    def _pointer(self, top: Folder) -> str:
        """Return the name of the plan that `.active_plan` names; empty if there is no such folder.

        The tool then takes the newest plan.
        """
        text = b"".join(decoding.narrowed([top.read_bytes(_POINTER)]))
        name = os.fsdecode(markdown.split_bom(text)[1]).strip().rstrip("/").rpartition("/")[2]
        return name if is_inside(name) and top.stat(name) else ""

    def notices(self, folder: str, name: str) -> bool:
        return name == _POINTER

    def context(self) -> object:
        return self._in_use, self._newest

    def read(self, run: Run) -> RunState | None:
        declared_at = run.mtime_of(_PLAN)
        if declared_at is None:
            return None
        plan = run.text(_PLAN)
        state = plan_state(run.markdown(_PLAN), declared_at)
        marked_at = run.mtime_of(_MARKER)
        if marked_at:
            said = run.text(_MARKER).strip()
            status = said.decode() if said in _BAD_ENDS else "done"
            if declared_at <= marked_at + waits.WRITTEN_TOGETHER:
                # The marker ends a plan with open phases too. That is what it is for.
                state = state._replace(overrules_tasks=True)
            return state._replace(
                status=status, life="finished", phase="", declared_at=max(declared_at, marked_at)
            )
        if (
            _REOPENED in run.listing.files
            and run.text(_REOPENED).strip() == fingerprint(plan).encode()
        ):
            return state._replace(status="reopened", life="active")
        return state

    def refuses_move(self, run: RunContext) -> str | None:
        named = self._pointer(run.top)
        if named:
            return f"{_POINTER} names it" if named == run.id else None
        # Plans appear and folder times change between listings of the runs, so the stored `_newest`
        # serves only to rule a plan out.
        own = _plan_time(run.top, run.relative)
        if run.mode.force_move or own < _plan_time(run.top, self._newest):
            return None
        # runclerk's own write in another plan advances that folder's time for a moment, so the
        # rival must have been unchanged for a second.
        rival = self._newest_plan(run.top)
        if own < _plan_time(run.top, rival):
            status = run.top.stat(rival)
            if status and status.st_ctime < run.now - 1:
                return None
        run.wake_at(run.now + max(run.settings.relocate_after, _SOONEST_RECHECK))
        return f"it is the newest plan and {_POINTER} names none, so it is the one in use"

    def workspace_chores(self, context: PassContext, runs: Sequence[Summary]) -> OverviewSpec:
        return OverviewSpec(
            resume=(
                (
                    "Pick a plan below. Read its `task_plan.md`, "
                    "the last 30 lines of `progress.md`, then `findings.md`."
                ),
                (
                    "在下表选一个计划：依次读 `task_plan.md`、"
                    "`progress.md` 的最后 30 行和 `findings.md`。"
                ),
            ),
            pointers=[(_POINTER, ("names the plan in use", "当前计划")), *OverviewSpec().pointers],
            neighbours=self._plan_at_top(context),
        )

    def _plan_at_top(self, context: PassContext) -> list[Summary]:
        """Return a summary of the plan beside `.planning`, if there is one.

        An agent that reads this overview should know of that plan, which may be the live one.
        """
        path = f"../{_PLAN}"
        content = None
        if context.top.path.endswith(f"/{self.home}"):
            # Its own workspace reports what is wrong with it.
            with suppress(OSError, RunclerkError):
                content = context.top.read(path)
        if content is None:
            return []
        context.wake_at(context.now + _TOP_PLAN_RECHECK)
        changed = changed_at(content.status)
        state = plan_state(b"".join(decoding.narrowed([content.data])), changed)
        shown = {"id": path}
        row = Summary(
            "..", state.status, state.life, state.title, state.phase, "", True, 1, changed, 0, shown
        )
        return [row._replace(narrative=_PLAN, denied=modes.denied_by(content.status, context.top))]

    def finish(self, run: RunContext) -> None:
        if run.state.life != "finished" or self._pointer(run.top) == run.id:
            self.finish_as(run, "completed")

    def check_finish(self, run: RunContext, status: str) -> None:
        if self._pointer(run.top) == run.id:
            raise RunclerkError(
                f"{_POINTER} names this plan, so it is in use; switch to another plan first"
            )

    def finish_as(self, run: RunContext, status: str) -> None:
        self.check_finish(run, status)
        if run.folder.has_file(_MARKER):
            with run.folder.keeping_mtime():
                remove_marker(run, _MARKER)
        replace.create(
            run.open_folder, _MARKER, b"" if status == "completed" else f"{status}\n".encode()
        )

    def reopen(self, run: RunContext) -> None:
        plan = run.text(_PLAN)
        found = phases.read(run.markdown(_PLAN))
        if found and all(phase.closed for phase in found):
            replace.replace(
                run.open_folder,
                _REOPENED,
                run.folder.read(_REOPENED),
                fingerprint(plan).encode() + b"\n",
            )
        with run.folder.keeping_mtime():
            remove_marker(run, _MARKER)


class PlanningRoot(Custom):
    """planning-with-files, with its three files at a project's top."""

    spec = SPECS["planning-root"]

    def read(self, run: Run) -> RunState | None:
        state = super().read(run)
        if state is None:
            return None
        by_phases = plan_state(run.markdown(self.plan_file), run.last_change)
        return by_phases._replace(title=by_phases.title or state.title, extra=state.extra)

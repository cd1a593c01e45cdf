"""The layout of DevLoop.

Each `data/companies/<company>/projects/<project>/` is a workspace, with runs by unit.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from runclerk.layouts import overview_spec, places
from runclerk.layouts.base import GroupedLayout, Groups, OverviewSpec
from runclerk.layouts.places import Look
from runclerk.layouts.specs import SPECS
from runclerk.layouts.tools.devloop.project_logs import (
    LEDGERS,
    STREAM,
    Ledgers,
    finish_rolling,
    roll_stream_log,
)
from runclerk.model.context import PassContext
from runclerk.model.run import Run
from runclerk.model.state import RunState, Summary, words
from runclerk.storage.folder import Folder, changed_at, joined

if TYPE_CHECKING:
    from runclerk.commands.eject.plan import Plan

_LEVELS = SPECS["devloop"].places[0].split("/")
_ABOVE = ("*", "*/*")
_COLUMNS = (overview_spec.RUN, overview_spec.STATE, overview_spec.ARTIFACTS, overview_spec.CHANGED)


def _level_of(path: str) -> int:
    """Return how many of `_LEVELS` the path ends in."""
    parts = path.split("/")
    for count in range(min(len(_LEVELS), len(parts)), 0, -1):
        tail = zip(_LEVELS, parts[-count:], strict=False)
        if all(level in ("*", part) for level, part in tail):
            return count
    return 0


def _is_project(root: Folder, path: str) -> bool:
    signs = (joined(path, name) for name in ("units", "integration/runs"))
    try:
        return root.has_file(joined(path, "project.json")) and any(map(root.has_folder, signs))
    except PermissionError:
        return False


def _unit_statuses(document: Any) -> dict[str, str]:
    """Return each unit's status by name, from what units.json holds.

    That file has no published shape: it is a list of units or a table of them, maybe under `units`.
    """
    units = document.get("units", document) if isinstance(document, dict) else document
    if isinstance(units, list):
        names = ("id", "unitId", "unit_id", "name")
        tables = [unit for unit in units if isinstance(unit, dict)]
        units = {
            next((str(unit[key]) for key in names if key in unit), ""): unit for unit in tables
        }
    if not isinstance(units, dict):
        return {}
    return {
        name: words(unit.get("status") if isinstance(unit, dict) else unit)
        for name, unit in units.items()
    }


class DevLoop(GroupedLayout):
    spec = SPECS["devloop"]

    def __init__(self) -> None:
        self._compress = False
        self._rolling = False
        self._ledgers = Ledgers()

    def find(self, root: Folder, *, thorough: bool) -> Iterable[str]:
        level = _level_of(root.path)
        if level == len(_LEVELS) or _is_project(root, "."):
            return ["."]
        whole = "/".join(_LEVELS)
        patterns = ["/".join(_LEVELS[level:]), whole]
        if thorough:
            patterns += [f"{above}/{whole}" for above in _ABOVE]
        found = [
            project
            for pattern in dict.fromkeys(patterns)
            for project in places.glob_folders(root.subfolders, pattern)
        ]
        if found or not thorough:
            return found
        # A copy or a mount of part of the tree has lost the names above it.
        tails = (
            places.glob_folders(root.subfolders, "/".join(_LEVELS[start:]))
            for start in range(1, len(_LEVELS))
        )
        return [project for projects in tails for project in projects if _is_project(root, project)]

    def expects(self, root: Folder) -> bool:
        level = _level_of(root.path)
        return (
            level > 1
            or root.has_folder("data/companies")
            or (level == 1 and root.has_folder("companies"))
        )

    def survey(self, context: PassContext, look: Look) -> list[str]:
        self._compress = context.load_table("project.json").get("compressOldRuns") is True
        self._rolling = context.settings.roll_stream_log
        return super().survey(context, look)

    def notices(self, folder: str, name: str) -> bool:
        return folder == "." and (
            name in ("project.json", "units.json", *LEDGERS) or (self._rolling and name == STREAM)
        )

    def defaults(self) -> dict[str, Any]:
        return {**super().defaults(), "compress": self._compress}

    def read(self, run: Run) -> RunState:
        extra = (("group", run.relative.split("/")[-3]),)
        loaded = run.load(self.state_files[0])
        if loaded is None:
            return RunState("running", "active", extra=extra)
        status = words(loaded[0].get("status")) if isinstance(loaded[0], dict) else ""
        return RunState(
            status or "finished", "finished", "", "", changed_at(loaded[1].status), extra
        )

    def default_row(self, relative: str, path: str) -> Mapping[str, Any]:
        if relative.startswith("units/"):
            return {"produced_by": "Tester"}
        return {"produced_by": "BugTriager" if path == "triage.json" else "Integrator"}

    def workspace_chores(self, context: PassContext, runs: Sequence[Summary]) -> OverviewSpec:
        for ledger in LEDGERS:
            with context.guard("check it", ledger):
                self._ledgers.check(context, ledger)
        with context.guard("roll it", STREAM):
            finish_rolling(context)
            if context.settings.roll_stream_log:
                roll_stream_log(context)
        statuses = {}
        with context.guard("read it", "units.json", reading=True):
            loaded = context.load("units.json")
            statuses = _unit_statuses(loaded and loaded[0])
        counts: dict[str, int] = {}
        for run in runs:
            group = run.relative.split("/")[-3]
            counts[group] = counts.get(group, 0) + 1
        folders = [
            *places.glob_folders(context.top.subfolders, "units/*"),
            *places.glob_folders(context.top.subfolders, "integration"),
        ]
        names = [folder.rpartition("/")[2] for folder in folders]
        rows = [
            (name, folder, [statuses.get(name, ""), str(counts.get(name, 0))])
            for name, folder in zip(names, folders, strict=True)
        ]
        return OverviewSpec(
            resume=(
                (
                    "Pick a unit below. Read its `spec.json`, "
                    "then the `result.json` of its latest run."
                ),
                "在下表选一个单元：先读其 `spec.json`，再读最近一次运行的 `result.json`。",
            ),
            active=_COLUMNS,
            finished=_COLUMNS,
            pointers=[
                ("project.json", ("the project", "项目")),
                ("timeline.ndjson", ("the timeline", "时间线")),
                ("bugs.ndjson", ("the bug ledger", "缺陷台账")),
            ],
            groups=Groups(
                ("Units", "单元"), [("Unit", "单元"), ("Status", "状态"), ("Runs", "运行数")], rows
            ),
        )

    def plan_eject(self, plan: "Plan") -> None:
        from runclerk.layouts.tools.devloop import eject

        eject.add_steps(plan)

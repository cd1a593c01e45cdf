"""Ultimate Harness: runs by mission, under `.harness/missions/<mission>/runs/`."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from runclerk.layouts import overview_spec
from runclerk.layouts.base import Column, GroupedLayout, Groups, OverviewSpec
from runclerk.layouts.specs import SPECS
from runclerk.layouts.tools.harness import audit_log
from runclerk.layouts.tools.harness.audit_log import AUDIT_LOG
from runclerk.layouts.tools.harness.mission_files import RESULT, began_after, keep_generated_files
from runclerk.model import waits
from runclerk.model.context import PassContext, RunContext
from runclerk.model.run import Run
from runclerk.model.state import RunState, Summary, words
from runclerk.schemas.text import timestamp
from runclerk.storage.folder import Folder, changed_at
from runclerk.storage.listing import IGNORED_FOLDERS

if TYPE_CHECKING:
    from runclerk.commands.eject.plan import Plan

_SESSION = SPECS["harness"].state_files[0]
_COLUMNS = (
    overview_spec.RUN,
    Column("runtime", ("Runtime", "运行时")),
    overview_spec.STATE,
    overview_spec.ARTIFACTS,
    overview_spec.CHANGED,
)
_OUTPUTS = SPECS["harness"].output_patterns


class Harness(GroupedLayout):
    spec = SPECS["harness"]

    def find(self, root: Folder, *, thorough: bool) -> Iterable[str]:
        yield from super().find(root, thorough=thorough)
        if root.has_file("project.yaml") and root.has_folder("missions"):
            yield "."

    def notices(self, folder: str, name: str) -> bool:
        return folder.startswith("missions/") and name.endswith((".json", ".yaml"))

    def read(self, run: Run) -> RunState | None:
        session: dict[str, Any] = {}
        result: dict[str, Any] = {}
        declared_at = None
        for path, schema, fields in (
            (_SESSION, "harness-session", session),
            (RESULT, "harness-result", result),
        ):
            loaded = run.load(path)
            if loaded:
                document = loaded[0]
                if isinstance(document, dict) and isinstance(document.get("status"), str):
                    document["status"] = document["status"].strip().lower()
                run.check(path, document, schema)
                fields.update({key: value for key, value in document.items() if value is not None})
                declared_at = changed_at(loaded[1].status)
        if session.get("status") != "planned" and began_after(session, result):
            # A retry under the same id. The result is the earlier attempt's until this one ends.
            result = {}
        if (result or session).get("status") == "planned":
            return None
        group = ("group", run.relative.split("/")[1])
        if declared_at is None:
            # The tool writes the prompt before it says whether this is a dry run.
            is_quiet = run.listing.files and run.has_waited(run.last_change, waits.HALF_WRITTEN)
            return RunState("unknown", "unknown", extra=(group,)) if is_quiet else None
        # The session calls blocked runs `succeeded`, so it never decides.
        status = result.get("status", "running")
        extra = {
            "started_at": result.get("started_at")
            or session.get("started_at")
            or timestamp(declared_at),
            "finished_at": result.get("finished_at", ""),
            "runtime": result.get("runtime") or session.get("runtime", ""),
        }
        life = "active" if status == "running" else "finished"
        return RunState(status, life, "", "", declared_at, (group, *extra.items()))  # type: ignore[arg-type]

    def is_output(self, path: str) -> bool:
        return path in _OUTPUTS

    def after_move(self, run: RunContext, origin: str, when: float) -> None:
        audit_log.note_run(run, "relocate", when, f"moved {origin} to {run.relative}")

    def run_chores(self, run: RunContext) -> None:
        audit_log.note_compression(run)

    def workspace_chores(self, context: PassContext, runs: Sequence[Summary]) -> OverviewSpec:
        with context.guard("write to it", AUDIT_LOG):
            audit_log.finish_repair(context)
        by_mission: dict[str, list[Summary]] = {
            name: [] for name in context.top.subfolders("missions")
        }
        for run in runs:
            by_mission.get(run.extra.get("group") or run.relative.split("/")[1], []).append(run)
        rows = []
        for mission, members in by_mission.items():
            folder = f"missions/{mission}"
            keep_generated_files(context, folder, members)
            packet, verification, promotion = (
                context.load_table(f"{folder}/{name}.yaml")
                for name in ("mission", "verification", "promotion")
            )
            cells = (
                packet.get("title") or packet.get("name"),
                verification.get("status"),
                promotion.get("decision"),
            )
            rows.append((mission, folder, [*map(words, cells), str(len(members))]))
        headings = [
            ("Mission", "任务"),
            ("Title", "标题"),
            ("Verification", "验证"),
            ("Promotion", "晋升"),
            ("Runs", "运行数"),
        ]
        return OverviewSpec(
            resume=(
                (
                    "Pick a mission below. Read its `mission.yaml`, "
                    "then the `runtime-result.yaml` of its latest run."
                ),
                (
                    "在下表选一个任务：先读其 `mission.yaml`，"
                    "再读最近一次运行的 `runtime-result.yaml`。"
                ),
            ),
            active=_COLUMNS,
            finished=_COLUMNS,
            pointers=[
                ("project.yaml", ("the project", "项目")),
                (AUDIT_LOG, ("the audit log", "审计日志")),
            ],
            groups=Groups(("Missions", "任务"), headings, rows),
        )

    def note_actions(self, context: PassContext) -> None:
        for action in context.actions:
            if action.job == "restore" and isinstance(context, RunContext):
                audit_log.note_run(context, action.job, action.time, action.detail)

    def side_folders(self, top: Folder) -> Iterable[str]:
        pending = top.subfolders()
        while pending:
            parts = (folder := pending.pop()).split("/")
            holds_runs = parts[0] == "missions" and parts[2:] in (["runs"], ["completed"])
            is_checkout = parts[0] == "sandboxes" and parts[2:] == ["worktree"]
            if not (holds_runs or is_checkout or parts[-1] in IGNORED_FOLDERS):
                yield folder
                pending += (f"{folder}/{name}" for name in top.subfolders(folder))

    def plan_eject(self, plan: "Plan") -> None:
        from runclerk.layouts.tools.harness import eject

        eject.add_steps(plan)

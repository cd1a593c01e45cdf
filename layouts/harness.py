"""Ultimate Harness: runs by mission, under `.harness/missions/<mission>/runs/`."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from runclerk.layouts import base, harness_audit
from runclerk.layouts.base import Column, GroupedLayout, Groups, OverviewSpec
from runclerk.layouts.builtin import SPECS
from runclerk.layouts.harness_audit import AUDIT_LOG
from runclerk.layouts.harness_derived import RESULT, began_after, keep_derived_files
from runclerk.model.context import PassContext, RunContext
from runclerk.model.reader import HALF_WRITTEN_GRACE
from runclerk.model.run import Run
from runclerk.model.state import RunState, Summary, words
from runclerk.schemas.text import counted, timestamp
from runclerk.storage import git
from runclerk.storage.folder import Folder, changed_at
from runclerk.storage.listing import IGNORED_FOLDERS

_SESSION = SPECS["harness"].state_files[0]
_COLUMNS = (base.RUN, Column("runtime", ("Runtime", "运行时")), base.STATE, base.ARTIFACTS, base.CHANGED)
_OUTPUTS = SPECS["harness"].output_patterns
_PACKED = tuple(f"missions/*/{place}/*/{name}.gz" for place in ("runs", "completed") for name in _OUTPUTS)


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
        for path, schema, fields in ((_SESSION, "harness-session", session), (RESULT, "harness-result", result)):
            if loaded := run.load(path):
                document = loaded[0]
                if isinstance(document, dict) and isinstance(document.get("status"), str):
                    document["status"] = document["status"].strip().lower()
                run.check(path, document, schema)
                fields.update({key: value for key, value in document.items() if value is not None})
                declared_at = changed_at(loaded[1].status)
        if session.get("status") != "planned" and began_after(session, result):
            result = {}  # A retry under the same id. The result is the earlier attempt's until this one ends.
        if (result or session).get("status") == "planned":
            return None
        group = ("group", run.relative.split("/")[1])
        if declared_at is None:  # The tool writes the prompt before it says whether this is a dry run.
            settled = run.listing.files and run.has_waited(run.last_change, HALF_WRITTEN_GRACE)
            return RunState("unknown", "unknown", extra=(group,)) if settled else None
        status = result.get("status", "running")  # The session calls blocked runs `succeeded`, so it never decides.
        extra = {
            "started_at": result.get("started_at") or session.get("started_at") or timestamp(declared_at),
            "finished_at": result.get("finished_at", ""),
            "runtime": result.get("runtime") or session.get("runtime", ""),
        }
        life = "active" if status == "running" else "finished"
        return RunState(status, life, "", "", declared_at, (group, *extra.items()))  # type: ignore[arg-type]

    def is_output(self, path: str) -> bool:
        return path in _OUTPUTS

    def after_move(self, run: RunContext, origin: str, when: float) -> None:
        harness_audit.note_run(run, "relocate", when, f"moved {origin} to {run.relative}")

    def run_chores(self, run: RunContext) -> None:
        harness_audit.note_compression(run)

    def workspace_chores(self, context: PassContext, runs: Sequence[Summary]) -> OverviewSpec:
        with context.guard("write to it", AUDIT_LOG):
            harness_audit.finish_repair(context)
        by_mission: dict[str, list[Summary]] = {name: [] for name in context.top.subfolders("missions")}
        for run in runs:
            by_mission.get(run.extra.get("group") or run.relative.split("/")[1], []).append(run)
        rows = []
        for mission, members in by_mission.items():
            folder = f"missions/{mission}"
            keep_derived_files(context, folder, members)
            packet, verification, promotion = (
                context.load_table(f"{folder}/{name}.yaml") for name in ("mission", "verification", "promotion")
            )
            cells = packet.get("title") or packet.get("name"), verification.get("status"), promotion.get("decision")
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
                "Pick a mission below. Read its `mission.yaml`, then the `runtime-result.yaml` of its latest run.",
                "在下表选一个任务：先读其 `mission.yaml`，再读最近一次运行的 `runtime-result.yaml`。",
            ),
            active=_COLUMNS,
            finished=_COLUMNS,
            pointers=[("project.yaml", ("the project", "项目")), (AUDIT_LOG, ("the audit log", "审计日志"))],
            groups=Groups(("Missions", "任务"), headings, rows),
        )

    def note_actions(self, context: PassContext) -> None:
        for action in context.actions:
            if action.job == "restore" and isinstance(context, RunContext):
                harness_audit.note_run(context, action.job, action.time, action.detail)

    def side_folders(self, top: Folder) -> Iterable[str]:
        pending = top.subfolders()
        while pending:
            parts = (folder := pending.pop()).split("/")
            holds_runs = parts[0] == "missions" and parts[2:] in (["runs"], ["completed"])
            is_checkout = parts[0] == "sandboxes" and parts[2:] == ["worktree"]
            if not (holds_runs or is_checkout or parts[-1] in IGNORED_FOLDERS):
                yield folder
                pending += (f"{folder}/{name}" for name in top.subfolders(folder))

    def doctor_checks(self, context: PassContext) -> None:
        """The tool puts untracked files into the next run's diff.patch, so compressed output should be ignored."""
        repository, top = git.repository_of(context.top.path), context.top
        if repository is None:
            return
        rules: list[str] = []
        exposed: list[str] = []
        tracked = repository.tracked_under(top.path)
        for pattern in _PACKED:
            folders, _, name = pattern.rpartition("/")
            candidates = (f"{folder}/{name}" for folder in base.glob_folders(top.subfolders, folders))
            paths = [top.path_of(path) for path in candidates if top.has_file(path)]
            if unignored := set(paths) - tracked - (repository.ignored(paths) if paths else set()):
                rules.append(repository.rule_for(top.path, pattern))
                exposed += unignored
        if rules and context.mode.fix:
            detail = f"added {counted(len(rules), 'rule')} to .git/info/exclude"
            write = partial(repository.exclude, rules, top.path)
            context.perform("repair", detail, "runclerk's files were not ignored", write, gate="none")
        elif rules:
            example = min(exposed).removeprefix(f"{top.path}/")
            message = f"git does not ignore {counted(len(exposed), 'file')} of runclerk's, such as {example}"
            fix = "Run `runclerk doctor --fix`, or they enter the next run's diff.patch."
            context.report("unignored", ".", message, fix)

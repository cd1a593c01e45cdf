"""The overview of a Ralph workspace."""

import os
import re
from collections.abc import Sequence

from runclerk.layouts.overview_spec import ARTIFACTS, CHANGED, STATE, TITLE, Column, OverviewSpec
from runclerk.model.state import Summary
from runclerk.storage.folder import Folder

_TASK = Column("run", ("Task", "任务"))
_OVERVIEW = OverviewSpec(
    resume=(
        (
            "Pick a task below. Read the last 30 lines of its `progress.md`, "
            "then the current part of its `task_plan.md`."
        ),
        "恢复顺序：本文件 → 活跃任务 `progress.md` 最后 30 行 → `task_plan.md` 的 `### 当前`。",
    ),
    active=(
        _TASK,
        TITLE,
        STATE,
        Column("gate_set", ("Gate set", "档")),
        Column("latest", ("Latest round", "最近一轮")),
        ARTIFACTS,
        CHANGED,
    ),
    finished=(
        _TASK,
        TITLE,
        Column("status", ("Result", "结果")),
        Column("rounds", ("Rounds", "轮次")),
        Column("archived", ("Last archived", "最后归档")),
        ARTIFACTS,
        CHANGED,
    ),
    pointers=(
        ("business-map.json", ("the capability map", "能力地图")),
        ("completed", ("finished tasks", "已完成的任务")),
        ("archive", ("read-only 1.0 snapshots", "1.0 只读快照")),
    ),
)


def overview(top: Folder, runs: Sequence[Summary]) -> OverviewSpec:
    """Return what the overview of this workspace shows."""
    count = len(top.subfolders("migrated"))
    remnants = (
        f"{count} migrated remnant{'s' * (count != 1)}; `runclerk prune` lists those that can go",
        f"{count} 个迁移残骸；`runclerk prune` 列出可删除的",
    )
    project = _project_name(top, runs)
    # As jj names the file.
    slug = re.sub(r"[^a-z0-9]+", "-", project.lower()).strip("-") or "unknown-project"
    pointers = list(_OVERVIEW.pointers)
    if count:
        pointers.append(("migrated", remnants))
    return _OVERVIEW._replace(
        pointers=pointers,
        project=project,
        outside=[(f"~/.jj-flow/memory/{slug}.md", ("hot memory", "热层知识"))] if project else [],
    )


def _project_name(top: Folder, runs: Sequence[Summary]) -> str:
    """Return jj's key for the project, or else the name of the folder with `.workflow/ralph`."""
    keys = (run.extra["project"] for run in runs if run.extra.get("project"))
    project, inside, _ = top.path.rpartition("/.workflow/ralph")
    return min(keys, default=os.path.basename(project) if inside else "")

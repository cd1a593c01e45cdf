"""Whole workspaces in the forms that jj-flow and Ultimate Harness write, with a run in
each state.
"""

import json

from support import write
from support.layouts import harness_run, moment, put

GATES = ("analyze", "plan", "deliver", "accept", "archive")
DELIVERED = [
    "gate analyze=PASS phase=PLAN status=IN_PROGRESS",
    "gate plan=PASS phase=DELIVER status=IN_PROGRESS",
    "deliver-attempt improved=true source=explicit iteration=1 unchanged=0 "
    "signal=behavior-local:beds_dug",
    "gate deliver=PASS phase=ACCEPT status=IN_PROGRESS",
]
ARCHIVED = [
    *DELIVERED,
    "gate accept=PASS phase=ACCEPT status=IN_PROGRESS",
    "archive soft status=COMPLETED (resumable)",
]
RESUMED = [
    *ARCHIVED,
    "setRunStatus COMPLETED→IN_PROGRESS reason=种错了地方",
    "rollbackPhase ARCHIVE→ACCEPT reason=wrong bed",
    "rollbackPhase ACCEPT→DELIVER reason=dig another",
    "deliver-attempt improved=false source=explicit iteration=2 unchanged=1 signal=hit a root",
]
TASKS = {
    "blocked": (
        "BLOCKED",
        "DELIVER",
        [*DELIVERED[:2], "setRunStatus IN_PROGRESS→BLOCKED reason=no spade"],
    ),
    "paused": ("PAUSED", "PLAN", [DELIVERED[0], "setRunStatus IN_PROGRESS→PAUSED reason=rain"]),
    "resumed": ("IN_PROGRESS", "DELIVER", RESUMED),
    "dropped": ("ABANDONED", "ANALYZE", ["setRunStatus IN_PROGRESS→ABANDONED reason=too shady"]),
    "done": ("COMPLETED", "ARCHIVE", ARCHIVED),
    "twice": ("COMPLETED", "ARCHIVE", [*RESUMED, *ARCHIVED[2:]]),
}
PROSE = "- user_correction: the beans go by the fence\n- failed_must: REQ-001 sun all day\n"


def _machine_lines(name):
    init, *rest = (
        f"- {moment(minute)} {event}\n"
        for minute, event in enumerate([f"init RALPH-{name}-20260101", *TASKS[name][2]])
    )
    return [
        init,
        "- intensity: standard\n",
        "- max_iterations: 20\n",
        "- knowledge_refs: (none)\n",
        *rest,
    ]


def _state(name, version, run_id):
    status, phase, _ = TASKS[name]
    passed = len(GATES) if status == "COMPLETED" else GATES.index(phase.lower())
    return {
        "schema_version": f"jj-flow/ralph-run/{version}",
        "run_id": run_id,
        "title": f"Plant the {name} bed",
        "phase": phase,
        "status": status,
        "goal": "Beans by June",
        "scope": {"in": [], "out": []},
        "assumptions": [],
        "iteration": 1,
        "max_iterations": 20,
        "intensity": "standard",
        "tasks": [],
        "gates": {
            gate: "PASS" if place < passed else "PENDING" for place, gate in enumerate(GATES)
        },
        "intervention_needed": None,
        "capability_ids": [],
        "created_at": moment(0),
        "updated_at": moment(30),
        **({"last_archived_at": moment(30)} if status == "COMPLETED" else {}),
    }


def _text(document):
    return json.dumps(document, indent=2, ensure_ascii=False) + "\n"


def _old_run(folder, name):
    refs = {
        "analyze": "analyze.md",
        "plan": "plan.md",
        "acceptance": "acceptance.md",
        "progress": "progress.md",
    }
    put(folder, {path: f"# {kind}\n\nBeans.\n" for kind, path in refs.items()})
    state = _state(name, "1.0", f"RALPH-{name}-20260101") | {"artifact_refs": refs}
    put(
        folder,
        {
            "run.json": _text(state),
            "progress.md": f"# Progress\n\n{''.join(_machine_lines(name))}{PROSE}",
        },
    )


def _task(root, name, container, *, lines_in_narrative=True):
    place = f"{container}/task-{name}".removeprefix("./")
    hint, lines = f".workflow/ralph/{place}", _machine_lines(name)
    state = _state(name, "1.2", f"task-{name}") | {
        "last_archive_path": hint,
        "handoff": {"path": f"{hint}/.state"},
        "artifact_refs": {"plan": "task_plan.md", "handoff_ref": f"{hint}/.state/handoff.json"},
    }
    if not lines_in_narrative:
        write(
            root / place / ".state/events.jsonl",
            "".join(json.dumps({"line": line[:-1]}) + "\n" for line in lines),
        )
        # jj 0.2 does not fix these when it moves a run.
        state["handoff"]["path"] = f".workflow/ralph/task-{name}/.state"
        state["last_archive_path"] = f".workflow/ralph/completed/task-{name}"
    narrative = f"# Progress\n\n{''.join(lines) if lines_in_narrative else ''}{PROSE}"
    put(
        root / place,
        {".state/run.json": _text(state), "progress.md": narrative, "task_plan.md": "# Plan\n"},
    )


def _shared_files(root):
    empty_map = {
        "schema_version": "jj-flow/ralph-business-map/1.0",
        "updated_at": moment(0),
        "capabilities": [],
    }
    return put(
        root,
        {
            "business-map.json": empty_map,
            "archive/2026-01-01-done/progress.md": _machine_lines("done")[0],
        },
    )


def ralph_1_0(root):
    for name in TASKS:
        _old_run(root / f"RALPH-{name}-20260101", name)
    return _shared_files(root)


def ralph_flat(root, *, migrated=False):
    """After `jj ralph migrate`, the machine lines are still in progress.md."""
    for name, (status, _, _) in TASKS.items():
        container = "completed" if status in ("COMPLETED", "ABANDONED") else "."
        _task(root, name, container, lines_in_narrative=migrated)
        if migrated:
            _old_run(root / f"migrated/RALPH-{name}-20260101", name)
    write(root / "index.md", "# Ralph 工作区索引\n")
    return _shared_files(root)


def ralph_tasks(root):
    """Finished runs among the live ones, and remnants at the top."""
    for name in TASKS:
        _task(root, name, "tasks")
        _old_run(root / f".migrated-RALPH-{name}-20260101", name)
    return _shared_files(root)


def harness(root):
    """A mission with each kind of result, a dry run, and last a killed run.

    Its generated files are up to date.
    """
    top = put(
        root / ".harness",
        {"project.yaml": "schema_version: uh.project.v0\n", "audit/events.ndjson": ""},
    )
    mission = put(
        top / "missions/weed",
        {"mission.yaml": "schema_version: uh.mission.v0\nname: Weed the beds\n"},
    )
    harness_run(mission, "dry", 0, session="planned")
    rows = []
    for number, status in enumerate(["blocked", "cancelled", "failed", "passed", None], 1):
        run = harness_run(mission, f"run-{number}", 2 * number, status)
        ending = {"finished_at": moment(2 * number + 1)} if status else {}
        rows.append(
            {
                "run_id": run.name,
                "started_at": moment(2 * number),
                **ending,
                "status": status or "running",
            }
        )
        if status:
            write(mission / "runtime-result.yaml", (run / "runtime-result.yaml").read_bytes())
    index = {
        "schema_version": "uh.runs-index.v0",
        "runs": [row | {"runtime": "codex"} for row in rows],
    }
    latest = {"schema_version": "uh.latest-run.v0", **rows[-1]}
    put(mission, {"runs/index.json": _text(index).rstrip(), "latest.json": _text(latest).rstrip()})
    return root

"""Ralph by its workspace document: notes, rounds, path hints, dialects, and what
`prune` may offer.
"""

import json
import re

import pytest
from support import write
from support.layouts import assert_still, found, gate, json_lines, load, names, put, ralph_run

from runclerk.layouts.progress import rounds

ROUND = "## Round 1 · 2026-01-01 · Dig\n\n### Result\n- Status: COMPLETED (all beds dug)\n"


@pytest.fixture
def ralph(tmp_path):
    folder = tmp_path.resolve() / "My Shop/.workflow/ralph"
    folder.mkdir(parents=True)
    return folder


def test_iterations_and_rollbacks_are_numbered_within_their_round():
    narrative = b"## Round 1 \n### Iteration 7\n- old\n## Round 2\n"
    calls = [
        [("goal", "g")], [("note", "a")], [("note", "b"), ("verify", "v")], [("next", "n")],
        [("note", "c")], [("failed_must", "REQ-1")],
        [("over_claimed", "o"), ("finding", "F-002")], [("verify", "w")],
        [("failed_must", "REQ-2"), ("evidence_class", "diff-only")],
    ]  # fmt: skip
    for notes in calls:
        narrative += rounds.entries(narrative, notes, "en")
    assert narrative.decode().partition("## Round 2\n\n")[2].split("\n\n") == [
        "### Goal\n- g",
        "### Iteration 1\n- a\n- b\n- Verified: v\n- Next: n",
        "### Iteration 2\n- c",
        "### ⟲ Rollback 1\n- failed_must: REQ-1\n- over_claimed: o\n- → findings.md **F-002**",
        "### Iteration 3\n- Verified: w",
        "### ⟲ Rollback 2\n- failed_must: REQ-2\n- failed_evidence_class: diff-only\n",
    ]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("COMPLETED (archive_history[1])", "COMPLETED (archive_history[1])"),
        ("COMPLETED（a \\| b）", "COMPLETED（a \\| b）"),
        ("COMPLETED", "COMPLETED (all beds dug)"),
        ("BLOCKED (rain)", "COMPLETED (all beds dug)"),
    ],
)
def test_a_result_cell_is_not_overwritten_with_less(cell, expected):
    def narrative(result):
        rows = (
            "| 2 | 2026-01-02 | Sow | PAUSED (frost) | F-009 |\n"
            f"| 1 | 2026-01-01 | Dig | {result} |  |\n"
        )
        table = (
            "<!-- rounds:begin -->\n| a | b | c | d | e |\n|-|-|-|-|-|\n"
            f"{rows}<!-- rounds:end -->\n"
        )
        return f"{table}{ROUND}## Round 2 · 2026-01-02 · Sow\n".encode()

    assert rounds.with_table(narrative(cell), "en") == narrative(expected)


@pytest.mark.parametrize("result", ["completed", "Completed, all beds dug"])
def test_a_result_cell_agrees_with_its_round_in_any_letter_case(result):
    row = "| 1 | 2026-01-01 | Dig | COMPLETED (archive_history[1]) |  |\n"
    table = f"<!-- rounds:begin -->\n| a | b | c | d | e |\n|-|-|-|-|-|\n{row}<!-- rounds:end -->\n"
    narrative = f"{table}## Round 1 · 2026-01-01 · Dig\n### Result\n- {result}\n".encode()
    assert rounds.with_table(narrative, "en") == narrative


def test_a_resumed_rounds_heading_gives_the_reason(clerk, ralph):
    line = "- 2026-01-02T00:00:00Z setRunStatus COMPLETED→IN_PROGRESS reason=wrong bed\n"
    used = f"{line}- 2026-01-02T00:00:01Z resume moved completed/→tasks/ round=1\n"
    ralph_run(ralph / "completed/task-narrative", progress=ROUND + line)
    put(ralph_run(ralph / "completed/task-log", progress=ROUND), {".state/events.log": line})
    put(ralph_run(ralph / "completed/task-used", progress=ROUND), {".state/events.log": used})
    clerk.sync(ralph)
    topics = {
        run.name: rounds.parse((run / "progress.md").read_bytes())[1].topic
        for run in ralph.glob("tasks/*")
    }
    assert topics == {"task-narrative": "wrong bed", "task-log": "wrong bed", "task-used": "resume"}


def test_a_run_that_a_gate_completed_waits_for_finalize(clerk, ralph):
    gated, line = (
        {"gates": {"archive": "PASS"}},
        "- 2026-01-02T00:00:00Z gate archive=PASS status=COMPLETED\n",
    )
    ralph_run(ralph / "tasks/task-gated", "COMPLETED", **gated)
    ralph_run(
        ralph / "tasks/task-again",
        "COMPLETED",
        line,
        **gated,
        last_archived_at="2026-01-01T00:00:00Z",
    )
    ralph_run(
        ralph / "tasks/task-final",
        "COMPLETED",
        line,
        **gated,
        last_archived_at="2026-01-02T00:00:01Z",
    )
    waiting = clerk.sync(ralph)["waiting"]
    assert names(ralph / "completed") == ["task-final"]
    assert len(waiting) == 2 and all("jj ralph finalize" in item["reason"] for item in waiting)
    clerk.run("run", "finish", ralph / "tasks/task-gated")
    assert names(ralph / "tasks") == ["task-again"]


def test_gate_lines_that_came_from_the_remnant_do_not_free_it(clerk, ralph):
    for name in ("moved", "rows", "used"):
        write(ralph / f"migrated/RALPH-{name}-20260101/progress.md", gate(1).replace("\n", "\r\n"))
    ralph_run(ralph / "tasks/task-moved", progress=gate(1))
    put(
        ralph_run(ralph / "tasks/task-rows"),
        {".state/events.jsonl": json.dumps({"line": gate(1).strip()})},
    )
    put(ralph_run(ralph / "tasks/task-used"), {".state/events.log": gate(1) + gate(1, 9)})
    assert [item["path"] for item in clerk.json("prune", ralph)] == [
        str(ralph / "migrated/RALPH-used-20260101")
    ]


def test_a_stray_task_at_the_top_does_not_change_the_dialect(clerk, ralph):
    ralph_run(ralph / "tasks/task-a", progress=gate(1))
    ralph_run(ralph / "completed/task-back")
    ralph_run(ralph / "task-stray", progress=gate(2))
    assert found(clerk.sync(ralph)["findings"], ralph) == [("misplaced", "task-stray")]
    assert names(ralph / "tasks") == ["task-a", "task-back"] and not list(
        ralph.rglob("events.jsonl")
    )
    # A run that has jj's JSON log keeps it, or its metrics would be lost.
    put(ralph, {"task-stray/.state/events.jsonl": "", "task-stray/progress.md": gate(3)})
    clerk.sync(ralph)
    assert [row["line"] for row in json_lines(ralph / "task-stray/.state/events.jsonl")] == [
        gate(3).strip()
    ]


def test_the_overview_names_the_project_and_its_hot_memory(clerk, ralph):
    for fields, name, slug in (
        ({}, "My Shop", "my-shop"),
        ({"project_key": "till"}, "till", "till"),
    ):
        ralph_run(ralph / "tasks/task-a", **fields)
        clerk.sync(ralph)
        text = (ralph / "index.md").read_text()
        assert f"\n# Runs · {name}\n" in text and f"`~/.jj-flow/memory/{slug}.md`" in text


def test_stale_path_hints_are_reported_and_fixed(clerk, ralph):
    old = ".workflow/ralph/tasks/task-a"
    run = ralph_run(
        ralph / "completed/task-a",
        "COMPLETED",
        last_archive_path=old,
        handoff={"path": f"{old}/.state"},
    )
    before = (run / ".state/run.json").read_text()
    assert found(clerk.sync(ralph)["findings"], ralph) == [
        ("stale-path", "completed/task-a/.state/run.json")
    ]
    assert load(run / ".state/run.json")["last_archive_path"] == old
    assert clerk.json("doctor", ralph, "--fix") == []
    assert (run / ".state/run.json").read_text() == re.sub("/tasks/", "/completed/", before)
    assert_still(clerk, ralph)

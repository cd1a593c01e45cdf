"""A run is finished only if nothing in it says otherwise, however its files were saved."""

import os

import pytest
from support import age, make_run, write
from support.layouts import plan, put
from support.projects import rows_in
from support.repositories import sync

from runclerk.storage import documents

GSD = {".planning/PROJECT.md": "", ".planning/ROADMAP.md": "- [x] **Phase 2: B**\n- [ ] Phase 1\n"}
SHIPPED = {".planning/milestones/v1-ROADMAP.md": "- [x] Phase 1\n- [x] Phase 3\n"}
RALPH = {".ralph/fix_plan.md": "- [x] a\n- [ ] b\n"}
TRACK = {"conductor/tracks/a/plan.md": "- [x] a\n"}
LISTED = "- [x] **Track: A** [link](./tracks/a/)\n"


def phase(number, **files):
    built = {"01-PLAN": "plan", "01-SUMMARY": "built", **files}
    return GSD | {f".planning/phases/{number}-a/{name}.md": text for name, text in built.items()}


def verified(text):
    return phase("02", **{"02-VERIFICATION": text})


def kiro(text):
    return {".kiro/specs/a/tasks.md": text}


CASES = {
    "ralph gave up": (RALPH | {".ralph/status.json": {"status": "completed"}}, "stalled"),
    "ralph hit a limit": (RALPH | {".ralph/status.json": {"status": "stopped"}}, "stalled"),
    "ralph is done": (
        {".ralph/fix_plan.md": "- [x] a\n", ".ralph/status.json": {"status": "completed"}},
        "finished",
    ),
    "a box without an id": (kiro("- [x] 1. a\n- [ ] Fix it\n"), "idle"),
    "an optional box": (kiro("- [x] 1. a\n- [ ]* 2. b\n- [ ]\\* 3. c\n"), "finished"),
    "an empty box": ({".specify/a": "", "specs/a/tasks.md": "- [x] T001 a\n- [] T002\n"}, "idle"),
    "utf-16": (kiro("- [x] 1. a\n".encode("utf-16")), "finished"),
    "utf-16 added": (kiro(b"- [x] 1. a\n" + "- [ ] 2. b\n".encode("utf-16-le")), "bad-encoding"),
    "windows-1252": (kiro("- [x] 1. Thé\n".encode("cp1252")), "bad-encoding"),
    "unverified": (phase("01"), "idle"),
    "closed by the roadmap": (phase("02"), "finished"),
    "halted": (phase("02", **{"01-SUMMARY": "---\nstatus: halted\n---\n"}), "idle"),
    "a plan in lower case": (phase("02", **{"02-plan": "open"}), "idle"),
    "verified": (phase("01", **{"01-verification": "---\nstatus: complete\n---\n"}), "finished"),
    "gaps": (verified("**Status:** ⚠️ gaps_found\n"), "idle"),
    "no verdict": (verified("# Report\n"), "idle"),
    "a gsd project": (
        {name.replace(".planning", ".planning/shop"): text for name, text in phase("02").items()},
        "finished",
    ),
    "a shipped phase": (phase("03") | SHIPPED, "finished"),
    "a number used again": (phase("01") | SHIPPED, "idle"),
    "a comment": ({".omo/plans/a.md": "## TODOs\n- [x] 1. a\n# c\n- [ ] 2a. b\n"}, "idle"),
    "a later wave": ({".omo/plans/a.md": "## TODOs\n- [x] 1. a\n## B\n- [ ] 2. b\n"}, "idle"),
    "bad front matter": ({"docs/plans/a.md": "---\na: b: c\nstatus: x\n---\n- [x] a\n"}, "idle"),
    "a status line": ({"docs/plans/a.md": "**Status:** In progress\n- [x] a\n"}, "idle"),
    "a ticked track": (TRACK | {"conductor/tracks.md": LISTED}, "finished"),
    "with an open task": (
        {"conductor/tracks/a/plan.md": "- [ ] a\n", "conductor/tracks.md": LISTED},
        "idle",
    ),
    "unreadable tracks": (TRACK | {"conductor/tracks.md": b"\xe9\n"}, "idle"),
    "a checklist": ({".planning/a/Task_Plan.md": "# A\n- [x] a\n- [x] b\n"}, "finished"),
    "that says otherwise": ({".planning/a/task_plan.md": "Status: pending\n- [x] a\n"}, "idle"),
    "an open phase": ({"runs/a/DONE": "", "runs/a/task_plan.md": plan("done", "pending")}, "idle"),
    "nothing ticked": ({"runs/a/DONE": "", "runs/a/task_plan.md": "- [ ] a\n"}, "idle"),
    "nothing to tick": ({"runs/a/DONE": "", "runs/a/task_plan.md": "## Phase 1\n"}, "finished"),
    "another case": ({"runs/a/PROGRESS.md": "", "runs/a/Run.json": {"status": "error"}}, "failed"),
}


@pytest.mark.parametrize("name", CASES)
def test_what_keeps_a_run_open(clerk, tmp_path, name):
    files, expected = CASES[name]
    age(put(tmp_path, {"go.mod": "", **files}), 600)
    (row,) = rows_in(clerk, tmp_path)
    if expected == "bad-encoding":
        assert (row["finished"], row["findings"]) == (False, 1)
    else:
        assert row["activity"] == expected


def test_a_retry_under_an_old_marker_is_open(clerk, workspace):
    marker = write(make_run(workspace / "a") / "DONE")
    assert rows_in(clerk, workspace)[0]["finished"]
    os.utime(marker, (1, 1))
    assert not rows_in(clerk, workspace)[0]["finished"]


def test_a_person_may_finish_a_run_with_open_tasks(clerk, workspace):
    clerk.configure(relocate=False)
    run = make_run(workspace / "a", "done", **{"task_plan.md": plan("complete", "pending")})
    assert "only 1 of its 2 tasks" in rows_in(clerk, workspace)[0]["why"]
    clerk.run("run", "finish", run)
    assert rows_in(clerk, workspace)[0]["finished"]


def test_a_plain_run_that_only_its_plan_finishes_moves_when_asked(clerk, workspace):
    run = put(workspace / "a", {"progress.md": "", "task_plan.md": plan("complete")})
    assert "only its plan" in sync(clerk, workspace)["stays"][0]["reason"] and run.exists()
    clerk.run("run", "finish", run)
    assert (workspace / "completed/a").exists()


def test_the_runs_in_a_group_are_listed_and_stay_there(clerk, tmp_path):
    specs = ("completed/2025/oars", "v2/rudder", "keel")
    put(tmp_path, {f".kiro/specs/{name}/requirements.md": "" for name in specs})
    put(tmp_path, {"go.mod": "", ".kiro/specs/v2/notes.md": "", "runs/a/progress.md": ""})
    put(tmp_path / "runs", {"v2/a/DONE": "", "job/out.log": "", "job/step/progress.md": ""})
    sync(clerk, tmp_path / "runs")
    found = {row["path"][len(str(tmp_path)) :]: row["finished"] for row in rows_in(clerk, tmp_path)}
    assert found == {
        "/.kiro/specs/completed/2025/oars": True,
        "/.kiro/specs/v2/rudder": False,
        "/.kiro/specs/keel": False,
        "/runs/a": False,
        "/runs/job": False,
        "/runs/v2/a": True,
    }
    assert os.listdir(tmp_path / "runs/v2") == ["a"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{\n// why\n"a": 1}', "no comments, and there is one at line 2"),
        ('{"a": [1,]}', "trailing comma"),
        ('{"a": 1,\n}', "trailing comma"),
        ("{'a': 1}", "double quotes"),
        ('{"a": ', "ends too soon"),
    ],
)
def test_a_refusal_of_json_says_what_is_wrong(text, cause):
    with pytest.raises(ValueError, match=cause):
        documents.parse("run.json", text.encode())


def test_a_narrative_in_utf_16_is_read_and_gets_no_note(clerk, workspace):
    text = "# Thé\r\nneedle\r\n".encode("utf-16")
    run = make_run(workspace / "a", **{"Progress.md": text})
    shown = clerk.json("show", run)
    assert (shown["title"], shown["narrative"]) == ("Thé", ["# Thé", "needle"])
    assert clerk.run("grep", "needle", run).stdout == "a:Progress.md:2:needle\n"
    assert "UTF-16" in clerk.run("run", "note", run, "more", code=1).stderr
    assert (run / "Progress.md").read_bytes() == text

"""`run finish` with a status, several runs or an age, and the options of `run reopen`, `note` and
`archive`.
"""

import time

import pytest
from support import DAY, age, git, make_run, snapshot, write
from support.layouts import harness_run, load, names, octopus_run, plan, put, ralph_run, statuses


def test_old_runs_are_finished_together_and_stay_old(clerk, workspace):
    age(make_run(workspace / "old"), 40 * DAY)
    age(put(workspace / "bare", {"notes.txt": "no state file"}), 40 * DAY)
    age(make_run(workspace / "passed", "passed"), 40 * DAY)
    make_run(workspace / "fresh")
    command = ("run", "finish", "--older-than", "30d", "--status", "abandoned", workspace)
    assert (
        clerk.run(*command, "--dry-run").stdout.count("Would finish") == 2
        and not (workspace / "completed").exists()
    )
    assert clerk.run(*command).stdout.count("(abandoned)") == 2
    runs = {run["id"]: run for run in clerk.json("runs", workspace)}
    assert [runs[name]["status"] for name in ("old", "bare", "passed", "fresh")] == [
        "abandoned", "abandoned", "passed", "running",
    ]  # fmt: skip
    assert all(time.time() - runs[name]["last_change"] > 39 * DAY for name in ("old", "bare"))


def test_one_refusal_does_not_stop_the_other_runs(clerk, tmp_path):
    closed = octopus_run(tmp_path / "runs/a")
    task = ralph_run(tmp_path / ".workflow/ralph/tasks/task-a")
    idea = put(tmp_path / ".planning/idea", {"task_plan.md": plan("pending")})
    assert (
        "cannot be marked"
        in clerk.run("run", "finish", closed, task, idea, "--status", "abandoned", code=1).stderr
    )
    assert statuses(clerk, tmp_path) == {
        "a": ("active", False),
        "task-a": ("ABANDONED", True),
        "idea": ("abandoned", True),
    }


@pytest.mark.parametrize("options", [(), ("--status", "failed"), ("--status", "abandoned")])
def test_a_dry_run_refuses_what_the_real_one_does(clerk, tmp_path, options):
    shapes = {
        "json": {"state_file": "job.json", "failed_values": ["FAILED"], "finished_values": ["ok"]},
        "yaml": {"state_file": "job.yaml"},
        "marked": {"marker_file": "END"},
        "bare": {},
    }
    top = put(tmp_path / "shop", {".planning/.active_plan": "in-use"})
    clerk.configure([{"path": str(top / name), "layout": name} for name in shapes], shapes)
    runs = [
        *(
            put(top / name / "a", {"job.json": {"status": "on"}, "job.yaml": "status: going"})
            for name in shapes
        ),
        *(
            put(top / ".planning" / name, {"task_plan.md": plan("pending")})
            for name in ("in-use", "other")
        ),
        put(top / "openspec/changes/a", {"tasks.md": "- [ ] one"}),
        harness_run(top / ".harness/missions/m", "a", 1),
        octopus_run(top / "octopus/a"),
        ralph_run(top / ".workflow/ralph/tasks/task-a"),
        make_run(top / "runs/a"),
        put(top / "runs/broken", {"run.json": {"status": 1}}),
    ]
    before = snapshot(top)
    dry = clerk.run("run", "finish", *runs, *options, "--dry-run", code=1)
    assert snapshot(top) == before
    real = clerk.run("run", "finish", *runs, *options, code=1)
    assert dry.stderr == real.stderr
    assert dry.stdout.count("Would finish") == real.stdout.count("Finished") > 0


def test_a_reopened_failure_is_completed_only_on_request(clerk, workspace):
    run = make_run(workspace / "a", "timeout")
    clerk.run("run", "reopen", run, "--reason", "one more try")
    assert "· one more try" in (run / "progress.md").read_text()
    assert "(timeout)" in clerk.run("run", "finish", run).stdout
    clerk.run("run", "finish", run, "--status", "completed")
    assert load(workspace / "completed/a/run.json") == {"status": "completed"}


def test_a_custom_layout_is_given_only_its_own_words(clerk, workspace):
    shape = {"state_file": "job.json", "finished_values": ["Shipped"], "failed_values": ["FAILED"]}
    clerk.configure([{"path": str(workspace), "layout": "jobs"}], {"jobs": shape})
    state = write(workspace / "a/job.json", {"status": "building"})
    assert (
        "failed_values" in clerk.run("run", "finish", "a", "--status", "abandoned", code=1).stderr
    )
    clerk.run("run", "finish", "a", "--status", "failed")
    assert load(state) == {"status": "FAILED"}


def test_a_rollback_as_the_ralph_document_spells_it(clerk, workspace):
    run = ralph_run(workspace / "tasks/task-a", progress="## 轮次 1 · 2026-08-25 · 表单\n")
    options = (
        "--failed-must",
        "REQ-1",
        "--evidence-class",
        "diff-only",
        "--over-claimed",
        "o",
        "--finding",
        "F-002",
    )
    clerk.run("run", "note", run, "--rollback", *options)
    assert (run / "progress.md").read_text().splitlines()[2:] == [
        "### ⟲ 回滚 1",
        "- failed_must: REQ-1",
        "- failed_evidence_class: diff-only",
        "- over_claimed: o",
        "- → findings.md **F-002**",
    ]


def test_the_archive_commit_takes_a_message_and_leaves_the_tree_clean(clerk, tmp_path):
    project = tmp_path / "shop"
    run = octopus_run(project / "runs/a")
    write(project / "runs/.gitignore", "/*\n!/archive/\n")
    git(project, "init")
    git(project, "config", "user.name", "Test")
    git(project, "config", "user.email", "test@example.invalid")
    clerk.configure(relocate=False)
    clerk.run("run", "archive", run, "--commit", "--message", "[c2][iter-3] chore(runs): close")
    clerk.sync(project)
    assert git(project, "log", "--format=%H %s").split(" ", 1) == [
        load(run / "meta.json")["close_commit_sha"],
        "[c2][iter-3] chore(runs): close\n",
    ]
    assert git(project, "status", "--short") == "" and names(project / "runs/archive") == ["a.json"]

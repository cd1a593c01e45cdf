"""`doctor`, `prune` and `run finish|reopen|note|archive`, alone and beside a daemon."""

import gzip
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from support import (
    COMMAND,
    DAY,
    QUICK,
    age,
    contents,
    git,
    make_run,
    manifest_matches,
    rows,
    snapshot,
    wait_for,
    write,
)
from support.layouts import (
    OUTPUT,
    appending,
    devloop_project,
    found,
    gate,
    harness_run,
    live_codes,
    load,
    names,
    octopus_run,
    put,
    ralph_run,
)
from torture import launcher


@pytest.fixture(params=["alone", "beside a daemon"])
def begin(request, clerk):
    """Call with the root once it is built.

    The default waits apply, so only a command moves a run.
    """

    def start(root):
        clerk.configure([root], rescan_every="off")
        if request.param != "alone":
            clerk.start()

    return start


def assert_daemon_agrees(clerk, root, active, finished):
    if clerk.daemons:
        before = contents(root)
        wait_for(
            lambda: (
                (clerk.workspace()["active"], clerk.workspace()["finished"]) == (active, finished)
            )
        )
        clerk.wait_until_idle()
        assert contents(root) == before and live_codes(clerk) == []


def test_finish_and_reopen_a_ralph_task(clerk, workspace, begin):
    run = ralph_run(workspace / "tasks/task-a", updated_at="2026-01-01T00:00:00Z", goal="kept")
    write(run / "test.log", OUTPUT)
    keys = list(load(run / ".state/run.json"))
    begin(workspace)
    done = workspace / "completed/task-a"
    assert str(done) in clerk.run("run", "finish", "task-a").stdout
    state = load(done / ".state/run.json")
    assert (
        list(state) == keys
        and state["status"] == "COMPLETED"
        and state["updated_at"] > "2026-01-01T00:00:01"
    )
    assert_daemon_agrees(clerk, workspace, 0, 1)

    age(done, 15 * DAY)
    clerk.sync()
    assert (done / "test.log.gz").exists()
    clerk.run("run", "reopen", "task-a")
    assert (
        load(run / ".state/run.json")["status"] == "IN_PROGRESS"
        and (run / "test.log").read_text() == OUTPUT
    )
    assert "## Round 1 · " in (run / "progress.md").read_text() and manifest_matches(run)
    assert "(tasks/task-a/progress.md)" in (workspace / "index.md").read_text()
    assert_daemon_agrees(clerk, workspace, 1, 0)


def test_finish_and_reopen_plain_runs(clerk, workspace, begin):
    write(workspace / "bare/notes.txt", "no state file")
    write(workspace / "completed/marked/DONE", "all good")
    begin(workspace)
    clerk.run("run", "finish", "bare")
    clerk.run("run", "reopen", "marked")
    assert names(workspace / "completed") == ["bare"]
    assert (
        b"all good" in contents(workspace / "marked").values()
        and not (workspace / "marked/DONE").exists()
    )
    assert_daemon_agrees(clerk, workspace, 1, 1)


def test_what_cannot_be_done_is_refused_and_changes_nothing(clerk, tmp_path):
    harness = harness_run(tmp_path / ".harness/missions/m", "a", 0)
    devloop = put(devloop_project(tmp_path) / "units/u/runs/run-20260101-0000", {"result.json": {}})
    ralph = tmp_path / ".workflow/ralph"
    write(ralph_run(ralph / "task-bad") / ".state/run.json", "{")
    write(ralph / "RALPH-old/run.json", {"status": "PAUSED"})
    sound = ralph_run(ralph / "task-sound")
    clerk.sync(tmp_path)
    before = contents(tmp_path)
    refusals = [
        (("finish", harness), 1, "only the tool"),
        (("note", harness, "text"), 1, "adds no notes"),
        (("reopen", devloop), 1, "cannot be reopened"),
        (("finish", ralph / "task-bad"), 1, "does not parse"),
        (("note", ralph / "RALPH-old", "text"), 1, "jj ralph migrate"),
        (("archive", sound), 1, "run finish"),
        (("note", sound), 2, "nothing to note"),
        (("note", sound, "--verify", f"fine\n{gate(1)}"), 2, "machine line"),
        (("note", sound, "--note", "- 2026-01-01T09:00 then the gate passed"), 2, "machine line"),
        (("finish", sound, "--status", "failed"), 1, "--status abandoned"),
        (("note", sound, "2026-01-01T00:00:00Z step n=1"), 2, "machine line"),
    ]
    for arguments, code, cause in refusals:
        assert cause in " ".join(clerk.run("run", *arguments, code=code).stderr.split())
    assert contents(tmp_path) == before


def test_notes_go_to_the_current_round(clerk, workspace, begin):
    start = "## 轮次 1 · 2026-08-25 · 表单\n\nopen line"
    run = ralph_run(workspace / "tasks/task-a", progress=start)
    begin(workspace)
    kinds = ("goal", "correction", "rollback", "note", "verify", "next", "result")
    clerk.run(
        "run", "note", "task-a", *(word for kind in kinds for word in (f"--{kind}", f"the {kind}"))
    )
    assert "round 2" in clerk.run("run", "note", "task-a", "--round", "again").stdout
    assert (
        "round 2"
        in clerk.run("run", "note", "task-a", "--round", "its topic", "two\n## lines").stdout
    )
    assert re.sub(r"2 · \S+", "2 · DATE", (run / "progress.md").read_text()) == (
        f"{start}\n\n### 本轮目标\n- the goal\n- user_correction: the correction\n\n### ⟲ 回滚 1\n"
        "- the rollback\n"
        "\n### 迭代 1\n- the note\n- 验证：the verify\n- 下一步：the next\n"
        "\n### 本轮结果\n- the result\n"
        "\n## 轮次 2 · DATE · again\n\n### 本轮目标\n- its topic\n"
        "\n### 迭代 1\n- two\n    ## lines\n"
    )


def test_a_note_fixes_a_finished_runs_missing_result(clerk, workspace, begin):
    ralph_run(
        workspace / "completed/task-a", "COMPLETED", "## Round 1 · 2026-01-01 · x\n- did it\n"
    )
    begin(workspace)
    assert [finding["code"] for finding in clerk.sync()["findings"]] == ["round-without-result"]
    clerk.run("run", "note", "task-a", "--result", "shipped")
    assert clerk.sync()["findings"] == []


def test_notes_land_once_while_the_daemon_rewrites_the_file(clerk, workspace):
    clerk.configure(**QUICK | {"progress_quiet": "5ms"})
    run = ralph_run(workspace / "tasks/task-a", progress="## Round 1 · 2026-01-01 · x\n")
    clerk.start(workspace)
    with appending(run / "progress.md", gate) as writer, ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda number: clerk.run("run", "note", run, f"note {number}"), range(3)))
    wait_for(lambda: (run / ".state/events.log").read_text() == "".join(writer.lines))
    clerk.wait_until_idle()
    assert sorted((run / "progress.md").read_text().splitlines()[1:]) == [
        f"- note {number}" for number in range(3)
    ]


def test_archive_commits_the_bundle_alone(clerk, tmp_path, begin):
    git(tmp_path, "init")
    git(tmp_path, "config", "user.name", "Test")
    git(tmp_path, "config", "user.email", "test@example.invalid")
    git(tmp_path, "commit", "--allow-empty", "-m", "Start")
    head, runs = git(tmp_path, "rev-parse", "HEAD").strip(), tmp_path / ".octopus/runs"
    git(tmp_path, "add", write(tmp_path / "staged.txt", "someone's work"))
    for name in ("a", "b"):
        octopus_run(runs / name)
    begin(tmp_path)
    clerk.run("run", "archive", "a")
    assert git(tmp_path, "rev-parse", "HEAD").strip() == head
    clerk.run("run", "archive", "b", "--commit")

    assert git(tmp_path, "diff", "--name-only", head, "HEAD").split() == [
        ".octopus/runs/archive/b.json"
    ]
    assert git(tmp_path, "diff", "--name-only", "--cached").split() == ["staged.txt"]
    assert git(tmp_path, "log", "-1", "--format=%s") == "[b][iter-1] chore(runs): archive b\n"
    for name, commit in (("a", head), ("b", git(tmp_path, "rev-parse", "HEAD").strip())):
        meta = load(runs / f"completed/{name}/meta.json")
        assert (meta["state"], meta["close_commit_sha"]) == ("archived", commit) and meta[
            "closed_at"
        ]
        assert load(runs / f"archive/{name}.json")["meta"] == meta | {"close_commit_sha": head}
    assert len(clerk.json("prune")) == 2
    assert_daemon_agrees(clerk, runs, 0, 2)


def test_a_reopened_octopus_run_gets_a_new_bundle(clerk, workspace):
    run = octopus_run(workspace / "a")
    assert "--commit" in clerk.run("run", "archive", run, "--commit", code=1).stderr
    clerk.run("run", "finish", run)
    clerk.run("run", "reopen", run)
    assert load(run / "meta.json")["closed_at"] is None
    write(run / "working-notes.md", "a second attempt\n")
    clerk.run("run", "archive", run)
    assert load(workspace / "archive/a.json")["working_notes"] == "a second attempt\n"


def test_prune_deletes_only_remnants_whose_task_has_been_used(clerk, workspace, begin):
    ralph_run(workspace / "tasks/task-used", progress=gate(1))
    ralph_run(
        workspace / "tasks/task-fresh",
        progress="- 2026-01-01T00:00:00Z archive the old files later\n",
    )
    for name in ("used", "fresh", "orphan"):
        write(workspace / f"migrated/RALPH-{name}-20260101/plan.md", "x" * 1000)
    write(workspace / "archive/2026-01-01-used/plan.md")
    begin(workspace)
    before = snapshot(workspace / "migrated")
    offered = workspace / "migrated/RALPH-used-20260101"
    assert [(item["path"], item["size"]) for item in clerk.json("prune")] == [(str(offered), 1000)]
    with open(offered / "plan.md", "a"):
        assert "open for writing" in " ".join(clerk.run("prune", "--yes", code=1).stderr.split())
    assert snapshot(workspace / "migrated") == before
    assert "Deleted 1 folder" in clerk.run("prune", "--yes").stdout
    assert names(workspace / "migrated") == ["RALPH-fresh-20260101", "RALPH-orphan-20260101"]
    assert "2 migrated remnants" in (workspace / "index.md").read_text() and names(
        workspace / "archive"
    )


def test_doctor_lists_and_fix_accepts_only_what_a_person_may(clerk, workspace, begin):
    done = make_run(workspace / "completed/a", "done", gone="1", changed="2")
    write(workspace / "b/run.json", "[")
    begin(workspace)
    clerk.sync()
    (done / "gone").unlink()
    write(done / "changed", "3")
    clerk.sync()
    findings = clerk.json("doctor", code=1)
    assert all(
        list(finding) == ["code", "path", "message", "fix", "reading"] for finding in findings
    )
    assert [finding["code"] for finding in findings] == [
        "bad-state",
        "changed-after-finish",
        "missing",
    ]
    assert found(clerk.json("doctor", "--fix", code=1), workspace) == [("bad-state", "b/run.json")]
    assert "previous_sha" not in rows(done)["changed"] and manifest_matches(done)
    assert (workspace / "b/run.json").read_text() == "["
    if clerk.daemons:
        wait_for(lambda: live_codes(clerk) == ["bad-state"])


def test_doctor_names_the_line_of_a_secret_and_never_its_value(clerk, workspace):
    secrets = [
        "AKIA" + "Q7" * 8,
        "-----BEGIN RSA " + "PRIVATE KEY-----\\n" + "Qz4/" * 16,
        "sk-ant-" + "x9" * 12,
        "xoxb-" + "12" * 8,
    ]
    harmless = f"task-{'a' * 40}\nsk-learn and ghp_short\n{'0' * 64}\n"
    examples = (
        f"{secrets[1][:31]}\n...\n-----END RSA KEY-----\nghp_{'x' * 36}\nAKIA{'Q' * 9}EXAMPLE"
    )
    files = {
        "examples.md": examples,
        "notes.md": harmless + "".join(f"key = {secret}\n" for secret in secrets),
        "old.log.gz": gzip.compress(b"\n" * ((1 << 20) - 10) + secrets[0].encode()),
    }
    make_run(workspace / "a", **files)
    findings = clerk.json("doctor", workspace, code=1)
    lines = [
        (finding["path"].rpartition("/")[2], int(finding["message"].split()[1]))
        for finding in findings
    ]
    assert lines == [*(("notes.md", line) for line in (4, 5, 6, 7)), ("old.log.gz", (1 << 20) - 9)]
    assert not any(secret in str(findings) for secret in secrets)


def test_notes_given_at_once_each_open_a_round_of_their_own(clerk, workspace):
    run = make_run(workspace / "a", **{"progress.md": "# A\n"})
    gate, arguments = clerk.home / "gate", ["run", "note", str(run), "--round", "topic"]
    halted = launcher.command(match="^write .*progress.md", gate=gate)
    with subprocess.Popen([*halted, *arguments, "first"], env=clerk.environment) as first:
        wait_for(gate.exists)
        with subprocess.Popen([*COMMAND, *arguments, "second"], env=clerk.environment) as second:
            wait_for(lambda: second.poll() is not None or has_open(second, "notes.lock"))
            gate.unlink()
    assert first.returncode == second.returncode == 0
    assert re.findall(r"## Round (\d)|- (first|second)", (run / "progress.md").read_text()) == [
        ("1", ""), ("", "first"), ("2", ""), ("", "second"),
    ]  # fmt: skip


def has_open(process, name):
    return any(file.path.endswith(name) for file in psutil.Process(process.pid).open_files())

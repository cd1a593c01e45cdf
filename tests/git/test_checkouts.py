"""What git put there, the daemon leaves; and what git took away leaves no ghost."""

import os
import subprocess

from support import QUICK, contents, git, make_run, manifest_matches, rows, wait_for, write
from support.repositories import commit, listed, status, sync


def test_stale_tracked_manifests_and_overviews_are_left_after_a_checkout(clerk, workspace):
    project = workspace.parent
    git(project, "init")
    clerk.configure(**QUICK, hide_from_git=False)
    run = make_run(workspace / "a")
    sync(clerk, workspace)
    commit(project)
    git(project, "checkout", "-b", "stale")
    write(run / "unlisted", "text")
    make_run(workspace / "b")
    commit(project)
    git(project, "checkout", "main")
    clerk.configure(**QUICK)
    clerk.start(workspace)
    git(project, "checkout", "stale")
    wait_for(lambda: clerk.workspace()["active"] == 2)
    clerk.wait_until_idle()
    assert status(project) == []
    write(run / "new", "text")
    wait_for(lambda: manifest_matches(run) and "b/" in (workspace / "index.md").read_text())


def test_another_commits_version_of_a_finished_run_is_no_finding(clerk, workspace):
    project = workspace.parent
    git(project, "init")
    run = make_run(workspace / "completed/a", "done", result="first")
    commit(project)
    write(run / "result", "second")
    write(run / "more", "text")
    commit(project)
    sync(clerk, workspace)
    git(project, "checkout", "HEAD~1")
    assert sync(clerk, workspace)["findings"] == [] and manifest_matches(run)
    write(run / "result", "tampered")
    assert [finding["code"] for finding in sync(clerk, workspace)["findings"]] == [
        "changed-after-finish"
    ]


def test_a_checkout_leaves_no_leftover_manifests(clerk, workspace):
    project = workspace.parent
    git(project, "init")
    make_run(workspace / "moving", "done")
    commit(project)
    for name in ("gone", "valued", "stood-in"):
        make_run(workspace / name, **{"out/file": "text"})
    sync(clerk, workspace)
    commit(project)
    write(
        workspace / "valued/index.json",
        {"artifacts": [{**rows(workspace / "valued")["run.json"], "stage": "mine"}]},
    )
    write(workspace / "begun/index.json", {"schema_version": 1, "slug": "begun", "artifacts": []})
    git(project, "checkout", "HEAD~1")
    assert sorted(listed(clerk, workspace)) == ["begun", "moving", "valued"]
    with subprocess.Popen(["cat"], cwd=workspace / "stood-in", stdin=subprocess.PIPE):
        report = sync(clerk, workspace)
    assert "collision" not in str(report["findings"]) and os.listdir(workspace / "stood-in") == []
    assert not (workspace / "gone").exists() and (workspace / "moving/run.json").exists()
    assert {"valued/index.json", "begun/index.json"} <= contents(workspace).keys()


def test_a_mission_that_git_took_away_leaves_no_folder(clerk, tmp_path):
    git(tmp_path, "init")
    write(tmp_path / ".harness/project.yaml", "name: shop\n")
    commit(tmp_path)
    run = write(tmp_path / ".harness/missions/greet/runs/a/prompt.md", "Greet").parent
    commit(tmp_path)
    clerk.sync(tmp_path)
    git(tmp_path, "checkout", "HEAD~1")
    assert os.listdir(run) == ["index.json"]
    clerk.sync(tmp_path)
    assert os.listdir(tmp_path / ".harness/missions") == []


def test_the_quick_start_leaves_git_status_empty(clerk, workspace):
    project = workspace.parent
    git(project, "init")
    make_run(workspace / "a", **{"progress.md": "# A\n"})
    commit(project)
    clerk.start(workspace)
    wait_for(lambda: manifest_matches(workspace / "a") and (workspace / "index.md").exists())
    assert status(project) == []
    run = make_run(workspace / "b")
    wait_for(lambda: manifest_matches(run))
    git(project, "stash", "--include-untracked")
    assert status(project) == []
    wait_for(lambda: not (workspace / "b").exists())

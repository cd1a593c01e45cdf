"""Which runs count as lost, and roots that are only away."""

import os
import shutil
import subprocess

import pytest
from support import QUICK, git, make_run, wait_for, write
from support.prose import sync


def deleted(clerk):
    return [row["id"] for row in clerk.json("runs", "--deleted", code=0)]


def lost(clerk):
    return [row["id"] for row in clerk.json("status")["lost_runs"]]


@pytest.mark.parametrize("with_daemon", [False, True])
def test_only_a_run_whose_text_is_nowhere_else_is_lost(clerk, tmp_path, with_daemon):
    project, worktree = tmp_path.resolve() / "shop", tmp_path.resolve() / "elsewhere"
    make_run(project / "runs/committed", **{"progress.md": "In main\n"})
    git(project, "init")
    git(project, "add", ".")
    git(project, "commit", "-m", "A run")
    git(project, "worktree", "add", worktree, "-b", "work")
    make_run(worktree / "runs/on-its-branch", **{"progress.md": "In a branch\n"})
    git(worktree, "add", ".")
    git(worktree, "commit", "-m", "Another")
    for checkout in (project, worktree):
        make_run(checkout / "runs/copied", **{"progress.md": "In both\n"})
    make_run(worktree / "runs/staged", **{"progress.md": "Only staged: use tantivy\n"})
    git(worktree, "add", "runs/staged")
    clerk.configure([project], **QUICK)
    clerk.sync()
    if with_daemon:
        clerk.start()
    assert lost(clerk) == []
    git(project, "worktree", "remove", "--force", worktree)
    assert deleted(clerk) == ["staged"]
    wait_for(lambda: lost(clerk) == ["staged"])
    assert "1 run was deleted" in clerk.run("status", code=None).stdout
    found = clerk.run("grep", "--history", "tantivy").stdout
    assert found == "staged:progress.md@1:1:Only staged: use tantivy\n"
    clerk.run("restore", "on-its-branch")
    clerk.run("restore", "staged")
    assert deleted(clerk) == lost(clerk) == []


@pytest.mark.parametrize("with_daemon", [False, True])
def test_a_dismissed_deletion_keeps_its_text_and_hides_no_later_one(clerk, workspace, with_daemon):
    run = make_run(workspace / "a", **{"notes.md": "First\n"})
    clerk.configure([workspace], **QUICK)
    clerk.sync()
    if with_daemon:
        clerk.start()
    shutil.rmtree(run)
    wait_for(lambda: lost(clerk) == ["a"])
    assert clerk.json("dismiss", "a", code=0)["path"] == str(run)
    clerk.sync()
    assert (lost(clerk), deleted(clerk)) == ([], ["a"])
    clerk.run("restore", "a")
    assert (run / "notes.md").read_text() == "First\n"
    write(run / "notes.md", "First\nSecond\n")
    clerk.sync()
    shutil.rmtree(run)
    wait_for(lambda: lost(clerk) == ["a"])


def test_status_names_a_deleted_run_before_and_after_a_pass_but_no_renamed_one(clerk, workspace):
    for name in ("gone", "renamed"):
        make_run(workspace / name, **{"notes.md": name})
    clerk.configure([workspace])
    clerk.sync()
    shutil.rmtree(workspace / "gone")
    (workspace / "renamed").rename(workspace / "new name")
    assert lost(clerk) == ["gone"]
    clerk.sync()
    assert lost(clerk) == ["gone"]


def test_a_missing_root_keeps_its_history_and_gets_nothing_written(clerk, workspace, tmp_path):
    other = make_run(tmp_path.resolve() / "other/b").parent
    run = make_run(workspace / "a", **{"notes.md": "first"})
    clerk.configure([workspace, other], stale_after="off")
    clerk.sync()
    write(run / "notes.md", "second")
    clerk.sync()
    workspace.rename(tmp_path / "moved")
    for days_ahead in (0, 100):
        sync(clerk, other, days_ahead)
    assert deleted(clerk) == lost(clerk) == []
    for command in ("show", "restore"):
        assert "is missing" in clerk.run(command, "a", code=1).stderr
    assert not workspace.exists()
    assert clerk.run("cat", run, "notes.md", "--at", 1).stdout == "first"
    workspace.mkdir()  # It is gone for good.
    assert deleted(clerk) == ["a"]
    clerk.run("restore", "a")
    assert (run / "notes.md").read_text() == "second"


def test_an_unmounted_root_is_away(clerk, workspace, tmp_path):
    disk = make_run(tmp_path / "disk/a").parent
    if subprocess.run(["mount", "--bind", disk, workspace], capture_output=True).returncode:
        pytest.skip("needs a bind mount")
    try:
        clerk.configure([workspace], **QUICK)
        clerk.start()
    finally:
        subprocess.run(["umount", "--lazy", workspace], check=True)
    wait_for(lambda: [each["state"] for each in clerk.status()["workspaces"]] == ["missing"])
    clerk.run("sync", code=1)
    assert "not mounted" in clerk.run("restore", "a", code=1).stderr
    assert deleted(clerk) == os.listdir(workspace) == []


@pytest.mark.parametrize("notes", [False, True])
def test_a_run_of_a_few_files_is_lost_with_its_plan(clerk, tmp_path, notes):
    project = tmp_path.resolve() / "shop"
    plan = write(project / "task_plan.md", "### Phase 1: use tantivy\n")
    if notes:
        write(project / "progress.md", "notes\n")
    git(project, "init")
    clerk.configure([project])
    clerk.sync()
    plan.unlink()
    assert deleted(clerk) == lost(clerk) == ["shop"]
    assert "task_plan.md@1" in clerk.run("grep", "--history", "tantivy").stdout
    clerk.run("restore", project)
    assert "tantivy" in plan.read_text() and lost(clerk) == []


def test_a_damaged_version_does_not_pass_for_one_that_is_safe_elsewhere(clerk, workspace):
    run = write(workspace / "a/progress.md", "precious words").parent
    clerk.sync(workspace)
    shutil.rmtree(run)
    store = clerk.home / "state/history/history.sqlite3"
    write(store, store.read_bytes().replace(b"precious", b"specious"))
    assert deleted(clerk) == ["a"]

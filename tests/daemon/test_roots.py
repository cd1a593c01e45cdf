"""Roots that go, come and change under a running daemon."""

import os
import shutil
import subprocess

import pytest
from support import (
    COMMAND,
    QUICK,
    contents,
    event,
    make_run,
    manifest_matches,
    rows,
    snapshot,
    wait_for,
    write,
)
from support.launchers import TREE_WATCHER, assert_seen, codes_in_status


@pytest.fixture(autouse=True)
def no_rescans(clerk):
    clerk.configure(**QUICK)


def wait_for_state(clerk, state):
    wait_for(
        lambda: [entry["state"] for entry in clerk.status()["workspaces"]] == [state],
        message=clerk.status,
    )


@pytest.mark.parametrize("command", [COMMAND, TREE_WATCHER], ids=["native", "tree"])
def test_a_deleted_root_is_missing_until_it_returns(clerk, workspace, command):
    files = {f"d{number % 10}/{number}": str(number) for number in range(100)}
    for number in range(10):
        make_run(
            workspace / f"run{number}",
            "done" if number % 2 else "running",
            **files,
            **{"progress.md": event()},
        )
    clerk.start(workspace, command=command)
    subprocess.run(["rm", "-rf", workspace], check=True)
    wait_for_state(clerk, "missing")
    assert codes_in_status(clerk) == ["missing-root"]
    clerk.run("reload")
    clerk.run("sync", workspace, code=2)
    assert not workspace.exists()

    run = make_run(workspace / "again")
    wait_for(lambda: manifest_matches(run))
    clerk.wait_until_idle()
    assert (clerk.workspace()["active"], clerk.workspace()["finished"]) == (1, 0)
    assert_seen(run, "later")


@pytest.mark.parametrize("what", ["the root", "its parent"])
def test_a_renamed_root_is_left_alone_and_keeps_its_rows(clerk, tmp_path, what):
    workspace = tmp_path / "parent/runs"
    run = make_run(workspace / "run", **{"out/a": "a"})
    clerk.start(workspace)
    before = contents(workspace)
    source = workspace if what == "the root" else workspace.parent
    away = source.rename(tmp_path / "away") / workspace.relative_to(source)
    write(away / "run/meanwhile", "text")
    wait_for_state(clerk, "missing")
    assert not source.exists()
    assert contents(away) == {**before, "run/meanwhile": b"text"}

    (tmp_path / "away").rename(source)
    wait_for(lambda: list(rows(run)) == ["meanwhile", "out/a", "run.json"])
    clerk.wait_until_idle()
    assert codes_in_status(clerk) == []
    assert_seen(run, "out/later")


@pytest.mark.parametrize("how", ["by another", "by its own copy"])
def test_a_replaced_root_is_taken_on_and_the_old_one_let_go(clerk, workspace, tmp_path, how):
    make_run(workspace / "run", **{"out/a": "a"})
    clerk.start(workspace)
    if how == "by its own copy":
        shutil.copytree(workspace, tmp_path / "new")
    make_run(tmp_path / "new/fresh")
    old = workspace.rename(tmp_path / "old")
    (tmp_path / "new").rename(workspace)
    write(old / "run/late", "text")
    before = snapshot(old / "run")
    wait_for(lambda: manifest_matches(workspace / "fresh"))
    clerk.wait_until_idle()
    assert clerk.workspace()["active"] == (2 if how == "by its own copy" else 1)
    assert_seen(workspace / "fresh", "later")
    assert snapshot(old / "run") == before
    clerk.sync(old)  # Its lock is free.


def test_a_root_absent_at_start_is_not_created_and_is_picked_up(clerk, tmp_path):
    root = tmp_path / "not/yet"
    clerk.configure([root], **QUICK)
    clerk.start()
    wait_for_state(clerk, "missing")
    assert "missing" in clerk.run("status", code=None).stdout
    assert os.listdir(tmp_path) == []
    run = make_run(root / "run")
    wait_for(lambda: manifest_matches(run))
    wait_for_state(clerk, "watching")


def test_a_file_in_the_place_of_a_root_is_missing_too(clerk, workspace, tmp_path):
    make_run(workspace / "run")
    clerk.start(workspace)
    workspace.rename(tmp_path / "away")
    write(workspace, "a file")
    wait_for_state(clerk, "missing")
    assert workspace.read_text() == "a file"


def test_a_link_that_is_pointed_elsewhere_is_followed(clerk, tmp_path):
    make_run(tmp_path / "one/run")
    second = make_run(tmp_path / "two/run")
    (tmp_path / "link").symlink_to("one")
    clerk.start(tmp_path / "link")
    (tmp_path / "next").symlink_to("two")
    (tmp_path / "next").rename(tmp_path / "link")
    wait_for(lambda: manifest_matches(second))
    assert [entry["path"] for entry in clerk.status()["workspaces"]] == [
        str(second.parent.resolve())
    ]


def test_workspaces_come_and_go_in_a_project(clerk, tmp_path):
    project = write(tmp_path / "project/pyproject.toml").parent
    (project / "src").mkdir()
    clerk.start(project)
    assert [finding["code"] for finding in clerk.status()["root_findings"]] == ["no-workspace"]
    plan = write(project / ".planning/plan/task_plan.md", "# Plan\n").parent
    wait_for(lambda: manifest_matches(plan))
    assert clerk.status()["root_findings"] == []

    clerk.wait_until_idle()
    subprocess.run(["rm", "-rf", project / ".planning"], check=True)
    wait_for(lambda: clerk.status()["workspaces"] == [])
    assert sorted(path.name for path in project.rglob("*")) == ["pyproject.toml", "src"]


def test_an_emptied_root_gets_no_run_back(clerk, workspace):
    make_run(workspace / "run", **{"progress.md": event()})
    make_run(workspace / "old", "done")
    clerk.start(workspace)
    subprocess.run(["rm", "-rf", *workspace.iterdir()], check=True)
    wait_for(lambda: "Active (0)" in (workspace / "index.md").read_text())
    clerk.wait_until_idle()
    assert sorted(os.listdir(workspace)) == [".runclerk", "index.md"]
    assert_seen(make_run(workspace / "next"), "later")

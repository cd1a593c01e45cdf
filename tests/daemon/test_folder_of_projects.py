"""A folder of projects, through the commands and under a daemon."""

import os
import pty
import shutil
import subprocess

import pytest
from support import COMMAND, age, git, linux_only, make_run, manifest_matches, wait_for, write
from support.launchers import watched_inodes
from support.layouts import plan, put

from runclerk.commands.find_run import find_run
from runclerk.commands.runs import every_run
from runclerk.commands.session import Session
from runclerk.daemon import arrivals
from runclerk.daemon.live_workspace import LiveWorkspace
from runclerk.daemon.service import Daemon
from runclerk.model import waits
from runclerk.schemas.errors import RunclerkError


@pytest.fixture
def code(tmp_path):
    (tmp_path / "code").mkdir()
    return tmp_path.resolve() / "code"


def repository(folder):
    put(folder, {f".planning/{name}/task_plan.md": plan("pending") for name in ("same", "edited")})
    git(folder, "init")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "start")
    return folder


def kept(clerk):
    return {entry["path"] for entry in clerk.status()["workspaces"] if entry["state"] == "watching"}


def test_add_counts_the_runs_that_runs_lists(clerk, code):
    git(repository(code / "shop"), "worktree", "add", code / "fix")
    put(
        code,
        {
            "shop/.planning/no-plan/notes.md": "",
            "fix/.planning/edited/task_plan.md": plan("complete"),
        },
    )
    assert "3 runs in 2 workspaces" in clerk.run("add", code).stdout
    assert len(clerk.json("runs")) == 3


def test_add_lists_what_it_found_and_asks_where_it_doubts(clerk, code, tmp_path):
    put(
        code, {"shop/go.mod": "", "shop/runs/a/DONE": "", "org/api/openspec/changes/x/tasks.md": ""}
    )
    photos = write(tmp_path / "photos/2026/a.jpg").parent.parent
    master, terminal = pty.openpty()
    os.write(master, b"n\n")
    options = {
        "stdin": terminal,
        "stdout": terminal,
        "env": {**clerk.environment, "NO_COLOR": "1"},
        "timeout": 120,
    }
    assert subprocess.run([*COMMAND, "add", code, photos], **options).returncode == 1
    said = os.read(master, 1 << 16).decode()
    os.close(terminal), os.close(master)
    rows = [line.split() for line in said.splitlines()]
    assert ["shop", "runs", "plain", "1", "yes"] in rows and [
        "org/api",
        "openspec",
        "openspec",
        "1",
        "no",
    ] in rows
    assert "write an index.json" in said and "Add it?" in said
    assert str(photos) not in (clerk.home / "config.toml").read_text()

    assert (
        "write an index.json" in clerk.run("add", photos).stdout
    )  # A script is told, and not asked.
    shutil.rmtree(code)
    write(code / "notes/todo.txt")
    with Session(clerk.places) as session:
        assert [workspace.path for workspace in session.workspaces()] == [str(photos.resolve())]
        assert session.root_findings == []


def test_a_run_is_listed_once_and_its_name_means_the_nearest(clerk, code, tmp_path, monkeypatch):
    shop, other = repository(code / "shop"), repository(code / "org/other")
    inside, outside = shop / ".claude/worktrees/x", tmp_path.resolve() / "outside"
    for worktree in (inside, outside):
        git(shop, "worktree", "add", "--detach", worktree)
    write(outside / ".planning/edited/task_plan.md", plan("working"))
    write(shop / ".planning/same/index.json", {})
    clerk.configure([code])

    def found(name, here):
        monkeypatch.chdir(here)
        with Session(clerk.places) as session:
            return find_run(session, name)[0].path.removesuffix("/.planning")

    monkeypatch.chdir(tmp_path)
    with Session(clerk.places) as session:
        rows = every_run(session, session.workspaces([str(shop)]))
    assert {row["project"] for row in rows} == {str(shop)}
    assert [(row["id"], row["worktree"], len(row["copies"])) for row in rows] == [
        ("edited", None, 1),
        ("same", None, 2),
        ("edited", str(outside), 0),
    ]
    for here, meant in (
        (shop / ".claude", shop),
        (inside, inside),
        (outside, outside),
        (code / "org", other),
    ):
        assert found("same", here) == found("edited", here) == str(meant)
    with pytest.raises(RunclerkError, match="ambiguous"):
        found("same", code)


@linux_only
def test_the_daemon_follows_what_comes_and_forgets_what_goes(clerk, code, tmp_path):
    """The root starts out empty, and so is taken for a folder of runs until the first clone."""
    source, worktree = repository(tmp_path / "source"), tmp_path.resolve() / "worktree"
    daemon = clerk.start(code)
    git(code, "clone", source, "shop")
    git(code / "shop", "worktree", "add", worktree)
    put(
        code,
        {
            "org/api/go.mod": "",
            "org/api/runs/a/log": "",
            "org/api/node_modules/x/y": "",
            "notes/todo.txt": "",
        },
    )
    wait_for(
        lambda: kept(clerk) == {f"{code}/shop/.planning", f"{worktree}/.planning"},
        message=clerk.status,
    )
    run = make_run(code / "org/api/runs/a", **{"progress.md": "# A\n"})
    wait_for(lambda: manifest_matches(run))
    assert not [*code.glob("*/index.json")] and git(worktree, "status", "--porcelain") == ""
    assert not watched_inodes(daemon) & {
        (code / name).stat().st_ino for name in ("shop/.git", "org/api/node_modules")
    }

    git(code / "shop", "worktree", "remove", worktree)
    subprocess.run(["rm", "-rf", code / "shop", code / "org"], check=True)
    wait_for(
        lambda: clerk.status()["workspaces"] == [] == clerk.status()["root_findings"],
        message=clerk.status,
    )
    assert os.listdir(code / "notes") == ["todo.txt"] and not worktree.exists()


def test_a_workspace_is_not_taken_on_while_it_is_copied_or_deleted(code, monkeypatch):
    runs = repository(code / "shop") / ".planning"
    arrival = arrivals.Arrival(str(runs))
    assert arrival.wait_left() > 0
    age(runs, 60)
    assert arrival.wait_left() == 0

    monkeypatch.setattr(waits, "BUSY_NEW_WORKSPACE", 0)
    write(runs / "same/new")
    assert arrival.wait_left() == 0
    shutil.rmtree(runs / "same")
    assert arrival.wait_left() > 0 and arrival.wait_left() == 0
    with open(code / "shop/.git/index.lock", "w"):  # As in a clone's checkout.
        assert arrival.wait_left() > 0
    assert arrival.wait_left() == 0


@linux_only
def test_a_stalled_copy_into_a_project_keeps_the_daemon_out(code):
    runs = repository(code / "shop") / ".planning"
    age(runs, 60)
    with subprocess.Popen(["cp", "/dev/stdin", code / "shop/large"], stdin=subprocess.PIPE):
        wait_for(lambda: arrivals.Arrival(str(runs)).wait_left() > 0)
    wait_for(lambda: arrivals.Arrival(str(runs)).wait_left() == 0)


def test_a_deletion_that_begins_just_before_the_first_lock_is_left_alone(clerk, code):
    runs = put(code / "shop", {"go.mod": "", "runs/a/DONE": "", "runs/b/DONE": ""}) / "runs"
    age(code, 60)
    daemon = Daemon(clerk.places, [str(code)])
    try:
        daemon.workspaces.set_roots(daemon.environment.config.given_roots([str(code)]))
        daemon.workspaces.refresh()
        (live,) = daemon.workspaces.live.values()
        shutil.rmtree(runs / "a")
        live.ownership.claim()
        assert os.listdir(runs) == ["b"]
    finally:
        daemon.close()


@pytest.mark.parametrize("poll", [False, True], ids=["events", "polling"])
def test_a_tick_attends_only_to_what_has_changed(clerk, code, monkeypatch, poll):
    for name in "abc":
        age(put(code / name, {"go.mod": "", "runs/x/run.json": {}}), 60)
    ticked = []
    monkeypatch.setattr(LiveWorkspace, "tick", lambda live: ticked.append(live.path))
    daemon = Daemon(clerk.places, [str(code)], poll=poll)
    try:
        daemon.prepare()
        (listener,) = daemon.workspaces.root_set.listeners

        def is_still():
            ticked.clear()
            before = listener.searches
            for _ in range(3):
                daemon.tick()
            return not ticked and listener.searches == before and not listener.is_stale

        wait_for(is_still)
        put(code / "d", {"go.mod": "", "task_plan.md": plan("pending")})
        wait_for(lambda: daemon.tick() or ticked)
        assert len(ticked) == 1 and len(daemon.workspaces.live) == 4
    finally:
        daemon.close()

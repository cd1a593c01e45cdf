"""When a run moves, and when it must not."""

import os
import time

from support import DAY, age, make_run, write

from runclerk.commands.session import Session
from runclerk.commands.sync import sync_workspaces


def jobs_at(clerk, workspace, now):
    with Session(clerk.places) as session:
        session.environment.clock = lambda: now
        report = sync_workspaces(session, session.workspaces([str(workspace)]))
    return {action["job"] for action in report["actions"]}


def test_a_move_waits_for_quiet(clerk, workspace):
    make_run(workspace / "a", "done")
    assert "relocate" not in jobs_at(clerk, workspace, time.time() + DAY - 60)
    assert "left" in clerk.json("runs", workspace)[0]["waiting"]
    assert "relocate" in jobs_at(clerk, workspace, time.time() + DAY + 1)


def test_a_move_waits_for_a_copy_that_keeps_old_times(clerk, workspace):
    run = make_run(workspace / "a", "done", **{"out/first": "1"})
    age(run, 2 * DAY)
    os.utime(write(run / "out/second", "2"), (1, 1))
    clerk.run("sync", workspace)
    assert run.exists()
    age(run, 2 * DAY)
    clerk.run("sync", workspace)
    assert (workspace / "completed/a/out/second").exists()


def test_a_writer_holds_a_run_back_but_a_reader_does_not(clerk, workspace):
    run = make_run(workspace / "a", "done", **{"node_modules/ignored": "x"})
    with open(run / "node_modules/ignored", "a"):
        assert "open for writing" in clerk.sync(workspace)["waiting"][0]["reason"]
    assert run.exists()
    with open(run / "run.json"):
        clerk.sync(workspace)
    assert not run.exists()


def test_a_run_returns_to_where_it_came_from(clerk, workspace):
    make_run(workspace / "active/a", "done")
    make_run(workspace / "tasks/b")
    clerk.sync(workspace)
    write(workspace / "completed/a/run.json", {"status": "paused"})
    make_run(workspace / "completed/no-origin", "running")
    make_run(workspace / "completed/odd", "pondering")
    clerk.sync(workspace)
    places = sorted(
        str(path.parent.relative_to(workspace)) for path in workspace.glob("*/*/run.json")
    )
    assert places == ["active/a", "completed/odd", "tasks/b", "tasks/no-origin"]


def test_the_same_id_in_both_places_moves_neither(clerk, workspace):
    make_run(workspace / "a", "done", mine="1")
    make_run(workspace / "completed/a", "running", theirs="2")
    assert [item["code"] for item in clerk.sync(workspace)["findings"]] == ["collision"]
    assert (workspace / "a/mine").exists() and (workspace / "completed/a/theirs").exists()
    assert all(row["waiting"] for row in clerk.json("runs", workspace))


def test_a_reopened_run_does_not_wait_a_day_to_come_back(clerk, workspace):
    make_run(workspace / "completed/a", "running")
    assert "relocate" not in jobs_at(clerk, workspace, time.time() + 50)
    assert "relocate" in jobs_at(clerk, workspace, time.time() + 61)

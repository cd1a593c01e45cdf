"""A run keeps its identity, each change in its life is logged once, and its metadata
goes when it has long gone.
"""

import json
import shutil
import time

import pytest
from support import DAY, QUICK, make_run, wait_for, write

from runclerk.commands.session import Session
from runclerk.commands.sync import sync_workspaces


def transitions(clerk):
    entries = map(json.loads, (clerk.home / "state/activity.jsonl").read_text().splitlines())
    return [f"{entry['transition']} {entry['key']}" for entry in entries if "transition" in entry]


@pytest.mark.parametrize("driver", ["sync", "daemon"])
def test_both_drivers_log_the_same_life(clerk, workspace, driver):
    clerk.configure(**QUICK)
    run, moved, expected = make_run(workspace / "a"), workspace / "completed/a", []
    make_run(workspace / "completed/old", "failed")
    if driver == "daemon":
        clerk.start(workspace)

    def expect(*more):
        expected.extend(more)
        if driver == "sync":
            clerk.sync(workspace)
        wait_for(lambda: [line for line in transitions(clerk) if "old" not in line] == expected)

    expect("appeared a")
    write(run / "run.json", {"status": "Blocked"})
    expect("blocked a")
    write(run / "run.json", {"status": "error"})
    expect("failed a", "moved a")
    write(moved / "run.json", {"status": "running"})
    expect("active a", "moved a")
    run.rename(workspace / "b")
    expect("moved b")
    shutil.rmtree(workspace / "b")
    expect("gone b")
    assert [line for line in transitions(clerk) if "old" in line] == ["appeared old"]


def test_a_change_is_reported_once_without_the_cache_and_not_by_a_dry_run(clerk, workspace):
    clerk.configure(relocate=False)
    run = make_run(workspace / "a")
    clerk.sync(workspace)
    write(run / "DONE")
    clerk.sync(workspace, "--dry-run")
    assert transitions(clerk) == ["appeared a"]
    for _ in range(2):
        shutil.rmtree(clerk.home / "cache")
        clerk.sync(workspace)
    assert transitions(clerk) == ["appeared a", "finished a"]


def test_a_damaged_table_of_states_starts_afresh(clerk, workspace):
    make_run(workspace / "a")
    write(clerk.home / "state/runs.sqlite3", "not a database" * 100)
    clerk.sync(workspace)
    write(workspace / "a/DONE")
    clerk.sync(workspace)
    assert transitions(clerk) == ["appeared a", "finished a", "moved a"]


def test_sync_keeps_a_finished_run_that_was_put_back_by_hand(clerk, workspace):
    write(workspace / "a/DONE")
    clerk.sync(workspace)
    (workspace / "completed/a").rename(workspace / "a")
    assert clerk.sync(workspace)["workspaces"][0]["runs"] == 1
    assert "completed/a" in (workspace / "index.md").read_text()


def test_a_metadata_goes_when_its_run_has_long_gone_or_on_doctor_fix(clerk, workspace):
    def metadata_after(days):
        with Session(clerk.places) as session:
            session.environment.clock = lambda: time.time() + days * DAY
            sync_workspaces(session, session.workspaces([str(workspace)]))
        return len(list(workspace.glob(".runclerk/runs/*")))

    for name in "abc":
        make_run(workspace / name, "done")
    clerk.sync(workspace)
    shutil.rmtree(workspace / "completed/a")
    assert [metadata_after(0), metadata_after(29), metadata_after(31)] == [3, 3, 2]
    shutil.rmtree(workspace / "completed/b")
    clerk.run("doctor", workspace, "--fix")
    assert metadata_after(0) == 1

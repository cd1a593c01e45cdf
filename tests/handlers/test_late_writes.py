"""A folder at a moved run's old path: a late write joins the run, and anything else is
a new run.
"""

import os
import time

import pytest
from support import DAY, age, append, contents, event, make_run, write
from support.layouts import octopus_run, ralph_run
from support.repositories import LOG, listed, sync

from runclerk.commands.session import Session
from runclerk.commands.sync import sync_workspaces


@pytest.fixture
def moved(clerk, workspace):
    clerk.configure([workspace])
    age(
        make_run(
            workspace / "login", "done", **{"progress.md": "# First\n", "a.log": LOG, "out/b": "1"}
        ),
        30 * DAY,
    )
    sync(clerk, workspace)
    return workspace / "completed/login"


def test_late_files_join_their_run_however_late_and_replace_nothing(clerk, workspace, moved):
    late = {"summary.md": "sum", "a.log": "again", "out/b": "2", "out/b.2": "3", "private/c": "4"}
    for name, text in late.items():
        write(workspace / "login" / name, text)
    (workspace / "login/private").chmod(0o700)
    before = contents(moved)
    with Session(clerk.places) as session:
        session.environment.clock = lambda: time.time() + 400 * DAY
        assert sync_workspaces(session, session.workspaces())["findings"] == []
    after = contents(moved)
    added = {name: after[name].decode() for name in after.keys() - before.keys()}
    assert added == {
        "summary.md": "sum",
        "a.2.log": "again",
        "out/b.3": "2",
        "out/b.2": "3",
        "private/c": "4",
    }
    assert after["out/b"] == b"1" and not (workspace / "login").exists()
    assert (moved / "private").stat().st_mode & 0o777 == 0o700


def test_until_they_have_joined_the_id_means_the_run(clerk, workspace, moved):
    write(workspace / "login/summary.md", "sum")
    assert sync(clerk, workspace, now=False)["findings"] == [] and list(
        listed(clerk, workspace)
    ) == ["completed/login"]
    for name in ("login", workspace / "login"):
        assert (
            clerk.json("show", name)["path"]
            == clerk.json("wait", name, code=0)["path"]
            == str(moved)
        )
        assert clerk.run("cat", name, "summary.md").stdout == "sum"


def test_a_run_is_reopened_with_its_late_files(clerk, workspace, moved):
    write(workspace / "login/summary.md", "sum")
    clerk.run("run", "reopen", "login")
    assert {"summary.md", "progress.md", "a.log"} <= contents(
        workspace / "login"
    ).keys() and not moved.exists()


def test_eject_brings_a_run_back_to_its_late_files(clerk, workspace, moved):
    write(workspace / "login/summary.md", "sum")
    clerk.run("eject", workspace, "--yes")
    assert sorted(contents(workspace)) == [
        f"login/{name}" for name in ["a.log", "out/b", "progress.md", "run.json", "summary.md"]
    ]


def test_an_empty_folder_is_left_for_its_maker(clerk, workspace, moved):
    (workspace / "login").mkdir()
    age(workspace / "login", 3600)
    assert sync(clerk, workspace, now=False)["findings"] == [] and (workspace / "login").exists()


@pytest.mark.parametrize("first", [{"progress.md": "more\n"}, {"run.json": {"status": "running"}}])
def test_a_new_run_takes_the_id_and_later_a_free_name(clerk, workspace, moved, first):
    before = contents(moved)
    for number in (2, 3):
        for name, text in first.items():
            write(workspace / "login" / name, text)
        assert sync(clerk, workspace)["findings"] == []
        assert clerk.json("show", "login")["path"] == str(workspace / "login")
        write(workspace / "login/DONE")
        assert sync(clerk, workspace)["findings"] == []
        newest = workspace / f"completed/login.{number}"
        write(workspace / "login/summary.md", str(number))
        sync(clerk, workspace)
        assert (
            clerk.json("show", "login")["path"]
            == clerk.json("show", newest.name)["path"]
            == str(newest)
        )
        assert (newest / "summary.md").read_text() == str(number)
    assert clerk.json("show", "completed/login")["title"] == "First" and contents(moved) == before

    report = clerk.json("eject", workspace, "--yes", code=0)
    assert (workspace / "login/summary.md").read_text() == "3"
    assert (
        sorted(os.listdir(workspace / "completed")) == ["login", "login.2"]
        and str(report["left"]).count("a later run") == 2
    )


def test_two_runs_with_one_id_each_have_their_own_metadata(clerk, workspace, moved):
    run = make_run(workspace / "login", **{"progress.md": event(1), "a.log": LOG + "new\n"})
    sync(clerk, workspace)
    append(run / "progress.md", event(2))
    age(make_run(run, "done"), 30 * DAY)
    sync(clerk, workspace)
    for manifest in workspace.glob("completed/*/index.json"):
        manifest.unlink()
    clerk.run("eject", workspace, "--yes")
    assert [(folder / "a.log").read_text() for folder in (moved, run)] == [LOG, LOG + "new\n"]


def test_where_no_run_has_notes_or_a_state_a_bare_folder_is_a_new_run(clerk, workspace):
    clerk.configure(finish_after="1h")
    age(write(workspace / "1/out", "first").parent, DAY)
    sync(clerk, workspace)
    write(workspace / "1/out", "second")
    sync(clerk, workspace)
    assert list(listed(clerk, workspace)) == ["1", "completed/1"]


@pytest.mark.parametrize("layout", ["ralph", "octopus"])
def test_in_a_tools_own_layout_a_new_run_is_a_collision(clerk, tmp_path, layout):
    if layout == "ralph":
        run = ralph_run(tmp_path / ".workflow/ralph/task-a", "COMPLETED")
    else:
        run = octopus_run(tmp_path / ".octopus/runs/a", "archived")
    clerk.sync(tmp_path)
    write(run / "summary.md", "sum")
    assert (
        clerk.sync(tmp_path)["findings"] == []
        and (run.parent / "completed" / run.name / "summary.md").exists()
    )
    write(run / "progress.md", "# Another\n")
    assert [finding["code"] for finding in clerk.sync(tmp_path)["findings"]] == [
        "collision"
    ] and run.exists()

"""A move takes nothing away from a shell, a link or a tool that comes back to the old path."""

import os
import shutil
import subprocess

from support import DAY, age, make_run, write
from support.repositories import LOG, listed, sync

from runclerk.storage.writes import links


def test_a_run_stays_under_a_shell_unless_it_is_finished_by_hand(clerk, workspace):
    clerk.configure(relocate_after="0s")
    runs = [
        make_run(workspace / name, "done", **{"node_modules/deep/file": ""}) for name in ("a", "b")
    ]
    shells = [
        subprocess.Popen(["sleep", "600"], cwd=cwd)
        for cwd in (runs[0], runs[1] / "node_modules/deep")
    ]
    try:
        sync(clerk, workspace)
        rows = listed(clerk, workspace)
        for name, shell in zip("ab", shells, strict=True):
            assert f"process {shell.pid} has its working directory in it" in rows[name]["stays"]
        clerk.run("run", "finish", runs[0])
        assert [run.exists() for run in runs] == [False, True]
    finally:
        for shell in shells:
            shell.kill()
            shell.wait()
    sync(clerk, workspace)
    assert not runs[1].exists()


def linked_runs(workspace):
    """Returns a function that reads through every link, wherever the runs are."""
    write(workspace.parent / "docs/v1/spec", "spec")
    (workspace.parent / "docs/current").symlink_to("v1")
    (workspace.parent / "alias").symlink_to("runs")
    for name in "abc":
        make_run(workspace / name, "running" if name == "c" else "done", **{"out/result": name})
    texts = {
        "a/up": "../../docs/current/spec",
        "a/out/inside": "../out/result",
        "a/round-trip": "../../runs/a/out/result",
        "a/absolute": f"{workspace}/a/out/result",
        "a/node_modules/package": "../../../docs/v1/spec",
        "a/to-b": "../b/out/result",
        "b/to-a": "../a/out/result",
        "b/to-c": "../c/out/result",
        "c/by-alias": f"{workspace.parent}/alias/a/out/result",
        "c/by-latest": "../latest/out/result",
        "archive/first": "../a/out/result",
    }
    for path, text in {**texts, "latest": "b/"}.items():
        (workspace / path).parent.mkdir(exist_ok=True)
        (workspace / path).symlink_to(text)

    def read():
        places = {
            path: next(filter(os.path.lexists, [workspace / path, workspace / "completed" / path]))
            for path in texts
        }
        return {path: place.read_text() for path, place in places.items()}

    return read


def test_every_link_leads_to_the_same_content_there_and_back(clerk, workspace):
    read = linked_runs(workspace)
    before = read()
    sync(clerk, workspace)
    assert sorted(os.listdir(workspace / "completed")) == ["a", "b"] and read() == before
    # A link through another link goes on following it.
    assert os.readlink(workspace / "completed/a/up") == "../../../docs/current/spec"
    assert os.readlink(workspace / "c/by-latest") == "../latest/out/result"
    for name in "ab":
        make_run(workspace / "completed" / name)
    sync(clerk, workspace)
    assert os.listdir(workspace / "completed") == [] and read() == before


def test_links_are_fixed_after_a_failure_in_the_middle_of_a_move(clerk, workspace, monkeypatch):
    make_run(workspace / "a", "done")
    (workspace / "latest").symlink_to("a")

    def refuse(*_):
        raise PermissionError

    with monkeypatch.context() as patch:
        patch.setattr(links, "apply", refuse)
        assert "cannot finish its move" in sync(clerk, workspace)["findings"][0]["message"]
    assert not (workspace / "latest").exists()
    sync(clerk, workspace)
    assert (workspace / "latest/run.json").exists()


def test_a_gz_that_a_link_leads_to_is_not_unpacked(clerk, workspace):
    age(make_run(workspace / "a", "done", **{"a.log": LOG}), 30 * DAY)
    sync(clerk, workspace)
    (workspace / "completed/a/packed").symlink_to("a.log.gz")
    make_run(workspace / "completed/a")
    assert (
        "not unpacked" in sync(clerk, workspace)["stays"][0]["reason"]
        and (workspace / "a/packed").exists()
    )


def test_a_retry_finds_its_files_through_the_link(clerk, workspace):
    clerk.configure(leave_link=True)
    run = make_run(workspace / "a", "error", **{"prompt.md": "task"})
    sync(clerk, workspace)
    assert run.is_symlink() and list(listed(clerk, workspace)) == ["completed/a"]
    make_run(run)
    assert sync(clerk, workspace)["findings"] == []
    assert (
        not run.is_symlink()
        and (run / "prompt.md").exists()
        and list(listed(clerk, workspace)) == ["a"]
    )


def test_a_link_goes_with_its_run(clerk, workspace):
    clerk.configure(leave_link=True)
    for name in "ab":
        make_run(workspace / name, "done")
    (workspace / "users").symlink_to("completed/never")
    sync(clerk, workspace)
    shutil.rmtree(workspace / "completed/a")
    sync(clerk, workspace)
    assert sorted(path.name for path in workspace.iterdir() if path.is_symlink()) == ["b", "users"]


def test_a_failed_run_may_wait_longer(clerk, workspace):
    clerk.configure(relocate_after="0s", relocate_failed_after="1h")
    for name, status in (("good", "done"), ("bad", "Timed Out"), ("old", "error")):
        make_run(workspace / name, status)
    age(workspace / "old", 3700)
    sync(clerk, workspace, now=False)
    rows = listed(clerk, workspace)
    assert (
        sorted(rows) == ["bad", "completed/good", "completed/old"]
        and "left" in rows["bad"]["waiting"]
    )

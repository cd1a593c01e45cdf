"""A workspace that git tracks: runclerk waits for git, and overwrites nothing."""

import os
import subprocess

import pytest
from support import (
    DAY,
    QUICK,
    age,
    append,
    contents,
    event,
    git,
    make_run,
    manifest_matches,
    rows,
    sha,
    wait_for,
    write,
)
from support.launchers import assert_seen


@pytest.fixture
def repository(clerk, workspace):
    git(workspace.parent, "init")
    clerk.configure(**QUICK)
    return workspace.parent


def commit(repository):
    git(repository, "add", "-A")
    git(repository, "commit", "--allow-empty", "-m", "work")


def reasons(clerk, workspace):
    return [run["waiting"] or "" for run in clerk.json("runs", workspace)]


def tracked_changes(repository):
    """The overview is left out: it shows mtimes, which git does not keep."""
    return git(
        repository, "--no-optional-locks", "status", "--porcelain", "--", ".", ":!runs/index.md"
    )


def two_branches(clerk, repository, workspace):
    """Each is committed as runclerk would leave it.

    On `other`, one run has finished and one is new.
    """
    for branch in ("main", "other"):
        git(repository, "checkout", "-B", branch)
        for number in range(8):
            files = {f"out/{branch}/{name}": f"{branch} {name}" for name in range(10)}
            make_run(
                workspace / f"run{number}",
                **files,
                **{"progress.md": f"# {branch}\n{event(len(branch))}"},
            )
        if branch == "other":
            make_run(workspace / "run0", "done")
            make_run(workspace / "extra", **{"a/b": "b"})
        clerk.sync(workspace)
        commit(repository)


@pytest.mark.parametrize(
    "switch", [("checkout", "--force"), ("reset", "--hard")], ids=["checkout", "reset"]
)
def test_switching_between_tidy_commits_changes_no_tracked_file(
    clerk, repository, workspace, switch
):
    two_branches(clerk, repository, workspace)
    commits = git(repository, "rev-parse", "main", "other").split()
    clerk.start(workspace)
    for turn in range(7):
        git(repository, *switch, commits[turn % 2])
        if turn % 3 == 0:
            clerk.wait_until_idle()
            assert tracked_changes(repository) == ""
            assert clerk.workspace()["findings"] == 0
    assert (clerk.workspace()["active"], clerk.workspace()["finished"]) == (8, 0)
    assert_seen(workspace / "run0", "out/main/later")


@pytest.mark.parametrize("lease", [True, False], ids=["lease", "no-lease"])
def test_lines_that_git_brings_back_are_not_logged_again(clerk, repository, workspace, lease):
    """git deletes the file and makes another, which often gets the same inode number."""
    clerk.configure(lease=lease, events=True)
    run = make_run(workspace / "run", **{"progress.md": f"# Title\n{event(1)}{event(2)}"})
    commit(repository)
    clerk.sync(workspace)
    git(repository, "commit", "-m", "Keep the log", "runs/run/.state/events.log")
    for undo in (("reset", "--hard"), ("checkout", "HEAD", "--", "."), ("stash",)):
        git(repository, *undo)
        assert event(1) in (run / "progress.md").read_text()
        clerk.sync(workspace)
        assert (run / "progress.md").read_text() == "# Title\n"
        assert (run / ".state/events.log").read_text() == event(1) + event(2)


def test_stash_and_pop_keep_an_agents_work(clerk, repository, workspace):
    clerk.configure(**QUICK, overview=False)
    run = make_run(workspace / "run", **{"progress.md": f"# Title\n{event(1)}", "notes": "first"})
    clerk.sync(workspace)
    commit(repository)
    committed = contents(workspace)
    clerk.start(workspace)
    append(run / "progress.md", f"new prose\n{event(2)}")
    write(run / "notes", "second")
    write(run / "out/new", "untracked")
    wait_for(
        lambda: (
            (run / ".state/events.log").read_text() == event(1) + event(2) and manifest_matches(run)
        )
    )
    clerk.wait_until_idle()
    worked = contents(workspace)

    for _ in range(3):
        git(repository, "stash", "--include-untracked")
        clerk.wait_until_idle()
        assert contents(workspace) == committed
        git(repository, "stash", "pop")
        clerk.wait_until_idle()
        assert contents(workspace) == worked


def test_nothing_is_written_in_the_middle_of_a_slow_checkout(
    clerk, repository, workspace, tmp_path_factory
):
    """A smudge filter holds git, with its lock, after it has written one run and before
    the other.
    """
    gate = tmp_path_factory.mktemp("gate")
    commit(repository)
    git(repository, "checkout", "-b", "other")
    make_run(
        workspace / "early",
        "done",
        **{"progress.md": f"prose\n{event()}", "index.json": {"artifacts": []}},
    )
    make_run(workspace / "late", slow="text")
    commit(repository)
    expected = contents(workspace / "early")
    git(repository, "checkout", "main")
    write(workspace / ".keep")
    write(repository / ".git/info/attributes", "slow filter=slow\n")
    git(
        repository,
        "config",
        "filter.slow.smudge",
        f"until [ -e '{gate}/open' ]; do sleep 0.02; done; cat",
    )
    clerk.start(workspace)

    with subprocess.Popen(["git", "-C", repository, "checkout", "--quiet", "other"]) as checkout:
        try:
            wait_for((workspace / "late/run.json").exists)
            os.utime(repository / ".git/index.lock", (0, 0))  # However long it has taken so far.
            wait_for(lambda: "git is mid-operation" in reasons(clerk, workspace)[0])
            assert not any("early" in action["path"] for action in clerk.sync(workspace)["actions"])
            assert contents(workspace / "early") == expected
        finally:
            write(gate / "open")
    assert checkout.returncode == 0
    clerk.run("run", "finish", workspace / "early")
    moved = workspace / "completed/early"
    wait_for(
        lambda: (moved / ".state/events.log").read_text() == event() and manifest_matches(moved)
    )
    wait_for(lambda: manifest_matches(workspace / "late"))


@pytest.mark.parametrize("operation", ["merge", "rebase"])
def test_a_conflict_holds_moves_rewrites_and_compression_until_it_is_resolved(
    clerk, repository, workspace, operation
):
    commit(repository)
    for branch in ("other", "main"):
        git(repository, "checkout", "-B", branch, "main")
        write(repository / "clash", branch)
        commit(repository)
    git(repository, operation, "other", check=False)
    files = {"progress.md": f"prose\n{event()}", "out.log": "line\n" * 500}
    run = make_run(workspace / "run", "done", **files)
    age(run, 30 * DAY)
    clerk.start(workspace, wait=False)
    wait_for(
        lambda: rows(run)["out.log"]["sha"] == sha(files["out.log"])
    )  # An untracked manifest need not wait.
    assert "git is mid-operation" in reasons(clerk, workspace)[0]
    clerk.sync(workspace)
    assert {name: (run / name).read_text() for name in files} == files

    git(repository, operation, "--abort")
    wait_for(lambda: (workspace / "completed/run/progress.md").read_text() == "prose\n")


def test_the_lock_of_a_linked_worktree_counts(clerk, repository, tmp_path_factory):
    commit(repository)
    tree = tmp_path_factory.mktemp("linked") / "tree"
    git(repository, "worktree", "add", tree)
    run = make_run(tree / "runs/run", "done")
    lock = write(repository / ".git/worktrees/tree/index.lock")
    assert "index.lock" in clerk.sync(tree / "runs")["waiting"][0]["reason"]
    assert run.exists()
    lock.unlink()
    clerk.sync(tree / "runs")
    assert not run.exists()


def test_a_run_that_is_a_repository_itself_waits_for_its_own_lock(clerk, workspace):
    run = make_run(workspace / "run", "done")
    git(run, "init")
    write(run / ".git/index.lock")
    clerk.sync(workspace, "--layout", "plain")
    assert run.exists()


def test_no_program_that_the_repository_names_is_run(clerk, repository, workspace):
    run = make_run(workspace / "run", "done", **{"out.log": "line\n" * 500, "progress.md": event()})
    commit(repository)
    write(run / "untracked.log", "line\n" * 500)
    age(run, 30 * DAY)
    program = write(repository / "program", f"#!/bin/sh\ntouch '{repository}/ran'\n")
    program.chmod(0o755)
    write(repository / ".gitattributes", "* filter=named\n")
    for key in ("core.fsmonitor", "core.pager", "filter.named.clean"):
        git(repository, "config", key, program)
    clerk.configure(relocate=True, events=True)
    clerk.sync(workspace)
    assert sorted(path.name for path in workspace.glob("completed/run/*.log*")) == [
        "out.log",
        "untracked.log.gz",
    ]
    assert (
        not (repository / "ran").exists()
        and (workspace / "completed/run/progress.md").read_text() == event()
    )

"""Everyday work beside runclerk that must raise no finding and fail no tool."""

import os
import subprocess
import time

import pytest
from support import git, linux_only, make_run, manifest_matches, wait_for, write
from support.layouts import ralph_run
from support.live_passes import LIVE, live_passes
from support.repositories import commit, committable, sync

from runclerk.commands.session import Session
from runclerk.engine.run_listing import list_runs
from runclerk.engine.workspace_pass import workspace_pass


def codes(clerk, workspace):
    return [finding["code"] for finding in sync(clerk, workspace)["findings"]]


@pytest.fixture
def finished(clerk, workspace):
    """A committed run whose file `a result` the branch `without` lacks.

    Its newest file is not git's.
    """
    project = workspace.parent
    git(project, "init")
    run = make_run(workspace / "completed/a", "done")
    commit(project)
    git(project, "branch", "without")
    write(run / "a result", "text")
    commit(project)
    write(run / "notes", "untracked")
    assert codes(clerk, workspace) == []
    return run


@pytest.mark.parametrize(
    "command", ["switch without", "reset --hard without", "revert --no-edit HEAD"]
)
def test_a_file_that_git_took_from_a_finished_run_is_not_missing(
    clerk, workspace, finished, command
):
    git(workspace, *command.split())
    assert codes(clerk, workspace) == [] and manifest_matches(finished)


def test_a_file_that_someone_deleted_is_missing_even_once_that_is_committed(
    clerk, workspace, finished
):
    (finished / "a result").unlink()
    commit(workspace)
    assert codes(clerk, workspace) == ["missing"]


def test_a_file_that_git_brought_back_can_go_missing_again(clerk, workspace, finished):
    git(workspace, "switch", "without")
    git(workspace, "switch", "main")
    (finished / "a result").unlink()
    assert codes(clerk, workspace) == ["missing"]


@linux_only
def test_a_lock_folder_is_no_run_even_in_an_overdue_pass(clerk, workspace):
    clerk.configure(manifest_quiet="1h")
    write(workspace / "run/pid", "1")
    with live_passes(clerk, workspace) as one_pass:
        record = one_pass(overdue=True).record
    assert record.summary is None and record.wake > time.time() + 3000


@linux_only
def test_the_exclude_file_is_not_written_while_a_tool_goes_through_the_repository(clerk, workspace):
    """`tar` stands in for `rm -r`, since it can be held still.

    Both fail if `.git/info` gains an entry.
    """
    project = workspace.parent
    git(project, "init", "--template=")
    write(project / ".git/large", os.urandom(1 << 20))
    make_run(workspace / "run")
    clerk.configure(manifest_quiet="10ms")
    with subprocess.Popen(
        ["tar", "cf", "-", "large"], cwd=project / ".git", stdout=subprocess.PIPE
    ) as tar:
        tar.stdout.read(1024)
        with live_passes(clerk, workspace) as one_pass:
            assert (
                wait_for(lambda: one_pass().record.waiting)[0] == "tar is at work in the repository"
            )
        with Session(clerk.places) as session:
            (kept,) = session.workspaces([str(workspace)])
            kept.acquire()
            list_runs(kept, LIVE)
            assert workspace_pass(kept, LIVE).waiting[0] == "tar is at work in the repository"
        assert not (project / ".git/info").exists()
        tar.stdout.read()
    with live_passes(clerk, workspace) as one_pass:
        wait_for(lambda: one_pass() and manifest_matches(workspace / "run"))
    assert "/run/index.json" in (project / ".git/info/exclude").read_text()


def test_a_repository_made_under_the_daemon_gets_its_rules(clerk, tmp_path):
    found, named = tmp_path / "code/shop", tmp_path / "other"
    write(found / "package.json", "{}")
    for project in (found, named):
        make_run(project / "runs/a", **{"progress.md": "# A\n"})
    clerk.configure(manifest_quiet="0s")
    clerk.start(found.parent, named / "runs")
    wait_for(lambda: all((project / "runs/index.md").exists() for project in (found, named)))
    clerk.wait_until_idle()
    for project in (named, found):
        git(project, "init")
        wait_for(lambda project=project: not any("index" in path for path in committable(project)))


def test_a_folder_in_use_does_not_keep_prune_from_the_others(clerk, workspace):
    for name in "abc":
        write(
            workspace / name / "meta.json", {"schema_version": 1, "slug": name, "state": "archived"}
        )
        write(workspace / name / "result", "text")
    clerk.sync(workspace)
    with open(workspace / "completed/b/result", "a"):
        done = clerk.run("prune", workspace, "--yes", code=1)
    assert "Deleted 2 folders" in done.stdout and "b/result open for writing" in done.stderr
    assert os.listdir(workspace / "completed") == ["b"]


def test_a_lock_at_the_top_of_a_ralph_workspace_is_no_finding_until_it_stays(clerk, workspace):
    clerk.configure(manifest_quiet="1h")
    ralph_run(workspace / "task-a")
    write(workspace / "ralph.lock")
    with Session(clerk.places) as session:
        (kept,) = session.workspaces([str(workspace)])
        kept.acquire()
        list_runs(kept, LIVE)
        own_record = workspace_pass(kept, LIVE)
        assert own_record.findings == [] and own_record.wake
        kept.clock = lambda: time.time() + 3601
        assert [finding.code for finding in workspace_pass(kept, LIVE).findings] == [
            "unknown-entry"
        ]

"""`wait` returns when a run ends, wherever that has moved."""

import json
import os
import re
import shutil
import subprocess
import time
from unittest.mock import Mock

import pytest
from support import COMMAND, QUICK, REPOSITORY, git, make_run, snapshot, wait_for, write
from support.repositories import commit

from runclerk.commands import wait
from runclerk.commands.find_run import find_run
from runclerk.commands.session import Session
from runclerk.engine.activity import judge
from runclerk.schemas.errors import RunclerkError


def waited(clerk, monkeypatch, run, *steps):
    """Each step is taken in one of the pauses between looks."""
    left = list(steps)
    with Session(clerk.places) as session, monkeypatch.context() as patch:
        patch.setattr(wait, "time", Mock(wraps=time, sleep=lambda seconds: left.pop(0)()))
        ended = wait.until_ended(*find_run(session, str(run)), None)
    assert not left
    return ended.relative, judge(ended, None, 0).activity


def test_the_exit_code_says_how_it_ended(clerk, workspace):
    make_run(workspace / "completed/bad", "crashed")
    make_run(workspace / "stuck", "blocked")
    before = snapshot(workspace)
    assert clerk.json("wait", workspace / "completed/bad", code=1)["path"] == str(
        workspace / "completed/bad"
    )
    assert (
        "still blocked"
        in clerk.run("wait", workspace / "stuck", "--timeout", "50ms", code=4).stderr
    )
    assert snapshot(workspace) == before


def test_it_follows_its_run_and_not_a_new_one_at_the_old_path(clerk, workspace, monkeypatch):
    run, renamed = make_run(workspace / "a"), workspace / "b"

    def replace():
        run.rename(renamed)
        make_run(run, "done")

    steps = (
        replace,
        lambda: write(renamed / "run.json", '{"status": "do'),
        lambda: make_run(renamed, "failed"),
    )
    assert waited(clerk, monkeypatch, run, *steps) == ("b", "failed")


def test_it_follows_a_tool_that_archives_by_copying(clerk, tmp_path, monkeypatch):
    changes = tmp_path.resolve() / "openspec/changes"
    write(changes.parent / "specs/auth/spec.md")
    run = write(changes / "add-login/tasks.md", "- [ ] one\n").parent
    write(run / "proposal.md", "# Login\n")
    steps = (
        lambda: run.rename(tmp_path / "away"),
        lambda: shutil.copytree(tmp_path / "away", archived),
    )
    archived = changes / "archive/2026-01-02-add-login"
    assert waited(clerk, monkeypatch, run, *steps)[0].endswith("archive/2026-01-02-add-login")


def test_it_outlasts_a_branch_switch_that_takes_the_workspace_away(clerk, workspace, monkeypatch):
    project = workspace.parent
    git(project, "init")
    git(project, "commit", "--allow-empty", "-m", "Start")
    git(project, "checkout", "-b", "work")
    run = make_run(workspace / "a")
    commit(project)
    monkeypatch.setattr(wait, "GONE_AFTER", 0)
    lock = project / ".git/index.lock"
    steps = (
        lambda: (git(project, "checkout", "main"), write(lock)),  # As in a slow checkout.
        lambda: (lock.unlink(), git(project, "checkout", "work")),
        lambda: make_run(run, "done"),
    )
    assert waited(clerk, monkeypatch, run, *steps) == ("a", "finished")


def test_a_run_that_is_deleted_is_a_failure(clerk, workspace, monkeypatch):
    run = make_run(workspace / "a")
    monkeypatch.setattr(wait, "GONE_AFTER", 0)
    steps = [lambda: (shutil.rmtree(run), make_run(workspace / "takes-its-inode", "done"))]
    with pytest.raises(RunclerkError, match="has gone"):
        waited(clerk, monkeypatch, run, *steps)


def test_the_script_of_the_manual_works_beside_a_daemon(clerk, workspace):
    clerk.configure([workspace], **QUICK)
    run = make_run(workspace / "login", **{"out/summary.md": "all good\n"})
    clerk.start(wait=False)
    script = re.search(
        r"(?s)```sh\n(.*?runclerk wait.*?)```", (REPOSITORY / "docs/status.md").read_text()
    )[1]
    environment = {
        **clerk.environment,
        "PATH": f"{os.path.dirname(COMMAND[0])}:{os.environ['PATH']}",
    }
    with subprocess.Popen(
        ["sh", "-c", script], env=environment, stdout=subprocess.PIPE, text=True
    ) as shell:
        write(run / "run.json", json.dumps({"status": "done"}))
        wait_for((workspace / "completed/login").exists)
        assert shell.communicate(timeout=60)[0].endswith("all good\n")

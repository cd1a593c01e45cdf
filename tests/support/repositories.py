"""For tests in git repositories.

Commands run in this process, since starting one would cost more than the test.
"""

import os
import shlex
import shutil
import subprocess

import pytest

from runclerk.commands import runs
from runclerk.commands.doctor import command as doctor
from runclerk.commands.session import Session
from runclerk.commands.sync import sync_workspaces
from support import REPOSITORY, git

LOG = "a line of output\n" * 200


def sync(clerk, workspace, *, now=True):
    with Session(clerk.places) as session:
        report = sync_workspaces(
            session, session.workspaces([str(workspace)], "plain"), skip_waits=now
        )
    assert not report["errors"] and "internal-error" not in str(report["findings"]), report
    return report


def listed(clerk, workspace):
    """The rows of `runs`, by path in the workspace."""
    with Session(clerk.places) as session:
        (opened,) = session.workspaces([str(workspace)], "plain")
        return {
            row["path"].removeprefix(f"{workspace}/"): row
            for row in runs.every_run(session, [opened])
        }


def fix(clerk, workspace):
    """`doctor --fix`. Returns the findings that are left."""
    with Session(clerk.places) as session:
        (opened,) = session.workspaces([str(workspace)], "plain")
        doctor.make_fixes(session, opened)
        return doctor.examine(session, opened)


def commit(repository, message="work"):
    git(repository, "add", "-A")
    git(repository, "commit", "--allow-empty", "-m", message)


def status(repository):
    return git(
        repository, "--no-optional-locks", "status", "--porcelain", "--untracked-files=all"
    ).splitlines()


def committable(repository):
    """The untracked files that `git add -A` would take."""
    return set(git(repository, "ls-files", "-z", "--others", "--exclude-standard").split("\0")) - {
        ""
    }


def _add_tools(monkeypatch):
    """`.ci/run` installs a new git and jj there."""
    monkeypatch.setenv("PATH", f"{REPOSITORY}/.venv/tools/bin:{os.environ['PATH']}")


def need_reftable(monkeypatch):
    _add_tools(monkeypatch)
    version = subprocess.check_output(["git", "version"], text=True).split()[2]
    if tuple(map(int, version.split(".")[:2])) < (2, 45):
        pytest.skip("needs git 2.45 or later, for reftable")


def need_jujutsu(monkeypatch):
    _add_tools(monkeypatch)
    if not shutil.which("jj"):
        pytest.skip("needs jj")


@pytest.fixture
def project(workspace):
    git(workspace.parent, "init")
    return workspace.parent


def run_printed_command(clerk, sentence):
    """Run the command that a sentence gives, as if it were pasted."""
    (command,) = sentence.split("`")[1::2]
    return clerk.run(*shlex.split(command)[1:], code=None)


def shown_in(project, place):
    prefix = f"runs/{place}/"
    return sorted(
        path.removeprefix(prefix)
        for path in committable(project)
        if path.startswith(prefix) and "index." not in path
    )

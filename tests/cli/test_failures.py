"""Whatever goes wrong is one line, and a printed command works when it is pasted."""

import os
import subprocess

import pytest
from support import COMMAND, make_run, write
from support.launchers import patched

from runclerk.cli import terminal
from runclerk.schemas.text import command, printable


@pytest.mark.parametrize("name", ["caf\udce9", "a\tb\n", "\x1b[2J", "it's `id` $x \\n!", "a  b"])
def test_a_printed_command_gives_a_shell_its_words_back(name, monkeypatch):
    monkeypatch.setattr(terminal, "columns", lambda: 20)
    word = f"/a long path/{name}"
    lines = terminal.wrapped(printable(f"Run {command(word, program='printf %s')} now."), "  ")
    (pasted,) = (line.split("`")[1] for line in lines if "`" in line)
    assert subprocess.check_output(["bash", "-c", pasted]) == os.fsencode(word)


def test_a_fault_is_one_line_and_never_greps_no_match(clerk, workspace):
    broken = patched("from runclerk.commands import grep\ngrep.runs_under = lambda *_: 1 / 0")
    done = subprocess.run([*broken, "grep", "a"], env=clerk.environment, capture_output=True)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2 and b"ZeroDivisionError" in line


def test_windows_is_refused_in_one_line(clerk):
    windows = patched("import sys\nsys.modules['fcntl'] = sys.modules['resource'] = None")
    (line,) = clerk.run("status", command=windows, code=1).stderr.splitlines()
    assert "Windows is not supported" in line


def test_a_project_whose_name_is_not_utf_8_can_be_ejected(clerk, tmp_path):
    run = make_run(tmp_path / "code/bad\udcff/runs/a", **{"progress.md": "# A\n"})
    write(run.parents[1] / "package.json")
    clerk.configure([tmp_path / "code"])
    clerk.sync()
    clerk.run("eject", run.parents[1], "--yes")
    assert clerk.sync()["workspaces"] == [] and not (run / "index.json").exists()


@pytest.mark.parametrize(
    ("script", "code", "said"),
    [
        ('"$0" runs >&-', 0, ""),
        ('"$0" runs >/dev/full', 1, "No space left"),
        ('"$0" grep "[[:alpha:]]"', 2, "no [:name:] classes"),
        ('mkdir gone; cd gone; rmdir ../gone; "$0" restore a', 1, "current folder"),
    ],
)
def test_an_odd_shell_gets_a_line_at_most(clerk, workspace, script, code, said):
    clerk.configure([make_run(workspace / "a").parent])
    done = clerk.run(command=["bash", "-c", script, *COMMAND], code=code, cwd=workspace.parent)
    assert said in done.stderr and len(done.stderr.splitlines()) == bool(said)

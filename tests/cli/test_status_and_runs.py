"""`status` leads with the runs of all projects, and `runs` sorts and filters them."""

import json
import os
import pty
import subprocess
import sys
import termios
import time

import pytest
from support import COMMAND, DAY, QUICK, age, git, make_run, wait_for, write
from support.layouts import harness_run, ralph_run
from support.terminals import on_terminal
from typer.testing import CliRunner

from runclerk.cli import status_screen, terminal
from runclerk.cli.app import app
from runclerk.commands.status import without_daemon

TITLE = "入驻表单固定预设 " * 12 + "\x1b[31m"
RUNS = {
    "shop/runs/stuck": ("Blocked", 9 * DAY, "blocked"),
    "shop/runs/busy": ("running", 0, "working"),
    "shop/runs/thinking": ("in-progress", 600, "idle"),
    "shop/runs/shipped": ("done", 3600, "finished"),
    "blog/runs/hung": ("running", 1800, "stalled"),
    "blog/runs/broke": ("crashed", 2 * DAY, "failed"),
    "blog/runs/parked": ("paused", 7200, "idle"),
    "blog/runs/history": ("done", 3 * DAY, "finished"),
    "blog/runs/forgotten": ("failed", 30 * DAY, "failed"),
}


@pytest.fixture
def code(clerk, tmp_path):
    top = tmp_path.resolve() / "code"
    for path, (status, quiet, _) in RUNS.items():
        write(top / path / "run.json", {"status": status, "title": TITLE})
        write(top / path.partition("/")[0] / "pyproject.toml")
        age(top / path, quiet)
    clerk.configure([top], relocate=False, stale_after="off")
    return top


@pytest.fixture
def runs(clerk):
    def run(*arguments, code=0):
        result = CliRunner().invoke(
            app, ["runs", *map(str, arguments)], env={"RUNCLERK_HOME": str(clerk.home)}
        )
        assert getattr(result.exception, "exit_code", result.exit_code) == code, result.exception
        return (
            json.loads(result.stdout)
            if "--json" in arguments
            else result.stdout or str(result.exception)
        )

    return run


def ids(rows):
    return [row["id"] for row in rows]


def test_activity_goes_by_a_runs_own_state_and_its_quiet(code, runs):
    age(write(code / "shop/runs/silent/progress.md", "# No state\n").parent, 3600)
    mission = code / "shop/.harness/missions/m"
    for name in ("talks", "dead"):
        harness_run(mission, name, 1)
        age(mission / "runs" / name, 3600)
    write(mission / "runs/talks/events.ndjson", "{}\n")
    expected = {path.rpartition("/")[2]: activity for path, (_, _, activity) in RUNS.items()}
    expected |= {"silent": "idle", "talks": "working", "dead": "stalled"}
    assert {row["id"]: row["activity"] for row in runs("--json")} == expected


def test_runs_are_sorted_and_filtered_across_projects(code, runs):
    age(ralph_run(code / "shop/.workflow/ralph/task-x"), 300)
    age(write(code / "blog/runs/silent/progress.md", "x" * 5000).parent, 4000)
    head, *lines = runs().splitlines()
    assert "SIZE" in head
    assert [line.split()[2] for line in lines if line[0] != " "][:5] == [
        "busy",
        "task-x",
        "thinking",
        "hung",
        "silent",
    ]
    for flags, expected in (
        ("--state running --sort age", "busy task-x thinking hung silent"),
        (
            "--activity blocked,Failed --activity stalled --sort activity",
            "stuck hung broke forgotten",
        ),
        ("--project Blog --state finished --sort id", "broke forgotten history"),
        (f"--project {code}/shop/ --state finished", "shipped"),
        ("--state idle --project blog --sort size", "silent parked"),
    ):
        assert ids(runs(*flags.split(), "--json")) == expected.split(), flags
    assert 'did you mean "shop"' in runs("--project", "shpo")
    assert 'did you mean "stalled"' in runs("--activity", "staled", code=2)
    assert "progress" in runs("--sort", "colour", code=2)


def test_status_leads_with_the_same_runs_with_and_without_a_daemon(clerk, code):
    clerk.run("add", code / "shop/runs")
    alone = clerk.json("status", code=3)
    assert [(row["section"], row["id"]) for row in alone["runs"]] == [
        ("needs_you", "hung"),
        ("needs_you", "broke"),
        ("needs_you", "stuck"),
        ("working", "busy"),
        ("idle", "thinking"),
        ("idle", "parked"),
        ("finished", "shipped"),
    ]
    assert alone["run_counts"] == {
        "needs_you": 3,
        "working": 1,
        "idle": 2,
        "finished": 1,
        "older": 2,
    }
    clerk.start()
    script = (
        "import sys, atexit; atexit.register(lambda: print('typer' in sys.modules)); import "
        "runclerk.cli.__main__"
    )
    *lines, has_typer = on_terminal(
        clerk, "status", command=[sys.executable, "-c", script], NO_COLOR="1"
    ).splitlines()
    assert has_typer == "False"
    assert lines[0] == "3 runs need you, 1 is working, 2 idle, 1 finished in the last day."
    assert lines[3].split()[:4] == ["stalled", "blog", "hung", "入驻表单固定预设"]
    assert len(lines) < 24 and max(map(terminal.width, lines)) <= 80
    assert lines[4] == "    it says running, but has been quiet for 30m"
    assert [line.split()[2] for line in lines[3 : lines.index("", 3)] if line[0] != " "] == ids(
        alone["runs"]
    )
    assert "**blocked** [stuck](stuck/)" in (code / "shop/runs/index.md").read_text()


def test_an_overwritten_run_needs_the_user(clerk, workspace, runs):
    clerk.configure([workspace])
    notes = "".join(f"What was learned in step {number}, at some length.\n" for number in range(60))
    make_run(workspace / "a", **{"progress.md": notes})
    clerk.sync()
    write(workspace / "a/progress.md", "# Progress\n")
    clerk.sync()
    assert status_screen.status(without_daemon(clerk.places), 23)[3].split()[0] == "overwritten"
    assert ids(runs("--activity", "overwritten", "--json")) == ["a"]


def test_a_new_worktrees_copies_are_not_shown_as_fresh_runs(clerk, code):
    for arguments in (
        ["init"],
        ["add", "-A"],
        ["commit", "-m", "work"],
        ["worktree", "add", code / "tree"],
    ):
        git(code / "shop", *arguments)
    before = without_daemon(clerk.places)
    assert [row["worktree"] for row in before["runs"]] == [None] * 7
    make_run(code / "tree/runs/busy", "blocked")
    assert status_screen.status(without_daemon(clerk.places), 23)[3].split()[:3] == [
        "blocked",
        "shop@tree",
        "shop@tree/busy",
    ]


@pytest.mark.parametrize(("width", "height"), [(80, 23), (80, 12), (60, 20), (132, 50)])
def test_the_screen_fits_with_200_projects_and_says_what_it_left_out(monkeypatch, width, height):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    for name, value in {"COLUMNS": str(width), "NO_COLOR": "1"}.items():
        monkeypatch.setenv(name, value)
    sections = {
        "needs_you": "stalled",
        "working": "working",
        "idle": "idle",
        "finished": "finished",
    }
    same = {
        "title": TITLE,
        "group": None,
        "worktree": None,
        "last_write": time.time(),
        "id": "long-name-" * 9,
    }
    rows = [
        {
            **same,
            "section": section,
            "activity": activity,
            "project": f"/code/网站-{n}",
            "progress": {"done": n, "total": 99},
        }
        for section, activity in sections.items()
        for n in range(50)
    ]
    finding = {"code": "stale", "message": "it is quiet " * 9, "fix": "Resume it."}
    counts = dict.fromkeys(
        ("active", "finished", "pending", "findings", "waiting", "saved_bytes"), 1
    )
    entry = {**counts, "layout": "plain", "state": "watching", "next_compression": None}
    answer = {
        "running": True,
        "pid": 1234567,
        "uptime": 99,
        "poll": False,
        "roots": [{}],
        "recent": [],
        "root_findings": [],
        "runs": rows,
    }
    answer["run_counts"] = dict.fromkeys([*sections, "older"], 200)
    answer["workspaces"] = [
        {
            **entry,
            "path": f"{project}/runs",
            "finding_details": [{**finding, "path": f"{project}/{'x' * 99}"}],
        }
        for project in (f"/code/p{number}" for number in range(200))
    ]
    lines = status_screen.status(answer, height)
    assert len(lines) <= height and max(map(terminal.width, lines)) <= width, "\n".join(lines)
    text = " ".join(lines)
    assert (
        text.index("stalled ")
        < text.index("--activity working")
        < text.index("`--all`")
        < text.index("doctor")
    )
    left_out = sum(int(line.split()[0]) for line in lines if ": runclerk runs" in line)
    assert left_out + sum("/99" in line for line in lines) == 800
    assert sum("/runs" in line for line in status_screen.status(answer, sys.maxsize)) == 200


def test_watch_follows_a_change_and_gives_the_terminal_back(clerk, workspace):
    clerk.configure([workspace], **QUICK)
    run, (ours, theirs), seen = make_run(workspace / "a"), pty.openpty(), bytearray()
    os.set_blocking(ours, False)
    modes, environment = termios.tcgetattr(theirs), {**clerk.environment, "TERM": "xterm"}

    def shows(text):
        seen.extend(screen.read() or b"")
        return text in seen

    with (
        open(ours, "r+b", buffering=0) as screen,
        open(theirs, "r+b", buffering=0) as line,
        subprocess.Popen(
            [*COMMAND, "status", "--watch"], stdin=line, stdout=line, env=environment
        ) as view,
    ):
        try:
            wait_for(lambda: shows(b"1 is working"))
            make_run(run, "blocked")
            wait_for(lambda: shows(b"1 run needs you"))
            screen.write(b"q")
            wait_for(lambda: shows(b"\x1b[?1049l"))
            assert view.wait(30) == 0
            assert termios.tcgetattr(theirs) == modes
        finally:
            view.kill()

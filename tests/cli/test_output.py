"""What the commands print."""

import re
import subprocess
import sys

import pytest
import typer
from support import COMMAND, DAY, QUICK, age, event, make_run, manifest_matches, wait_for, write
from support.terminals import on_terminal

from runclerk.cli import terminal
from runclerk.cli.app import app
from runclerk.storage.state import activity


def test_every_command_has_an_example():
    def walk(command):
        yield command
        for below in getattr(command, "commands", {}).values():
            yield from walk(below)

    commands = list(walk(typer.main.get_command(app)))
    assert len(commands) > 20
    assert [
        each.name for each in commands if "Example: runclerk" not in f"{each.help} {each.epilog}"
    ] == []


def test_version_help_and_completion(clerk):
    assert re.fullmatch(r"runclerk \d+\.\d+\.\d+\n", clerk.run("--version").stdout)
    assert all(group in clerk.run("--help").stdout for group in ("needs you", "Set up", "Look"))
    asking = {"_RUNCLERK_COMPLETE": "complete_bash", "COMP_WORDS": "runclerk st", "COMP_CWORD": "1"}
    assert clerk.run(env={**clerk.environment, **asking}).stdout.split() == ["status", "stop"]


@pytest.mark.parametrize("command", ["watch", "sync", "runs", "verify", "doctor", "prune", "add"])
def test_a_missing_root_gets_one_line(clerk, tmp_path, command):
    done = clerk.run(command, tmp_path / "nowhere", code=2)
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)
    assert str(tmp_path / "nowhere") in done.stderr


def test_bad_settings_stop_the_daemon_from_starting(clerk, workspace):
    clerk.configure(stale_afer="1d")
    complaint = clerk.run("watch", workspace, code=2).stderr
    assert "stale_after" in complaint and complaint.count("\n") == 1


def test_screens_fit_80_columns_and_respect_no_color(clerk, workspace):
    title = "入驻表单固定预设" * 8 + "\x1b[31m"
    write(workspace / ("long-name-" * 6) / "run.json", {"status": "done", "title": title})
    write(workspace / "broken/run.json", "[]")
    clerk.start(workspace)
    for arguments in (["status"], ["runs"], ["doctor"], ["log"]):
        coloured = on_terminal(clerk, *arguments)
        plain = on_terminal(clerk, *arguments, NO_COLOR="1")
        assert "\x1b[" in coloured
        assert "\x1b" not in plain + clerk.run(*arguments, code=None).stdout
        assert max(map(terminal.width, plain.splitlines())) <= 80, plain


def test_a_long_pass_shows_progress_only_on_a_terminal(clerk, workspace):
    make_run(workspace / "a")
    script = "from runclerk.cli import main, terminal; terminal._PROGRESS_AFTER = 0; main.main()"
    eager = [sys.executable, "-c", script]
    for command in ("sync", "verify"):
        assert "1/1" in on_terminal(clerk, command, workspace, command=eager)
        assert clerk.run(command, workspace, command=eager).stderr == ""


def test_progress_shows_within_one_large_run(clerk, workspace):
    make_run(workspace / "a", large="x" * (3 << 20))
    script = "from runclerk.cli import main, terminal; terminal._PROGRESS_AFTER = 0; main.main()"
    for command in ("sync", "verify"):
        assert "0/1" in on_terminal(
            clerk, command, workspace, command=[sys.executable, "-c", script]
        )


def test_status_fits_the_terminal(clerk, workspace):
    for number in range(20):
        age(make_run(workspace / f"run{number}"), 8 * DAY)
    clerk.start(workspace)
    lines = on_terminal(clerk, "status").splitlines()
    assert len(lines) < 24 and "is " in lines[0] and "more; `runclerk doctor`" in lines[-1]


def test_status_says_that_a_reload_was_refused(clerk, workspace):
    clerk.start(workspace)
    clerk.configure(rescan_every="99999999999999d")
    assert "too long" in clerk.run("reload", code=2).stderr
    assert [finding["code"] for finding in clerk.status()["root_findings"]] == ["bad-settings"]
    clerk.configure(
        rescan_every="36500d",
        stale_after="36500d",
        relocate_after="36500d",
        progress_quiet="36500d",
    )
    clerk.run("reload")
    run = make_run(workspace / "a", "done", **{"progress.md": event()})
    wait_for(lambda: manifest_matches(run))
    clerk.wait_until_idle()
    assert clerk.status()["root_findings"] == [] and "left" in clerk.json("runs")[0]["waiting"]


def test_runs_explains_and_filters(clerk, workspace):
    age(make_run(workspace / "old", "blocked"), 3 * DAY)
    make_run(workspace / "fresh", "done")
    age(make_run(workspace / "due", "done"), 1.5 * DAY)
    waiting = {row["id"]: row["waiting"] for row in clerk.json("runs", workspace)}
    assert waiting["old"] is None
    assert re.search(r"completed/.*quiet: (1d|23h.*) left", waiting["fresh"])
    assert "no daemon" in waiting["due"]
    for flags, ids in (
        (["--state", "finished", "--newer-than", "10m"], ["fresh"]),
        (["--state", "BLOCKED"], ["old"]),
        (["--older-than", "30m"], ["due", "old"]),
    ):
        assert [row["id"] for row in clerk.json("runs", workspace, *flags)] == ids
    assert 'did you mean "finished"' in clerk.run("runs", workspace, "--state", "finshed").stdout
    assert "--older-than" in clerk.run("runs", workspace, "--older-than", "old", code=2).stderr


def test_show_and_cat_find_a_run_wherever_it_is(clerk, workspace, tmp_path):
    narrative = "".join(f"note {number}\n" for number in range(40)) + event()
    plan = "# Plan\n## Past\nold step\n## Current\nthis step\n## Later\nnext step\n"
    old_path = make_run(
        workspace / "login",
        "done",
        **{"progress.md": narrative, "task_plan.md": plan, "a.bin": b"\xff"},
    )
    make_run(workspace / "twin")
    other = make_run(tmp_path / "other/twin").parent
    clerk.configure([workspace, other])
    clerk.sync()

    shown = clerk.json("show", "login")
    assert shown["narrative"] == [f"note {number}" for number in range(10, 40)]
    assert shown["plan"] == ["## Current", "this step"]
    assert shown["events"] == [event().strip()]
    assert "a.bin" in [file["path"] for file in shown["files"]]
    assert "this step" in clerk.run("show", old_path).stdout
    assert clerk.run("cat", old_path, "a.bin", encoding=None).stdout == b"\xff"
    assert '"a.bin"' in clerk.run("cat", "login", "a.bn", code=1).stderr
    clerk.run("cat", "login", "../../twin/run.json", code=2)
    assert '"login"' in clerk.run("show", "logn", code=1).stderr
    complaint = clerk.run("show", "twin", code=1).stderr
    assert str(workspace / "twin") in complaint and str(other / "twin") in complaint
    assert clerk.json("show", "other/twin")["path"] == str(other / "twin")


def test_the_log_says_what_and_why(clerk, workspace):
    make_run(workspace / "a", "done")
    clerk.configure([workspace], **QUICK)
    clerk.start()
    moves = [
        entry
        for entry in clerk.json("log", "--run", "a", "--since", "1h")
        if entry["job"] == "relocate"
    ]
    assert [(entry["detail"], entry["reason"]) for entry in moves] == [
        ("moved a to completed/a", "its status is done")
    ]
    assert clerk.json("log", "--since", "1ms") == []
    following = [*COMMAND, "log", "--follow", "--run", "b"]
    with subprocess.Popen(
        following, env=clerk.environment, stdout=subprocess.PIPE, text=True
    ) as process:
        make_run(workspace / "b")
        try:
            assert "b: indexed run.json" in process.stdout.readline()
        finally:
            process.kill()


def test_the_activity_log_is_bounded(clerk):
    for batch in range(30):
        activity.record(
            clerk.places,
            [activity.Action(batch, "manifest", "/w", "a", "/w/a", "x" * 5000, "why")] * 100,
        )
    assert (
        sum(path.stat().st_size for path in (clerk.home / "state").iterdir())
        < 2.5 * activity.FILE_LIMIT
    )
    times = [entry["time"] for entry in activity.read(clerk.places)]
    assert times == sorted(times) and times[0] > 0 and times[-1] == 29


def test_status_watch_follows_changes(clerk, workspace):
    clerk.start(workspace)
    watching = [*COMMAND, "status", "--watch", "--json"]
    with subprocess.Popen(
        watching, env=clerk.environment, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            assert '"active": 0' in process.stdout.readline()
            make_run(workspace / "a")
            wait_for(lambda: '"active": 1' in process.stdout.readline())
        finally:
            process.kill()

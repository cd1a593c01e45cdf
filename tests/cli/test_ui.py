"""`runclerk ui`, driven by Textual's pilot, and once on a real terminal."""

import asyncio
import re
import shutil
import subprocess
import sys
import time

import pytest
from support import COMMAND, age, make_run, wait_for, write
from support.prose import prose

from runclerk.cli.ui import texts
from runclerk.cli.ui.app import Browser
from runclerk.cli.ui.run_list import _index_of

NASTY = "[bold red]x[/] [@click=app.quit]y[/] \x1b]0;z\x07"


@pytest.fixture
def runs(clerk, workspace, monkeypatch):
    monkeypatch.setenv("RUNCLERK_HOME", str(clerk.home))
    clerk.configure([workspace])
    make_run(workspace / "busy", **{"task_plan.md": "# Plan\n- [x] Dig\n- [ ] Pour\n"})
    write(workspace / "busy/out.log", "the last line\n")
    write(workspace / "stuck/run.json", {"status": "blocked", "title": NASTY, "reason": NASTY})
    write(workspace / "stuck/progress.md", f"# Notes\n{prose(1)}{NASTY}\n")
    clerk.sync()
    return workspace


class User:
    def __init__(self, pilot):
        self.app = pilot.app
        self.press = pilot.press
        self._pilot = pilot

    def screen(self):
        return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())

    async def sees(self, text, *, gone=False):
        deadline = time.monotonic() + 30
        while (text in self.screen()) == gone:
            assert time.monotonic() < deadline, self.screen()
            await self._pilot.pause(0.02)


def drive(script):
    async def run():
        async with Browser().run_test(size=(80, 24), notifications=True) as pilot:
            await script(User(pilot))

    asyncio.run(run())


def test_moving_filtering_help_and_live_changes(runs):
    async def script(user):
        await user.sees("1 run needs you")
        await user.sees("[bold red]x[/] [@click=app.quit]y[/]")
        await user.sees(r"\x1b]0;z\x07")
        assert user.screen().index(">stuck") < user.screen().index(" busy")
        await user.press("j")
        for text in ("✓ Dig", "○ Pour", "the last line", "out.log"):
            await user.sees(text)
        await user.press("?")
        await user.sees("Restore what was overwritten")
        await user.press("q", "/", *"stuq")
        await user.sees("No runs.")
        await user.press("backspace", "enter")
        await user.sees(">stuck")
        await user.press("d")
        await user.sees("No run needs you")
        make_run(runs / "late", "blocked")
        await user.press("escape")
        await user.sees(" late")
        await user.press("c")
        await user.sees("late: started")

    drive(script)


def test_versions_restore_and_the_editor(runs, clerk, monkeypatch):
    notes = runs / "stuck/progress.md"
    text = notes.read_text()
    age(write(notes, "# Gone\n").parent, 1)
    clerk.sync()
    monkeypatch.setenv("EDITOR", "echo edited >>")

    async def script(user):
        await user.sees("overwritten")
        await user.press("v")
        await user.sees("-# Notes")
        await user.press("r")
        await user.sees("Restore version 1 of progress.md?")
        await user.press("n", "q", "r")
        await user.sees("Restore progress.md")
        assert notes.read_text() == "# Gone\n"
        await user.press("y")
        await user.sees("Restored version 1")
        assert notes.read_text() == text
        await user.press("e")
        await asyncio.to_thread(wait_for, lambda: notes.read_text() == f"{text}edited\n")

    drive(script)


def test_the_selection_follows_its_run():
    def row(id, path):
        return {"id": id, "name": id, "path": path, "project": "/p", "worktree": None}

    rows = [row("a", "/p"), row("b", "/p"), row("c", "/p/completed/c")]
    assert [_index_of(each, rows) for each in (rows[1], row("c", "/p/c"))] == [1, 2]


def test_only_the_rows_in_view_are_drawn(runs, monkeypatch):
    drawn = []
    run_lines = texts.run_lines
    monkeypatch.setattr(texts, "run_lines", lambda *each: drawn.append(1) or run_lines(*each))

    async def script(user):
        await user.sees(">stuck")
        user.app.workers.cancel_all()
        row = user.app.runs.selected
        user.app.runs.show([{**row, "name": f"n{n}", "path": f"/{n}"} for n in range(20_000)])
        await user.press("G")
        await user.sees(">n19999")
        assert len(drawn) < 1000

    drive(script)


def test_no_other_command_imports_textual_and_a_pipe_is_refused(clerk):
    script = "import sys, runclerk.cli.app; sys.exit('textual' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert "needs a terminal" in clerk.run("ui", code=2).stderr


@pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux")
def test_on_a_real_terminal_without_colour(runs, clerk):
    def tmux(*arguments):
        command = ["tmux", "-f", "/dev/null", "-S", clerk.home / "tmux", *arguments]
        environment = clerk.environment | {"NO_COLOR": "1", "LANG": "C.UTF-8"}
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    tmux("new-session", "-d", "-x", "80", "-y", "24", *COMMAND, "ui")
    try:
        wait_for(lambda: "Notes: progress.md" in tmux("capture-pane", "-p").stdout)
        assert not re.search(r"[\[;][34][0-8][;m]", tmux("capture-pane", "-p", "-e").stdout)
        tmux("send-keys", "-l", "/dq/")
        wait_for(lambda: "dq/" in tmux("capture-pane", "-p").stdout)
        assert clerk.json("status")["run_counts"]["needs_you"] == 1
        tmux("send-keys", "Enter")
        wait_for(lambda: tmux("send-keys", "q").returncode)
    finally:
        tmux("kill-server")

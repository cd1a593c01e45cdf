"""What an agent's state means for its run: in `status`, for hooks, and for the jobs."""

import json
import time

import pytest
from support import QUICK, age, append, event, linux_only, wait_for, write
from support.agents import KINDS, TITLE, Claude, Codex
from support.launchers import patched

from runclerk.commands import runs
from runclerk.commands.session import Session
from runclerk.daemon.control import client
from runclerk.engine import batch
from runclerk.model.mode import Mode

pytestmark = linux_only
HURRIED = patched("""
from runclerk.agents import roster
from runclerk.daemon import agent_watch
roster.TAKEOVER = 1.5
roster._EXIT_TAKES = roster._MISSED_READS = 0.2
agent_watch._PAUSE = 0.03
""")


class Watched:
    """A daemon with short waits, and a hook that records its calls."""

    def __init__(self, clerk, shop, **settings):
        self._clerk = clerk
        self._calls = write(clerk.home / "calls")
        clerk.configure([shop], **QUICK, **settings)
        hook = f"\n[[hooks]]\nrun = ['sh', '-c', 'cat >> {self._calls}']\n"
        append(clerk.home / "config.toml", hook)
        clerk.start(command=HURRIED)

    def status(self):
        return client.status(self._clerk.places, with_runs=True)

    def weir(self):
        [row] = [row for row in self.status()["runs"] if row["id"] == "weir"]
        return row["activity"], row["agent"] and row["agent"]["state"]

    def reaches(self, *expected):
        wait_for(lambda: self.weir() == expected, message=self.weir)

    def calls(self, count):
        wait_for(lambda: len(self._calls.read_text().splitlines()) >= count)
        calls = map(json.loads, self._calls.read_text().splitlines())
        return [(call["id"], call["event"], call["why"]) for call in calls]


def at_work(start, shop, kind=Claude):
    agent = start(kind)
    agent.begin_turn()
    for path in ("runs/lock/progress.md", "runs/weir/progress.md", "src/app.py"):
        agent.edit(shop / path)
    return agent


def rows_later(clerk, shop, seconds=0):
    with Session(clerk.places) as session:
        session.environment.clock = lambda: time.time() + seconds
        return {row["id"]: row for row in runs.every_run(session, session.workspaces([str(shop)]))}


@pytest.mark.parametrize("kind", KINDS)
def test_without_a_daemon_the_run_that_it_last_wrote_in_follows_it(kind, clerk, shop, start):
    agent = at_work(start, shop, kind)
    rows = rows_later(clerk, shop, 3600)
    assert (rows["weir"]["activity"], rows["lock"]["activity"]) == ("working", "stalled")
    assert rows["weir"]["agent"]["pid"] == agent.process.pid
    agent.ask()
    assert rows_later(clerk, shop)["weir"]["activity"] == "blocked"
    agent.kill()
    assert rows_later(clerk, shop)["weir"]["activity"] == "working"
    row = rows_later(clerk, shop, 45)["weir"]
    assert (row["activity"], row["agent"]["state"]) == ("stalled", "gone")


def test_a_prompt_and_a_death_each_call_one_hook_even_over_a_restart(clerk, shop, start):
    watched = Watched(clerk, shop)
    agent = at_work(start, shop)
    watched.reaches("working", "working")
    agent.ask_permission()
    watched.reaches("blocked", "asking")
    assert "Claude Code is waiting for permission" in clerk.run("status").stdout
    watched.calls(1)
    clerk.stop()
    append(agent.transcript, (b"x" * 1023 + b"\n") * 5000)
    clerk.start(command=HURRIED)
    agent.end_turn()
    watched.reaches("idle", "idle")
    agent.begin_turn()
    watched.reaches("working", "working")
    agent.kill()
    start(Claude)  # It gets no prompt, so it has not taken over.
    watched.reaches("stalled", "gone")
    assert clerk.json("show", "weir")["activity"] == "stalled"
    assert watched.calls(2) == [
        ("weir", "blocked", "Claude Code is waiting for permission"),
        ("weir", "stalled", "Claude Code died in the middle of a turn"),
    ]
    at_work(start, shop).end_turn()
    watched.reaches("idle", "idle")


@pytest.mark.parametrize("ending", ["exit", "kill"])
def test_a_loop_with_a_client_for_each_turn_never_flickers(ending, clerk, shop, start):
    watched = Watched(clerk, shop)
    agent = at_work(start, shop)
    watched.reaches("working", "working")

    def stays_working_until(state):
        seen = []
        wait_for(lambda: seen.append(watched.weir()) or seen[-1][1] == state)
        assert {activity for activity, _ in seen} == {"working"}

    for _ in range(2):
        getattr(agent, ending)()
        stays_working_until("gone")
        agent = start(Claude)
        agent.begin_turn()
        stays_working_until("working")


def test_an_asking_agent_needs_you_even_without_a_run(clerk, shop, start, home):
    watched = Watched(clerk, shop)
    start(Claude, home).ask()
    agent = start(Codex, shop / "runs")
    agent.begin_turn()
    agent.ask()
    assert watched.calls(1) == [("codex", "blocked", "Codex is waiting for an answer")]
    [row] = watched.status()["agents"]
    assert (row["project"], row["title"], row["run"]) == (str(shop), TITLE, None)
    assert clerk.run("status").stdout.startswith("1 agent needs you")


def test_a_client_that_is_installed_later_is_followed(clerk, shop, start, home):
    (home / ".claude").rmdir()
    watched = Watched(clerk, shop)
    at_work(start, shop, Codex)
    watched.reaches("working", "working")


def test_the_setting_turns_it_off(clerk, shop, start):
    at_work(start, shop).ask()
    watched = Watched(clerk, shop, agents=False)
    assert (watched.weir(), watched.status()["agents"]) == (("idle", None), [])
    assert client.ask(clerk.places, "sessions") == {"sessions": []}


def test_a_run_and_its_machine_lines_stay_until_the_turn_has_ended(clerk, shop, start):
    agent = at_work(start, shop)
    notes = shop / "runs/weir/progress.md"
    append(notes, event())
    for name in ("weir", "lock"):
        write(shop / f"runs/{name}/run.json", {"status": "done"})
    age(shop, 600)
    Watched(clerk, shop)
    wait_for((shop / "runs/completed/lock").exists)
    clerk.sync()
    assert event() in notes.read_text()
    assert "agent's turn" in clerk.json("show", "weir")["waiting"]
    agent.end_turn()
    wait_for(lambda: event() not in (shop / "runs/completed/weir/progress.md").read_text())


@pytest.mark.parametrize("run", ["weir", "lock"])
def test_machine_lines_of_each_run_it_wrote_in_wait_ten_minutes_at_most(clerk, shop, start, run):
    at_work(start, shop)
    notes = shop / f"runs/{run}/progress.md"
    append(notes, event())
    for seconds, stays in ((0, True), (590, True), (610, False)):
        with Session(clerk.places) as session:
            session.environment.clock = lambda seconds=seconds: time.time() + seconds
            [workspace] = session.workspaces([str(shop)])
            with session.owning(workspace):
                batch.sweep(workspace, Mode(skip_waits=True))
        assert (event() in notes.read_text()) == stays


def test_a_dismissed_prompt_comes_back_with_the_next(clerk, shop, start):
    watched = Watched(clerk, shop)
    agent = at_work(start, shop)
    agent.ask()
    watched.reaches("blocked", "asking")
    clerk.run("dismiss", "weir")
    assert watched.status()["run_counts"]["needs_you"] == 0
    agent.ask_permission()
    wait_for(lambda: watched.status()["run_counts"]["needs_you"] == 1)

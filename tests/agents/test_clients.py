"""What is read from each client's files."""

import os
import sys
import time
from subprocess import PIPE, Popen

import pytest
from support import append, contents, linux_only, snapshot, write
from support.agents import KINDS, TITLE, Claude, Codex, Gemini, Opencode

from runclerk.agents import liveness
from runclerk.agents.edits import Edits
from runclerk.agents.roster import Roster

pytestmark = linux_only
each_kind = pytest.mark.parametrize("kind", KINDS)


def read_once():
    return Roster().read(time.time())


@each_kind
def test_each_state_is_read_and_nothing_is_written(kind, start, shop, home):
    agent = start(kind)
    roster = Roster()

    def turn():
        before = snapshot(home)
        [followed], [fresh] = roster.read(time.time()), read_once()
        assert snapshot(home) == before
        assert (followed.turn, followed.paths) == (fresh.turn, fresh.paths)
        return followed.turn

    assert turn() == "ended"
    agent.begin_turn()
    agent.edit(shop / "a.md")
    agent.read(shop / "b.md")
    agent.shell("echo done >> c.md")
    assert turn() == "working"
    for ask, expected in [("ask", "question"), ("ask_permission", "permission")]:
        if hasattr(agent, ask):
            getattr(agent, ask)()
            assert turn() == expected
            agent.get_answer()
            assert turn() == "working"
    [session] = read_once()
    assert (session.folder, session.title, session.pid) == (str(shop), TITLE, agent.process.pid)
    assert session.paths == (f"{shop}/c.md", f"{shop}/a.md")
    agent.kill()
    assert [(each.is_alive, each.turn) for each in read_once()] == [(False, "working")]


def test_the_edits_of_claudes_subagents_are_its_own_in_order(start, shop):
    agent = start(Claude)
    roster = Roster()
    agent.begin_turn()
    expected = ()
    for name, edit in zip("abcd", [agent.edit, agent.edit_by_subagent] * 2, strict=True):
        edit(shop / name)
        expected = (str(shop / name), *expected)
        assert roster.read(time.time())[0].paths == read_once()[0].paths == expected


@pytest.mark.parametrize("kind", [Claude, Codex, Gemini])
def test_a_huge_or_damaged_transcript_is_read_at_its_end(kind, start, shop):
    agent = start(kind)
    agent.edit(shop / "early.md")
    os.truncate(agent.transcript, 10 << 30)
    append(agent.transcript, b'\n{"type": "tool_use", "task_": [\n\xff\n["type", "tool_use"]\n')
    agent.begin_turn()
    agent.edit(shop / "a.md")
    append(agent.transcript, b"x" * (3 << 20) + b'\n{"type": "half a row')
    [session] = read_once()
    assert (session.turn, session.paths) == ("working", (f"{shop}/a.md",))


@each_kind
@pytest.mark.parametrize("damage", ["garbage", "pipe"])
def test_a_ruined_file_costs_only_its_own_agent(kind, damage, start):
    agents = {each: start(each) for each in KINDS}
    path = agents[kind].file if kind is Claude else agents[kind].transcript
    path.unlink()
    os.mkfifo(path) if damage == "pipe" else write(path, b'{"status": \xff' * 999)
    assert {each.client for each in read_once()} == {each.name for each in KINDS} - {kind.name}


@pytest.mark.parametrize(
    ("fields", "alive"),
    [({"procStart": "1"}, [False]), ({"pidDomain": "pid:[1]"}, []), ({"status": "new"}, [])],
)
def test_claude_is_alive_only_as_the_same_process_here(fields, alive, start):
    start(Claude).say(**fields)
    assert [each.is_alive for each in read_once()] == alive


def test_a_later_process_does_not_revive_a_conversation(start):
    first = start(Gemini)
    first.begin_turn()
    first.kill()
    second = start(Gemini)
    os.utime(first.transcript, (time.time() - 60,) * 2)
    second.transcript.unlink()
    assert [each.is_alive for each in read_once()] == [False]


@pytest.mark.parametrize("kind", [Gemini, Opencode])
@pytest.mark.parametrize("victim", [0, 1])
def test_of_two_agents_in_one_folder_the_dead_one_is_known(kind, victim, start, monkeypatch):
    monkeypatch.setattr(liveness, "_LOOK_EVERY", 0)
    monkeypatch.setattr(
        liveness, "_distance", lambda session, _, process: session.id != ids[process.pid]
    )
    agents = [start(kind), start(kind)]
    ids = {agent.process.pid: agent.id for agent in agents}
    roster = Roster()
    roster.read(time.time())
    agents[victim].kill()
    assert [each.id for each in roster.read(time.time()) if not each.is_alive] == [
        agents[victim].id
    ]


def test_a_database_in_use_is_read_and_left_as_it_is(start, home):
    agent = start(Opencode)
    hold = "import sqlite3, sys; d = sqlite3.connect(sys.argv[1]); d.execute('VACUUM'); input('.')"
    command = [sys.executable, "-c", hold, agent.transcript]
    with Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE) as holder:
        holder.stdout.read(1)
        agent.begin_turn()
        before = contents(home)
        assert [each.turn for each in read_once()] == ["working"]
        assert contents(home) == before and len(before) == 3


@pytest.mark.parametrize(
    ("variable", "kind", "folder"),
    [
        ("CLAUDE_CONFIG_DIR", Claude, ".claude"),
        ("CODEX_HOME", Codex, ".codex"),
        ("GEMINI_CLI_HOME", Gemini, ""),
        ("XDG_DATA_HOME", Opencode, ".local/share"),
    ],
)
def test_a_variable_moves_a_clients_folder(variable, kind, folder, start, home, monkeypatch):
    start(kind)
    monkeypatch.setenv("HOME", str(home / "elsewhere"))
    assert read_once() == []
    monkeypatch.setenv(variable, str(home / folder))
    assert len(read_once()) == 1


@pytest.mark.parametrize(
    ("command", "paths"),
    [
        ("cat > 'a b.md' <<EOF", ["/a b.md"]),
        ("make 2>&1 | tee -a out/log", ["/out/log"]),
        ("sed -i 's/a/b/' runs/a/plan.md", ["/runs/a/plan.md"]),
        ("cd runs/a && echo hi >> progress.md", ["/runs/a/progress.md"]),
        ("cat <<'EOF' > a\necho > b\nEOF\necho > c", ["/c", "/a"]),
        ("cat runs/a/plan.md; echo a -> b > $OUT", []),
    ],
)
def test_the_files_that_a_command_writes(command, paths):
    edits = Edits()
    edits.add_command(command)
    assert list(edits.newest_first) == paths

"""The daemon's answers to `runs`, `show` and `history`; `grep`'s forms; and the pager."""

import gzip
import random
import subprocess

import pytest
from support import append, make_run, write
from support.terminals import on_terminal

from runclerk.commands import grep
from runclerk.commands.session import Session
from runclerk.daemon.control import client
from runclerk.model.line_context import with_context
from runclerk.model.line_search import LineSearch


def test_the_daemon_answers_as_the_files_would_even_before_its_pass(clerk, workspace):
    clerk.configure([workspace], relocate=False)
    for name in "ab":
        make_run(workspace / name, "pending", **{"progress.md": f"# {name}\n"})
    clerk.sync()
    commands = [("runs",), ("runs", "--sort", "id"), ("show", "a"), ("history", "a")]
    alone = [clerk.json(*command) for command in commands]
    clerk.start()
    assert [clerk.json(*command) for command in commands] == alone

    def ask(query, **arguments):
        return client.ask(clerk.places, "query", query=query, here="/", options={}, **arguments)

    assert ask("runs")["result"]["rows"] == alone[0]
    make_run(workspace / "a", "blocked")
    make_run(workspace / "c")
    assert [row["status"] for row in clerk.json("runs")] == ["blocked", "pending", "running"]
    assert ask("show", run="nothing") == {}
    append(clerk.home / "config.toml", "\n[[roots]]\npath = '/nowhere'\n")
    assert ask("runs") == {}


@pytest.mark.parametrize("seed", range(20))
def test_context_is_as_gnu_greps(seed):
    chance = random.Random(seed)
    data = "\n".join(chance.choices(["hit", "miss", "", "other"], [1, 3, 2, 3], k=30)).encode()
    count, step = chance.randint(1, 3), chance.randint(1, 40)

    def read():
        return (data[start : start + step] for start in range(0, len(data), step))

    lines = with_context(LineSearch("hit", ignore_case=False).matches(read()), count, read)
    theirs = subprocess.run(["grep", f"-nC{count}", "hit"], input=data, capture_output=True)
    expected = [line for line in theirs.stdout.decode().splitlines() if line != "--"]
    assert [f"{number}{':' if hit else '-'}{text}" for number, text, hit in lines] == expected


def test_grep_groups_lines_on_a_terminal_and_takes_a_runs_name(clerk, workspace):
    make_run(workspace / "a", **{"out.log.gz": gzip.compress(b"1\nhit\n3\n4\n5\nhit\n")})
    clerk.configure([workspace])
    piped = clerk.run("grep", "-C1", "hit", "a").stdout.split()
    assert piped == [
        *("a:out.log-1-1", "a:out.log:2:hit", "a:out.log-3-3", "--"),
        *("a:out.log-5-5", "a:out.log:6:hit"),
    ]
    shown = on_terminal(clerk, "grep", "hit", NO_COLOR="1")
    assert shown == f"{workspace.parent.name}  runs/a/out.log\n2: hit\n6: hit\n"


def test_workers_give_every_line_in_order_even_when_they_run_out_of_room(
    clerk, workspace, monkeypatch
):
    for name, value in {"_SMALLEST_BATCH": 120_000, "_MOST_HELD": 2000}.items():
        monkeypatch.setattr(grep, name, value)
    make_run(workspace / "a", **{f"{number:02}.log": "hit\n" * number for number in range(30)})
    write(workspace / "a/15.log.gz", "damaged")
    errors = []
    with Session(clerk.places) as session:
        places = grep.runs_under(session, str(workspace), errors.append)
        rows = list(
            grep.grep(places, grep.Query(LineSearch("hit", ignore_case=True)), errors.append)
        )
    expected = [(f"{file:02}.log", line + 1) for file in range(30) for line in range(file)]
    assert [(row["file"], row["line"]) for row in rows] == expected and len(errors) == 1


def test_long_output_goes_to_the_pager_only_on_a_terminal(clerk, workspace):
    run = make_run(workspace / "a", **{"progress.md": "# A\n"})
    clerk.sync(workspace)
    clerk.environment |= {"PAGER": "sed s/^/paged/", "LINES": "24"}
    assert "paged" not in on_terminal(clerk, "show", run)
    append(run / "progress.md", "line\n" * 40)
    for command in ("show", "diff"):
        assert on_terminal(clerk, command, run).startswith("paged")
        assert "paged" not in clerk.run(command, run).stdout
    assert "+line" in on_terminal(clerk, "diff", run, PAGER="no-such-pager")

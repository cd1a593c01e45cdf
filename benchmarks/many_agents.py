"""The daemon beside ten busy agents and 5,000 old transcripts, one of them of 10 GB."""

import json
import os
import shutil
import sqlite3
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from itertools import cycle, islice
from pathlib import Path

from bench import Bench
from programs import check
from report import Row, percent, seconds, size

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from support import append, make_run, write
from support.agents import Claude, Codex, Gemini, Opencode

_AGENTS = 10
_STEP = 2
"""Each agent makes a call with 20 KB of output every so many seconds."""


def _fill_with_old(home: Path, agents: list, count: int) -> None:
    """Add a year's transcripts, a quarter for each client. The newest are of the last few days."""
    claude, codex, gemini, opencode = agents[:4]
    for number in range(count // 4):
        then = time.time() - 3600 - number * 365 * 86400 // (count // 4)
        day = time.strftime("%Y/%m/%d", time.gmtime(then))
        for agent, path in (
            (claude, f".claude/projects/p{number % 50}/{number}.jsonl"),
            (codex, f".codex/sessions/{day}/rollout-T-{number}.jsonl"),
            (gemini, f".gemini/tmp/p{number % 50}/chats/session-T-{number}.jsonl"),
        ):
            text = agent.transcript.read_text().replace(agent.id, f"old{number}")
            os.utime(write(home / path, text), (then, then))
        write(home / f".gemini/tmp/p{number % 50}/.project_root", f"/old/p{number % 50}")
        with closing(sqlite3.connect(opencode.transcript)) as database, database:
            row = f"old{number}", "/old", "Old", None, 1000 * then, 1000 * then
            database.execute("INSERT INTO session VALUES (?, ?, ?, ?, ?, ?)", row)


def _work(agents: list, stop: threading.Event) -> None:
    for number, agent in enumerate(cycle(agents)):
        if stop.wait(_STEP / len(agents)):
            return
        agent.edit(agent.folder / f"src/{number % 300}.py")
        if not isinstance(agent, Opencode):
            append(agent.transcript, json.dumps({"type": "output", "text": "x" * 20_000}) + "\n")


def beside_agents(bench: Bench) -> Iterator[Row]:
    top, clerk, output = bench.folder(), bench.clerk(), bench.folder() / "output"
    home = Path(clerk.environment["HOME"])
    projects = [top / f"project{number}" for number in range(_AGENTS)]
    for project in projects:
        write(make_run(project / "runs/one") / "progress.md", "# One\n")
        write(project / "go.mod")

    other_top, other = bench.folder() / "copy", bench.clerk()
    shutil.copytree(top, other_top)
    with ExitStack() as stack:
        kinds = islice(cycle((Claude, Codex, Gemini, Opencode)), _AGENTS)
        agents = [kind(home, project) for kind, project in zip(kinds, projects, strict=True)]
        for agent in agents:
            stack.callback(agent.kill)
            agent.edit(agent.folder / "src/main.py")
        _fill_with_old(home, agents, bench.scaled(5000, 40))
        os.truncate(agents[1].transcript, 10 * 10**9)  # Sparse, and one line.
        append(agents[1].transcript, "\n")
        for agent in agents:
            agent.begin_turn()
            agent.edit(agent.folder / "runs/one/progress.md")
        stop = threading.Event()
        worker = threading.Thread(target=_work, args=(agents, stop))
        worker.start()
        stack.callback(worker.join)
        stack.callback(stop.set)
        with clerk.watching(top, workspaces=_AGENTS) as daemon:
            share = daemon.share_of_a_core(bench.scaled(60, 5))
            alone, beside = [], []
            with other.watching(other_top, workspaces=_AGENTS):
                for _ in range(4 * len(bench.rounds)):
                    alone.append(other.timed("status", "--json", output=output))
                    beside.append(clerk.timed("status", "--json", output=output))
            found = [row["run"] for row in json.loads(output.read_bytes())["agents"]]
            check(sorted(found) == [f"{each}/runs/one" for each in projects], str(found))
            yield Row("CPU beside ten agents, share of a core", percent, [share], must=0.005)
            yield Row("Resident memory beside them", size, [daemon.memory()], must=70e6)
    yield Row("`status` beside them", seconds, beside, "with no client's files", alone, must=1.1)

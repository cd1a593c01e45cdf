"""`runs`, `show` and `history` beside `status`, and the terminal browser with many runs."""

import asyncio
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import trees
from bench import Bench
from programs import check
from report import Row, seconds

_PROJECTS = 20


def _make(top: Path, count: int, files: int) -> None:
    for number in range(count):
        project = top / f"project{number % _PROJECTS}"
        run = trees.make_run(project / f"runs/run-{number}", "pending")
        trees.write(project / "go.mod", b"")
        for name in ("progress.md", *(f"note-{index}.md" for index in range(files))):
            trees.write(run / name, f"# Run {number}\n".encode())


def quick_answers(bench: Bench) -> Iterator[Row]:
    count = bench.scaled(400, _PROJECTS)
    top, clerk, output = bench.folder(), bench.clerk(), bench.folder() / "output"
    _make(top, count, 10)
    commands = ["runs", "runs --json", "runs --sort id", "show run-7", "history run-7"]
    with clerk.watching(top, workspaces=_PROJECTS):
        for command in commands:
            ours, theirs = [], []
            for _ in range(4 * len(bench.rounds)):
                theirs.append(clerk.timed("status", output=output))
                ours.append(clerk.timed(*command.split(), output=output))
            check("progress.md" in output.read_text() or "run-7" in output.read_text(), command)
            work = f"`{command}` with {count} runs"
            yield Row(work, seconds, ours, "`status`", theirs, must=2.5, aim=1.5)
        clerk.timed("runs", "--json", output=output)
        check(len(json.loads(output.read_bytes())) == count, "`runs` did not list every run")


async def _browse(count: int, presses: int) -> tuple[float, float, list[float]]:
    """Return the seconds until the first rows, until all of them, and for each key."""
    from runclerk.cli.ui.app import Browser

    app = Browser()
    began = time.perf_counter()
    async with app.run_test(size=(120, 40)):
        marks = []
        for wanted in (1, count):
            while len(app.runs.rows) < wanted:
                await asyncio.sleep(0.005)
            marks.append(time.perf_counter() - began)
        keys = []
        for _ in range(presses):
            pressed = time.perf_counter()
            drawn = asyncio.Event()
            app.runs.action_move(1)
            app.call_after_refresh(drawn.set)
            await drawn.wait()
            keys.append(time.perf_counter() - pressed)
            await asyncio.sleep(0.1)
    return marks[0], marks[1], keys


def browser(bench: Bench) -> Iterator[Row]:
    results = []
    for count in (_PROJECTS, bench.scaled(20_000, _PROJECTS)):
        top, clerk = bench.folder(), bench.clerk()
        _make(top, count, 0)
        with clerk.watching(top, workspaces=_PROJECTS), patch.dict(os.environ, clerk.environment):
            results.append(asyncio.run(_browse(count, 10 * len(bench.rounds))))
    few, many = results
    work = f"`ui` with {count:,} runs"
    yield Row(f"{work}: first rows", seconds, [many[0]], f"{_PROJECTS} runs", [few[0]])
    yield Row(f"{work}: all rows", seconds, [many[1]], f"{_PROJECTS} runs", [few[1]])
    yield Row(f"{work}: one step down", seconds, many[2], f"{_PROJECTS} runs", few[2], must=2)

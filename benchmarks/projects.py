"""A folder of 200 projects: the search, the commands over all of them, and the idle daemon."""

import json
import os
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from random import Random

from bench import Bench
from programs import check, require, timed
from report import Row, seconds, size
from resting import idle_row

from runclerk.engine.config.config_file import Root
from runclerk.engine.discovery.search import RootSearch
from runclerk.layouts import registry

_PROJECTS, _PACKAGES, _FILES_IN_A_PACKAGE = 200, 40, 50
_PLAN = "# Task Plan: Tidy\n\n### Phase 1: step\n- **Status:** in_progress\n"
_WORKSPACES = (
    {".planning/one/task_plan.md": _PLAN, ".planning/two/task_plan.md": _PLAN},
    {"runs/one/run.json": '{"status": "running"}', "runs/two/progress.md": "# Progress\n"},
    {
        "openspec/changes/one/tasks.md": "- [x] 1.1 a\n- [ ] 1.2 b\n",
        "openspec/changes/two/tasks.md": "- [ ] 1.1 a\n",
    },
    {
        ".kiro/specs/one/tasks.md": "- [x] 1. a\n- [ ] 2. b\n",
        ".kiro/specs/two/tasks.md": "- [ ] 1. a\n",
    },
)
_SOURCES = {
    "package.json": "{}",
    ".gitignore": "node_modules\n",
    "src/main.js": "",
    "scripts/build.js": "",
}


def _make(top: Path, count: int) -> None:
    """Each is a repository with one workspace of two runs.

    Half lie one level deeper, in groups of ten.
    """
    for number in range(count):
        project = top / (f"group{number // 20}" if number % 2 else "") / f"project{number}"
        for name, text in {**_SOURCES, **_WORKSPACES[number % len(_WORKSPACES)]}.items():
            (project / name).parent.mkdir(parents=True, exist_ok=True)
            (project / name).write_text(text)
        subprocess.run(["git", "init", "--quiet", "--template=", project], check=True)
        for package in (project / "node_modules" / f"package{index}" for index in range(_PACKAGES)):
            package.mkdir(parents=True)
            for name in (
                "package.json",
                *(f"{index}.js" for index in range(1, _FILES_IN_A_PACKAGE)),
            ):
                os.close(os.open(package / name, os.O_CREAT | os.O_WRONLY, 0o644))


def _search(top: Path, count: int) -> float:
    """In this process, which leaves out Python's start-up.

    Nothing is kept from one search to the next.
    """
    began = time.perf_counter()
    contents = RootSearch(
        Root(str(top), "auto", {}), str(top), registry.recogniser("auto", ())
    ).run()
    took = time.perf_counter() - began
    check(
        len(contents.workspaces) == count,
        f"the search found {len(contents.workspaces)} of {count} workspaces",
    )
    return took


def _find(top: Path) -> float:
    pruned = ["(", "-name", ".*", "-o", "-name", "node_modules", ")", "-prune", "-print"]
    return timed(["find", str(top), "-mindepth", "1", *pruned, "-o", "-print"])


def monorepo(bench: Bench) -> Iterator[Row]:
    """Time the search of one repository of 500 packages, of which every 25th has a workspace."""
    require("find", "git")
    count = bench.scaled(500, 25)

    def make(path: Path, _: Random) -> None:
        for number in range(count):
            sources = {f"src/part{index // 4}/unit{index}/main.js": "" for index in range(16)}
            plans = _WORKSPACES[2] if number % 25 == 0 else {}
            for name, text in {**_SOURCES, **sources, **plans}.items():
                file = path / f"packages/package{number}" / name
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text(text)
        subprocess.run(["git", "init", "--quiet", "--template=", path], check=True)
        subprocess.run(["git", "-C", path, "add", "."], check=True)

    top = bench.generated("monorepo", make)
    rounds = [(_find(top), _search(top, len(range(0, count, 25)))) for _ in bench.rounds]
    theirs, ours = zip(*rounds, strict=True)
    yield Row(f"Search of {count} packages", seconds, ours, "find, pruned alike", theirs, must=5)


def folder_of_projects(bench: Bench) -> Iterator[Row]:
    require("find", "git")
    count = bench.scaled(_PROJECTS, 4)

    def make(path: Path, _: Random) -> None:
        _make(path, count)

    top, clerk, output = bench.generated("projects", make), bench.clerk(), bench.folder() / "output"
    clerk.timed("sync", top)
    rounds = [(_find(top), _search(top, count)) for _ in bench.rounds]
    theirs, ours = zip(*rounds, strict=True)
    yield Row(f"Search of {count} projects", seconds, ours, "find, pruned alike", theirs, must=5)

    for command in ("sync", "runs"):
        times = [clerk.timed(command, top, "--json", output=output) for _ in bench.rounds]
        yield Row(f"`{command}` over them, with nothing changed", seconds, times)
    check(len(json.loads(output.read_bytes())) == 2 * count, "`runs` did not list every run")

    with clerk.watching(top, workspaces=count) as daemon:
        descriptors = daemon.descriptors()
        instances = sum("inotify" in target for target in descriptors)
        check(instances == 1, f"it uses {instances} inotify instances")
        work = f"Idle CPU with {count} projects, share of a core"
        yield from idle_row(bench, work, daemon, [clerk.home], must=0.0005, aim=0.0002)
        note = f"One inotify instance, {len(descriptors):,} descriptors."
        yield Row(
            f"Resident memory with {count} projects", size, [daemon.memory()], must=80e6, note=note
        )

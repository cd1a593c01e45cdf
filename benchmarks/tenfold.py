"""Ten times the projects, the runs, or the runs that come and go."""

import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import trees
from bench import Bench
from clerk import MANIFEST, Clerk
from programs import check, wait_until
from report import Row, seconds, size

_AT_A_TIME = 100


def _make_run(path: Path) -> Path:
    trees.make_run(path, "running")
    trees.write(path / "progress.md", f"# {path}\n".encode())
    return path


def _costs(bench: Bench, top: Path, runs: list[Path], workspaces: int) -> list[float]:
    """Return the times of a first and an unchanged sync, and the CPU time of a daemon's start."""
    clerk = bench.clerk()
    times = [clerk.timed("sync", top), clerk.timed("sync", top)]
    check(all((run / MANIFEST).exists() for run in runs), "a run has no manifest")
    with bench.clerk().watching(top, workspaces=workspaces) as daemon:
        times.append(daemon.cpu())
    shutil.rmtree(top)
    return times


def _rows(bench: Bench, what: str, few: int, costs: Callable[[int], list[float]]) -> Iterator[Row]:
    rounds = [(costs(few), costs(10 * few)) for _ in bench.rounds]
    for index, work in enumerate(("First `sync`", "Unchanged `sync`", "The daemon's first pass")):
        small = [each[index] for each, _ in rounds]
        large = [each[index] for _, each in rounds]
        yield Row(f"{work}, {10 * few:,} {what}", seconds, large, f"{few:,}", small, must=12)


def projects(bench: Bench) -> Iterator[Row]:
    def costs(count: int) -> list[float]:
        top = bench.folder()
        runs = [_make_run(top / f"project{number}/runs/one") for number in range(count)]
        for run in runs:
            trees.write(run.parents[1] / "package.json", b"{}")
        return _costs(bench, top, runs, count)

    return _rows(bench, "projects", bench.scaled(200, 2), costs)


def runs(bench: Bench) -> Iterator[Row]:
    def costs(count: int) -> list[float]:
        top = bench.folder()
        made = [_make_run(top / f"run{number}") for number in range(count)]
        return _costs(bench, top, made, 1)

    return _rows(bench, "runs", bench.scaled(1000, 2), costs)


def _come_and_go(clerk: Clerk, top: Path, numbers: range) -> None:
    for start in numbers[::_AT_A_TIME]:
        made = [_make_run(top / f"run{start + offset}") for offset in range(_AT_A_TIME)]
        wait_until(lambda made=made: all((run / MANIFEST).exists() for run in made), "manifests")
        for run in made:
            shutil.rmtree(run)
        wait_until(lambda: clerk.status()["workspaces"][0]["active"] == 1, "the runs to go")


def churn(bench: Bench) -> Iterator[Row]:
    few = _AT_A_TIME * bench.scaled(10)
    small, large, before, after = [], [], [], []
    for _ in bench.rounds:
        top, clerk = bench.folder(), bench.clerk()
        _make_run(top / "stays")
        with clerk.watching(top) as daemon:
            at_start = daemon.cpu()
            _come_and_go(clerk, top, range(few))
            before.append(daemon.memory_at_rest())
            small.append(daemon.cpu() - at_start)
            _come_and_go(clerk, top, range(few, 10 * few))
            after.append(daemon.memory_at_rest())
            large.append(daemon.cpu() - at_start)
    work = f"{10 * few:,} runs that come and go"
    yield Row(f"CPU time for {work}", seconds, large, f"{few:,}", small, must=12)
    yield Row(f"Memory after {work}", size, after, f"after {few:,}", before, must=1.05)

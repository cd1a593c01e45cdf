"""Whether the daemon's cost follows the change, and not the size of the run.

All at default settings.
"""

import hashlib
import os
import resource
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from random import Random

import trees
from bench import Bench
from clerk import MANIFEST, digests_in
from programs import Server, require, timed, wait_until
from report import Row, percent, seconds, size

_AFTERMATH = 4.0
"""Seconds for all that follows a write: the wait for quiet, the overview, and the tick that saves
the cache.
"""


def _run_of(bench: Bench, files: int, random: Random) -> Path:
    run = trees.make_run(bench.folder() / "tasks" / "run-large", "running")
    for number in range(files):
        folder = run / "out" / str(number // 500)
        folder.mkdir(parents=True, exist_ok=True)
        trees.write(folder / f"{number}.bin", random.randbytes(100))
    return run


def _paced(count: int, interval: float) -> Iterator[int]:
    began = time.monotonic()
    for number in range(count):
        time.sleep(max(0, began + number * interval - time.monotonic()))
        yield number


def _wait_until_listed(run: Path, path: Path) -> None:
    name, sha = str(path.relative_to(run)), hashlib.sha256(path.read_bytes()).hexdigest()
    wait_until(lambda: digests_in(run).get(name) == sha, f"the digest of {path}", 120, every=0.5)
    time.sleep(_AFTERMATH)


def _calm_start(daemon: Server) -> tuple[float, float, float]:
    time.sleep(_AFTERMATH)
    os.sync()  # A write to a page that is dirty already would not be counted.
    return daemon.cpu(), daemon.bytes_written_to_disk(), time.monotonic()


def small_files(bench: Bench) -> Iterator[Row]:
    count, random = bench.scaled(1000, 50), bench.random("small files")
    run = _run_of(bench, 0, random)
    with bench.clerk().watching(run.parent.parent) as daemon:
        cpu, written, began = _calm_start(daemon)
        for number in _paced(count, 0.02):
            trees.write(last := run / f"{number}.bin", random.randbytes(100))
        took = time.monotonic() - began
        _wait_until_listed(run, last)
        cpu, written = daemon.cpu() - cpu, daemon.bytes_written_to_disk() - written
    work, final = (
        f"{count:,} small files into one run, 20 ms apart",
        (run / MANIFEST).stat().st_size,
    )
    yield Row(
        f"{work}: bytes written", size, [written], "the final manifest", [final], must=20, aim=5
    )
    yield Row(f"{work}: share of a core", percent, [cpu / took], must=0.05, aim=0.02)


def _find_cpu(run: Path) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    timed(["find", run, "-printf", "%s %T@\n"])
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def write_in_large_run(bench: Bench) -> Iterator[Row]:
    require("find")
    count, random = bench.scaled(20_000, 1000), bench.random("large run")
    run, clerk, ours, theirs = _run_of(bench, count, random), bench.clerk(), [], []
    clerk.timed("sync", run.parent.parent)
    with clerk.watching(run.parent.parent) as daemon:
        _calm_start(daemon)
        for number in bench.rounds:
            theirs.append(min(_find_cpu(run), _find_cpu(run)))
            before = daemon.cpu()
            trees.write(path := run / f"added-{number}.bin", random.randbytes(8192))
            _wait_until_listed(run, path)
            ours.append(daemon.cpu() - before)
        note = f"the daemon held {size(daemon.memory())}."
    shutil.rmtree(run)
    work = f"One write in a run of {count:,} files: CPU"
    yield Row(work, seconds, ours, "`find -printf` of that run", theirs, must=2, aim=0.5, note=note)


def log_in_large_run(bench: Bench) -> Iterator[Row]:
    count, duration = bench.scaled(5000, 1000), bench.scaled(30, 10)
    run = _run_of(bench, count, bench.random("logging run"))
    with bench.clerk().watching(run.parent.parent) as daemon:
        cpu, _, began = _calm_start(daemon)
        for number in _paced(5 * duration, 0.2):
            with open(run / "output.log", "a") as log:
                log.write(f"step {number} is done\n")
        share = (daemon.cpu() - cpu) / (time.monotonic() - began)
        _wait_until_listed(run, run / "output.log")
    work = f"Five log lines a second in a run of {count:,} files: share of a core"
    yield Row(work, percent, [share], must=0.01, aim=0.003)

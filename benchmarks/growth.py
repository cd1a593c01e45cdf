"""How the costs grow: ten times the tree, one huge run, many roots, and a log that never rests."""

import hashlib
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from random import Random
from statistics import median

import trees
from bench import STANDARD_RUNS, Bench
from clerk import check_manifests, digests_in
from latency import WRITES, runclerk_median, wait_for_digest
from notify import PUT_IN_PLACE, Notifier, recording_opens
from passes import SHA256SUM, hash_with_peer, read_digests
from programs import check, require, wait_until
from report import Row, percent, seconds, size
from resting import idle_row
from trees import Tree

_ROOTS = 100
_APPENDS_PER_SECOND = 1000


def _both_sizes(bench: Bench) -> tuple[Tree, Tree]:
    """Both have small files. Against the standard tree's larger ones, the ratio would flatter."""
    return bench.tree("small-files", trees.SMALL_SIZES), bench.tree(
        "tenfold", trees.SMALL_SIZES, times=10
    )


def _files(tree: Tree) -> str:
    return f"{len(tree.runs) * trees.FILES_PER_RUN:,} files"


def tenfold_passes(bench: Bench) -> Iterator[Row]:
    require("find", "xargs", "sha256sum")
    base, tenfold = both = _both_sizes(bench)
    outputs = [bench.folder() / "digests" for _ in both]
    for tree, output in zip(both, outputs, strict=True):
        bench.reset(tree)
        hash_with_peer(tree, SHA256SUM, output)
    small, large = zip(
        *([bench.first_sync(tree) for tree in both] for _ in bench.rounds), strict=True
    )
    for tree, output in zip(both, outputs, strict=True):
        check_manifests(tree.runs, read_digests(output))
    yield Row(f"First `sync` of {_files(tenfold)}", seconds, large, _files(base), small, must=12)
    pairs = [(bench.synced(tree), tree) for tree in both]
    small, large = zip(
        *([clerk.timed("sync", tree.path) for clerk, tree in pairs] for _ in bench.rounds),
        strict=True,
    )
    yield Row(
        f"Unchanged `sync` of {_files(tenfold)}", seconds, large, _files(base), small, must=12
    )


def tenfold_latency(bench: Bench) -> Iterator[Row]:
    base, tenfold = _both_sizes(bench)
    base_clerk, tenfold_clerk = (
        bench.synced(base).without_wait(),
        bench.synced(tenfold).without_wait(),
    )
    random = bench.random("tenfold latency")
    small, large = [], []
    with (
        base_clerk.watching(base.path) as base_daemon,
        tenfold_clerk.watching(tenfold.path) as daemon,
    ):
        before = base_daemon.cpu(), daemon.cpu()
        for _ in bench.rounds:
            daemon.wait_until_calm()
            small.append(runclerk_median(base.active, random))
            base_daemon.wait_until_calm()
            large.append(runclerk_median(tenfold.active, random))
        writes = WRITES * len(bench.rounds)
        note = (
            f"CPU for each write was {seconds((daemon.cpu() - before[1]) / writes)}, "
            f"against {seconds((base_daemon.cpu() - before[0]) / writes)}; memory was "
            f"{size(daemon.memory())}."
        )
        yield Row(
            f"One write with no wait among {_files(tenfold)}, median",
            seconds,
            large,
            _files(base),
            small,
            1.5,
            note=note,
        )
        time.sleep(1)
        daemon.wait_until_calm()
        written = tenfold.active[0]
        with recording_opens(run for run in tenfold.runs if run != written) as opened:
            overview = tenfold.path / "index.md"
            stale = overview.stat().st_ctime_ns
            runclerk_median([written], random, writes=1)
            wait_until(
                lambda: overview.stat().st_ctime_ns != stale, "index.md to show the write", 60
            )
            daemon.wait_until_calm()
        check(
            not opened,
            f"one write opened {len(opened):,} paths in other runs, such as "
            f"{min(opened, default='')}",
        )


def _burst_into(run: Path, contents: dict[str, bytes]) -> tuple[float, float]:
    """How long the writing took, and how long after it the manifest was complete."""
    expected = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    *_, last = expected.values()
    with closing(Notifier()) as notifier:
        notifier.watch(run, PUT_IN_PLACE)
        os.sync()
        began = time.perf_counter()
        for folder in {os.path.dirname(name) for name in contents}:
            (run / folder).mkdir(parents=True)
        for name, content in contents.items():
            trees.write(f"{run}/{name}", content)
        ended = time.perf_counter()
        while True:
            seen = wait_for_digest(notifier, run, last, timeout=300)
            if expected.items() <= digests_in(run).items():
                return ended - began, seen - ended


def burst(bench: Bench) -> Iterator[Row]:
    count, random = bench.scaled(50_000), bench.random("burst")
    contents = {
        f"out/{n // 500}/{n}.bin": random.randbytes(random.randint(*trees.SMALL_SIZES))
        for n in range(count)
    }
    writing, lag, cpu, memory, afterwards = [], [], [], [], []
    for _ in bench.rounds:
        workspace = bench.folder()
        run = trees.make_run(workspace / "tasks" / "run-burst", "running")
        with bench.clerk().watching(workspace) as daemon:
            before = daemon.cpu()
            wrote, lagged = _burst_into(run, contents)
            daemon.wait_until_calm()
            writing.append(wrote)
            lag.append(lagged)
            cpu.append(daemon.cpu() - before)
            memory.append(daemon.memory())
            afterwards.append(runclerk_median([run], random, writes=1))
        shutil.rmtree(workspace)
    note = (
        f"writing took {seconds(median(writing))}; the daemon used {seconds(median(cpu))} of CPU "
        f"and ended at {size(median(memory))}."
    )
    yield Row(
        f"Burst of {count:,} files in one run, last close until all are listed",
        seconds,
        lag,
        note=note,
    )
    yield Row(f"One more write in that run of {count:,} files", seconds, afterwards)


def many_roots(bench: Bench) -> Iterator[Row]:
    runs = bench.scaled(STANDARD_RUNS // _ROOTS)

    def make(path: Path, random: Random) -> None:
        for number in range(_ROOTS):
            trees.make_workspace(path / f"root-{number:03}", random, runs, trees.SMALL_SIZES)

    folder, clerk = bench.generated("roots", make), bench.clerk()
    roots = [Tree(path) for path in sorted(folder.iterdir())]
    for root in roots:
        root.reset()
    files = _ROOTS * runs * trees.FILES_PER_RUN
    os.sync()
    began = time.monotonic()
    with clerk.watching(*(root.path for root in roots)) as daemon:
        note = (
            f"the first scan of their {files:,} files was over within "
            f"{seconds(time.monotonic() - began)}."
        )
        hashed = sum(
            bool(sha) for root in roots for run in root.runs for sha in digests_in(run).values()
        )
        check(hashed == files, f"runclerk hashed {hashed:,} of {files:,} files")
        yield Row(
            f"{_ROOTS} roots in one daemon, resident memory",
            size,
            [daemon.memory_at_rest()],
            note=note,
        )
        yield from idle_row(
            bench,
            f"{_ROOTS} roots, idle share of a core",
            daemon,
            [folder, clerk.home],
            must=0.0005,
            aim=0.0002,
        )


def appended_log(bench: Bench) -> Iterator[Row]:
    tree, duration = bench.tree(), bench.scaled(60, 5)
    log, count = tree.active[0] / f"{trees.ADDED}output.log", duration * _APPENDS_PER_SECOND
    with bench.synced(tree).watching(tree.path) as daemon:
        os.sync()
        before, began = daemon.cpu(), time.monotonic()
        for number in range(count):
            time.sleep(max(0, began + number / _APPENDS_PER_SECOND - time.monotonic()))
            with open(
                log, "ab", buffering=0
            ) as file:  # As `>>` does. Each close is one more event.
                file.write(
                    f"{time.time():.6f} INFO step {number} of {count} is done, and all is "
                    "well\n".encode()
                )
        ended, used = time.monotonic(), daemon.cpu() - before
        sha = hashlib.sha256(log.read_bytes()).hexdigest()
        wait_until(
            lambda: digests_in(log.parent).get(log.name) == sha,
            "the log's last digest",
            60,
            every=0.02,
        )
        lag = time.monotonic() - ended
    note = (
        f"{count / (ended - began):,.0f} appends a second; the digest was right {seconds(lag)} "
        "after the last."
    )
    work = (
        f"A log appended to {_APPENDS_PER_SECOND:,} times a second for {duration} s, share of a "
        "core"
    )
    yield Row(work, percent, [used / (ended - began)], must=0.05, note=note)

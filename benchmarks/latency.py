"""From the close of a new file until its digest can be read, beside a watchman subscription."""

import hashlib
import itertools
import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from random import Random
from statistics import median

import trees
import watchman
from bench import Bench
from clerk import MANIFEST, digests_in
from notify import PUT_IN_PLACE, Notifier
from passes import OPENSSL, read_digests
from programs import Failed, Server, check, require, timed, wait_until
from report import Row, seconds, size
from trees import Tree

WRITES = 40
_WAITING_WRITES, _LOADED_WRITES = 8, 100
_PAUSE = (0.03, 0.07)
"""Longer than watchman's settle time, and uneven so that writes fall in step with no timer."""
_numbers = itertools.count()


def _write_new(run: Path, content: bytes, random: Random) -> tuple[Path, float]:
    time.sleep(random.uniform(*_PAUSE))
    path = run / f"{trees.ADDED}{next(_numbers)}.bin"
    with open(path, "xb", buffering=0) as file:
        file.write(content)
        return (
            path,
            time.perf_counter(),
        )  # Before the close, which may hand the core to the watcher.


def wait_for_digest(notifier: Notifier, run: Path, sha: str, timeout: float = 60) -> float:
    """When the manifest was first seen to hold the digest.

    The notifier has to be watching the run already.
    """
    manifest, deadline = f"{run}/{MANIFEST}", time.monotonic() + timeout
    while time.monotonic() < deadline:
        if manifest in notifier.read(deadline - time.monotonic()):
            with open(manifest, "rb") as file:
                content, seen = file.read(), time.perf_counter()
            if sha.encode() in content:
                return seen
    raise Failed(f"a digest did not reach {manifest} within {timeout:g} s")


def runclerk_writes(runs: list[Path], random: Random, more: Callable[[int], bool]) -> list[float]:
    """The latency of each write, to runs picked at random, for as long as `more(writes so far)`
    holds.
    """
    latencies: list[float] = []
    with closing(Notifier()) as notifier:
        while more(len(latencies)):
            run, content = random.choice(runs), random.randbytes(8192)
            sha = hashlib.sha256(content).hexdigest()
            notifier.watch(run, PUT_IN_PLACE)
            path, closed = _write_new(run, content, random)
            latencies.append(wait_for_digest(notifier, run, sha) - closed)
            check(
                digests_in(run).get(path.name) == sha,
                f"{path} has the wrong digest in its manifest",
            )
    return latencies


def runclerk_median(runs: list[Path], random: Random, writes: int = WRITES) -> float:
    os.sync()
    return median(runclerk_writes(runs, random, lambda done: done < writes))


def _watchman_median(bench: Bench, tree: Tree, random: Random, *, settle: bool = True) -> float:
    latencies = []
    with watchman.watching(tree.path, bench.folder(), settle=settle) as peer:
        peer.subscribe()
        os.sync()
        for _ in range(WRITES):
            content = random.randbytes(8192)
            sha1 = hashlib.sha1(content).hexdigest()
            path, closed = _write_new(random.choice(tree.active), content, random)
            peer.wait_for(path, sha1)
            latencies.append(time.perf_counter() - closed)
    return median(latencies)


def one_write(bench: Bench) -> Iterator[Row]:
    require("watchman")
    tree, random = bench.tree(), bench.random("latency")
    for waits, label in ((True, "both at their defaults"), (False, "with their waits turned off")):
        clerk = bench.synced(tree).without_wait(not waits)
        ours, theirs = [], []
        for _ in bench.rounds:
            theirs.append(_watchman_median(bench, tree, random, settle=waits))
            tree.remove_added()
            with clerk.watching(tree.path):
                ours.append(
                    runclerk_median(tree.active, random, _WAITING_WRITES if waits else WRITES)
                )
        yield Row(
            f"File closed until its digest is in `index.json`, {label}",
            seconds,
            ours,
            "watchman",
            theirs,
        )


def _writes_while_hashing(
    daemon: Server, tree: Tree, large: Path, sha: str, random: Random
) -> list[float]:
    busy, *others = tree.active
    link, before = busy / f"{trees.ADDED}{next(_numbers)}.bin", daemon.bytes_read()
    os.link(large, link)  # It appears whole, with a new ctime and no write-back.
    started = before + min(1 << 20, large.stat().st_size)
    wait_until(
        lambda: daemon.bytes_read() >= started, "the daemon to read the large file", 60, every=0.005
    )
    deadline = time.monotonic() + 600

    def is_hashing(_: int) -> bool:
        check(time.monotonic() < deadline, "the large file was not hashed within ten minutes")
        return not digests_in(busy).get(link.name)

    latencies = runclerk_writes(others, random, is_hashing)
    check(digests_in(busy)[link.name] == sha, "the large file has the wrong digest in its manifest")
    link.unlink()
    return latencies


def one_write_under_load(bench: Bench) -> Iterator[Row]:
    require("watchman", "openssl")
    length = bench.scaled(
        2 * 10**9, 2 * 10**8
    )  # A smaller file is hashed before a write can be timed.
    folder = bench.generated(
        "load", lambda path, random: trees.make_large_file(path / "data.bin", random, length)
    )
    large, output = folder / "data.bin", bench.folder() / "digest"
    timed([*OPENSSL.split(), large], output)
    sha, tree, random = (
        read_digests(output)[str(large)],
        bench.tree(),
        bench.random("loaded latency"),
    )
    clerk = bench.synced(tree).without_wait()
    ours, theirs, writes = [], [], 0
    for _ in bench.rounds:
        theirs.append(_watchman_median(bench, tree, random))
        tree.remove_added()
        latencies: list[float] = []
        with clerk.watching(tree.path) as daemon:
            os.sync()
            while len(latencies) < bench.scaled(_LOADED_WRITES, 20):
                latencies += _writes_while_hashing(daemon, tree, large, sha, random)
        ours.append(sorted(latencies)[math.ceil(0.99 * len(latencies)) - 1])
        writes += len(latencies)
    work = f"One write with no wait, 99th percentile, while {size(length)} is hashed in another run"
    note = f"{writes:,} writes in all; the worst round's percentile was {seconds(max(ours))}."
    yield Row(
        work, seconds, ours, "watchman's median, at its default", theirs, must=2, aim=1, note=note
    )

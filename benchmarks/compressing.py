"""The compression job beside gzip and pigz."""

import gzip
import hashlib
import os
import shutil
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

import logs
import trees
from bench import Bench
from clerk import digests_in
from programs import Failed, check, require, timed, warm
from report import Row, seconds, size

_RUNS = 10


def _check_packed(original: Path, copy: Path) -> int:
    """The size of the `.gz` that took the copy's place."""
    packed = copy.with_name(f"{copy.name}.gz")
    check(packed.exists() and not copy.exists(), f"{copy} was not compressed")
    content = packed.read_bytes()
    try:
        check(gzip.decompress(content) == original.read_bytes(), f"{packed} unpacks to other bytes")
    except (OSError, EOFError, zlib.error) as error:
        raise Failed(f"{packed} does not unpack: {error}") from None
    listed = digests_in(copy.parent).get(packed.name)
    check(
        listed == hashlib.sha256(content).hexdigest(),
        f"{packed} has the wrong digest in its manifest",
    )
    return len(content)


def _compress_copies(bench: Bench, originals: list[Path]) -> tuple[float, int]:
    workspace, clerk, then = bench.folder(), bench.clerk(), time.time() - 30 * trees.DAY
    runs = [
        trees.make_run(workspace / "completed" / f"run-{number}", "completed", then)
        for number in range(_RUNS)
    ]
    copies = {
        original: runs[index % _RUNS] / original.name for index, original in enumerate(originals)
    }
    for original, copy in copies.items():
        shutil.copyfile(original, copy)
        os.utime(copy, (then, then))
    # A log is in its manifest long before it is old enough to be compressed.
    settings = clerk.home / "config.toml"
    settings.write_text("[defaults]\ncompress = false\n")
    clerk.timed("sync", workspace, "--now")
    settings.unlink()
    check(
        all(copy.exists() for copy in copies.values()),
        "logs were compressed in spite of `compress = false`",
    )
    warm(workspace)
    took = clerk.timed("sync", workspace, "--now")
    packed = sum(_check_packed(original, copy) for original, copy in copies.items())
    shutil.rmtree(workspace)
    return took, packed


def compress(bench: Bench) -> Iterator[Row]:
    require("gzip", "pigz")
    total = bench.scaled(10**9, 10**6)
    folder = bench.generated(
        "logs", lambda path, random: logs.make_logs(path, random, total, bench.folder())
    )
    originals, output = sorted(folder.glob("*.log")), bench.folder() / "peer.gz"
    ours, our_sizes, by_gzip, gzip_sizes, by_pigz = [], [], [], [], []
    for _ in bench.rounds:
        warm(folder)
        by_gzip.append(timed(["gzip", "-6", "-c", *originals], output))
        gzip_sizes.append(output.stat().st_size)
        warm(folder)
        by_pigz.append(timed(["pigz", "-6", "-c", *originals], output))
        took, packed = _compress_copies(bench, originals)
        ours.append(took)
        our_sizes.append(packed)
    work = f"Compressing {size(total)} of logs in {len(originals)} files, read-back included"
    note = (
        f"the text is from {(folder / 'sources.txt').read_text()}; gzip shrinks it "
        f"{total / gzip_sizes[0]:.1f} times."
    )
    yield Row(work, seconds, ours, "`gzip -6`", by_gzip, must=0.5)
    yield Row(work, seconds, ours, "`pigz -6`", by_pigz, aim=0.75)
    yield Row(
        "Size of the compressed logs",
        size,
        our_sizes,
        "`gzip -6`",
        gzip_sizes,
        must=1.05,
        note=note,
    )

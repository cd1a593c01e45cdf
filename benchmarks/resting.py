"""What a daemon with nothing to do costs: memory, CPU, disk writes, and the time of `status`."""

import json
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import watchman
from bench import Bench
from clerk import digests_in
from programs import Server, check, require, timed
from report import Row, percent, seconds, size
from trees import FILES_PER_RUN

_EMPTY_COMMAND = (
    "import typer\n\napp = typer.Typer()\n\n\n@app.command()\ndef main() -> None:\n    pass\n\n"
    "\napp()\n"
)
_WINDOW = 10
"""Seconds. The daemon checks on its roots every five at most, so each window holds whole ticks."""


def memory(bench: Bench) -> Iterator[Row]:
    require("watchman")
    tree = bench.tree()
    files = len(tree.runs) * FILES_PER_RUN
    ours, theirs = [], []
    for _ in bench.rounds:
        bench.reset(tree)
        with watchman.watching(tree.path, bench.folder()) as peer:
            hashed = sum(isinstance(sha1, str) for sha1 in peer.hash_everything().values())
            check(hashed == files, f"watchman hashed {hashed:,} of {files:,} files")
            peer.server.wait_until_calm()
            theirs.append(peer.server.memory_at_rest())
        with bench.clerk().watching(tree.path) as daemon:
            ours.append(daemon.memory_at_rest())
            hashed = sum(bool(sha) for run in tree.runs for sha in digests_in(run).values())
            check(hashed == files, f"runclerk hashed {hashed:,} of {files:,} files")
    yield Row(
        f"Resident memory after hashing {files:,} files",
        size,
        ours,
        "watchman",
        theirs,
        must=0.8,
        aim=0.5,
    )


def _change_times(*tops: Path) -> set[tuple[str, int]]:
    walks = (entry for top in tops for entry in os.walk(top))
    paths = (os.path.join(folder, name) for folder, _, names in walks for name in ["", *names])
    return {(path, os.lstat(path).st_ctime_ns) for path in paths}


def idle_row(
    bench: Bench, work: str, daemon: Server, folders: list[Path], **bars: float
) -> Iterator[Row]:
    time.sleep(_WINDOW)  # The first scan's last cache writes are not idle work.
    os.sync()  # A write to a page that is dirty already would not be counted.
    before, written = _change_times(*folders), daemon.bytes_written_to_disk()
    shares = [daemon.share_of_a_core(bench.scaled(_WINDOW, _WINDOW // 2)) for _ in bench.rounds]
    written = daemon.bytes_written_to_disk() - written
    changed = sorted({path for path, _ in before ^ _change_times(*folders)})
    # The mean, because a median would hide work that comes in only a few of the windows.
    yield Row(
        work, percent, [sum(shares) / len(shares)], must=bars.get("must"), aim=bars.get("aim")
    )
    check(
        not written and not changed,
        f"while idle it wrote {written:,.0f} bytes and changed {changed[:3]}",
    )


def idle(bench: Bench) -> Iterator[Row]:
    tree = bench.tree()
    clerk = bench.synced(tree)
    with clerk.watching(tree.path) as daemon:
        work = "Idle CPU between rescans, share of a core"
        yield from idle_row(bench, work, daemon, [tree.path, clerk.home], must=0.001, aim=0.0002)


def status(bench: Bench) -> Iterator[Row]:
    tree, folder = bench.tree(), bench.folder()
    clerk, script, output = bench.synced(tree), folder / "empty.py", folder / "output"
    script.write_text(_EMPTY_COMMAND)
    ours, theirs = [], []
    with clerk.watching(tree.path):
        clerk.timed("status", "--json", output=output)
        (entry,) = json.loads(output.read_bytes())["workspaces"]
        check(
            (entry["active"], entry["finished"])
            == (len(tree.active), len(tree.runs) - len(tree.active)),
            str(entry),
        )
        for _ in range(
            4 * len(bench.rounds)
        ):  # Such short processes are noisy, and cheap to repeat.
            theirs.append(timed([sys.executable, script], output))
            ours.append(clerk.timed("status", output=output))
    yield Row("`status`", seconds, ours, "an empty typer command", theirs, must=1.5, aim=1)

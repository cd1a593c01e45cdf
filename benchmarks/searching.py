"""`grep` beside zgrep."""

import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from random import Random

import logs
import trees
from bench import Bench
from programs import check, require, timed, warm
from report import Row, seconds, size

_RUNS, _NOTES = 50, 8
_PATTERNS = {
    "fixed text": ("OperationalError",),
    "`-i` and alternatives": ("-i", "operationalerror|timed? out"),
}


def grep(bench: Bench) -> Iterator[Row]:
    require("zgrep", "gzip")
    total = bench.scaled(250 * 10**6, 10**6)

    def make(path: Path, random: Random) -> None:
        logs.make_logs(path, random, total, bench.folder())
        (path / "sources.txt").unlink()
        for number, log in enumerate(sorted(path.glob("*.log"))):
            run = trees.make_run(path / "completed" / f"run-{number}", "completed")
            with open(log, "a") as file:
                file.write("\nsqlite3.OperationalError: database is locked\n")
            for note in range(_NOTES):
                trees.write(run / f"note-{note}.md", random.randbytes(2000).hex("\n", 32).encode())
            shutil.move(log, run)
            if number % 5:
                subprocess.run(["gzip", run / log.name], check=True)

    tree, clerk, output = (
        bench.generated("searched", make),
        bench.clerk(),
        bench.folder() / "matches",
    )
    # zgrep refuses -r, so find does that part.
    peer = ["sh", "-c", 'find "$0" -type f -print0 | xargs -0 zgrep -nE "$@"; true', tree]
    for label, arguments in _PATTERNS.items():
        ours, theirs = [], []
        for _ in bench.rounds:
            warm(tree)
            theirs.append(timed([*peer, *arguments], output))
            expected = output.read_bytes().count(b"\n")
            ours.append(clerk.timed("grep", *arguments, tree, output=output))
            check(
                output.read_bytes().count(b"\n") == expected >= _RUNS,
                "it found other lines than zgrep",
            )
        work = f"`grep`, {label}, in {_RUNS} runs with {size(total)} of logs, most compressed"
        yield Row(work, seconds, ours, "`find` and `xargs zgrep`", theirs, must=1)

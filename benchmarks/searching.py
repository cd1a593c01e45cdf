"""`grep` beside ripgrep."""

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
    "fixed text": (1.5, 1, "OperationalError"),
    "`-i` and alternatives": (3, 1.5, "-i", "case.(69998|69997)"),
    "`-i` and two words": (3, 1.5, "-i", "operationalerror|timed? out"),
}
"""The bar, the aim, and the arguments."""


def grep(bench: Bench) -> Iterator[Row]:
    require("rg", "gzip")
    total = bench.scaled(250 * 10**6, 10**6)

    def make(path: Path, random: Random) -> None:
        logs.make_logs(path, random, total, bench.folder())
        (path / "sources.txt").unlink()
        for number, log in enumerate(sorted(path.glob("*.log"))):
            run = trees.make_run(path / "completed" / f"run-{number}", "completed")
            with open(log, "a") as file:
                file.writelines(f"test case {case} passed\n" for case in range(60_000, 70_000))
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
    peer = ["rg", "--search-zip", "--line-number", "--text"]
    for label, (must, aim, *arguments) in _PATTERNS.items():
        ours, theirs = [], []
        for _ in bench.rounds:
            warm(tree)
            theirs.append(timed([*peer, *arguments, tree], output))
            expected = output.read_bytes().count(b"\n")
            ours.append(clerk.timed("grep", *arguments, tree, output=output))
            check(
                output.read_bytes().count(b"\n") == expected >= _RUNS,
                "it found other lines than ripgrep",
            )
        work = f"`grep`, {label}, in {_RUNS} runs with {size(total)} of logs, most compressed"
        yield Row(work, seconds, ours, "`rg -z`", theirs, must=must, aim=aim)

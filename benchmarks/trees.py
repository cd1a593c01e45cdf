"""Generates workspaces of the plain layout from a seed, and undoes what a benchmark
added to them.
"""

import json
import os
import shutil
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from random import Random

from clerk import MANIFEST

DAY = 86400
FILES_PER_RUN = 50
ADDED = "added-"
"""Begins the name of every file that a benchmark puts in a run."""
STANDARD_SIZES, SMALL_SIZES = (500, 30_000), (100, 1000)
_SKEW = 0.77
"""Bends a log-uniform spread, so that the standard tree comes to about 840 MB."""
_KINDS = (
    "plan-{}.md",
    "out/step-{}.log",
    "out/result-{}.json",
    "out/change-{}.diff",
    "notes/note-{}.md",
)


@dataclass
class Tree:
    path: Path

    def _runs_in(self, container: str) -> list[Path]:
        return sorted((self.path / container).glob("run-*"))

    @cached_property
    def active(self) -> list[Path]:
        return self._runs_in("tasks")

    @cached_property
    def runs(self) -> list[Path]:
        return self.active + self._runs_in("completed")

    def remove_added(self) -> None:
        for run in self.active:
            for path in run.glob(f"{ADDED}*"):
                path.unlink()

    def reset(self) -> None:
        self.remove_added()
        for path in [self.path / "index.md", *(run / MANIFEST for run in self.runs)]:
            path.unlink(missing_ok=True)
        shutil.rmtree(self.path / ".runclerk", ignore_errors=True)


def write(path: str | Path, content: bytes, mtime: float | None = None) -> None:
    with open(path, "wb") as file:
        file.write(content)
    if mtime is not None:
        os.utime(path, (mtime, mtime))


def make_run(run: Path, status: str, mtime: float | None = None) -> Path:
    run.mkdir(parents=True)
    write(
        run / "run.json",
        json.dumps({"status": status, "title": f"Work on {run.name}"}).encode(),
        mtime,
    )
    return run


def make_workspace(path: Path, random: Random, runs: int, sizes: tuple[int, int]) -> None:
    """One run in four is active.

    All are a day old and in their place, so no job but hashing is due.
    """
    text, then = random.randbytes(1 << 17).hex("\n", 32).encode(), time.time() - DAY
    smallest, largest = sizes
    for number in range(runs):
        container, status = ("completed", "completed") if number % 4 else ("tasks", "running")
        run = make_run(path / container / f"run-{number:06}", status, then)
        (run / "out").mkdir()
        (run / "notes").mkdir()
        names = [_KINDS[index % len(_KINDS)].format(index) for index in range(FILES_PER_RUN - 2)]
        for name in ["progress.md", *names]:
            length = int(smallest * (largest / smallest) ** (random.random() ** _SKEW))
            start = random.randrange(len(text) - length)
            content = f"# {name} of {run.name}\n".encode() + text[start : start + length]
            write(f"{run}/{name}", content[: length - 1] + b"\n", then)


def make_large_file(path: Path, random: Random, size: int) -> None:
    """No holes, and no two blocks alike."""
    block = random.randbytes(1 << 20)
    with open(path, "wb") as file:
        while file.tell() < size:
            file.write((random.randbytes(16) + block)[: size - file.tell()])

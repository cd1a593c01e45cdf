"""Rows of results, as lines while the run goes on and as a Markdown table at its end."""

import os
import platform
import re
import shutil
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import psutil

Unit = Callable[[float], str]


def seconds(value: float) -> str:
    return f"{value:.2f} s" if value >= 1 else f"{value * 1000:.{1 if value < 0.1 else 0}f} ms"


def size(value: float) -> str:
    return f"{value / 1e9:.1f} GB" if value >= 1e9 else f"{value / 1e6:.1f} MB"


def percent(value: float) -> str:
    return f"{value * 100:.3g}%"


def times(value: float) -> str:
    return f"{value:.2f} ×"


@dataclass
class Row:
    work: str
    unit: Unit
    ours: Sequence[float]
    """One figure for each round."""
    peer: str = ""
    theirs: Sequence[float] = ()
    must: float | None = None
    """The highest ratio allowed; without a peer, the highest figure."""
    aim: float | None = None
    note: str = ""

    @property
    def ratios(self) -> list[float]:
        return (
            [ours / theirs for ours, theirs in zip(self.ours, self.theirs, strict=True)]
            if self.peer
            else []
        )

    def _verdict(self, bar: float | None) -> str:
        if bar is None:
            return ""
        shown = f"{bar:g} ×" if self.peer else self.unit(bar)
        return f"{shown}: {'met' if median(self.ratios or self.ours) <= bar else 'MISSED'}"

    def cells(self) -> list[str]:
        peer = f"{self.peer}: {self.unit(median(self.theirs))}" if self.peer else ""
        ratio = times(median(self.ratios)) if self.peer else ""
        return [
            self.work,
            self.unit(median(self.ours)),
            peer,
            ratio,
            self._verdict(self.must),
            self._verdict(self.aim),
        ]

    def as_text(self) -> str:
        work, ours, peer, ratio, must, aim = self.cells()
        figures, unit = (self.ratios, times) if self.peer else (self.ours, self.unit)
        spread = (
            f"rounds from {unit(min(figures))} to {unit(max(figures))}" if len(figures) > 1 else ""
        )
        parts = [
            f"runclerk: {ours}",
            peer,
            ratio,
            must and f"must {must}",
            aim and f"aim {aim}",
            spread,
        ]
        return "\n    ".join(
            filter(None, [f"  {work}", " | ".join(filter(None, parts)), self.note])
        )


def table(rows: Sequence[Row]) -> str:
    lines = [
        ["Work", "runclerk", "Compared with", "Ratio", "Must", "Aim"],
        ["---"] * 6,
        *map(Row.cells, rows),
    ]
    notes = [f"- {row.work}: {row.note}" for row in rows if row.note]
    return "\n".join([*(f"| {' | '.join(cells)} |" for cells in lines), "", *notes]).rstrip()


def _version(program: str, argument: str = "--version") -> str:
    if not shutil.which(program):
        return f"no {program}"
    done = subprocess.run([program, argument], capture_output=True, text=True)
    number = re.search(r"\d+(\.\d+)+", done.stdout + done.stderr)
    return f"{program} {number[0] if number else 'of unknown version'}"


def hardware(folder: Path) -> str:
    processors = Path("/proc/cpuinfo").read_text()
    model = re.search(r"^model name\s*: (.+)", processors, re.MULTILINE)
    instructions = "with" if re.search(r"\b(sha_ni|sha2)\b", processors) else "without"
    mounts = [
        mount
        for mount in psutil.disk_partitions(all=True)
        if folder.is_relative_to(mount.mountpoint)
    ]
    mount = max(reversed(mounts), key=lambda mount: len(mount.mountpoint))
    peers = [
        *map(_version, ("watchman", "sha256sum", "gzip", "pigz")),
        _version("openssl", "version"),
    ]
    return (
        f"Hardware: {len(os.sched_getaffinity(0))} cores of "
        f"{model[1] if model else platform.machine()} "
        f"{instructions} SHA instructions, {size(psutil.virtual_memory().total)} of memory, "
        f"{mount.fstype}, "
        f"Linux {platform.release()}. Load average at the start: {os.getloadavg()[0]:.2f}.\n"
        f"Software: Python {platform.python_version()}, {', '.join(peers)}."
    )

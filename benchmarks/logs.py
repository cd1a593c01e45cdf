"""Real log text: found on this machine, or printed by real programs."""

import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from random import Random

from programs import check

FILES = 50
_MOST, _LEAST = 500_000, 20_000
"""Bytes from one source. The cap keeps a talkative one from deciding the ratio."""
_GZIP_WINDOW = 32 * 1024
_FOUND = ("/var/log/dpkg.log", "/var/log/apt/term.log", "/var/log/dnf.log", "/var/log/pacman.log")


def _sources(folder: Path) -> Iterator[tuple[str, bytes]]:
    for name in _FOUND:
        with suppress(OSError):
            yield os.path.basename(name), Path(name).read_bytes()
    python, imports = (
        sys.executable,
        "import asyncio, unittest, pydantic, jsonschema, typer, rich.console",
    )
    suites = [
        f"test.test_{name}"
        for name in ("argparse", "configparser", "fractions", "textwrap", "heapq")
    ]
    commands = {
        "`strace` of Python": ["strace", "-f", "-tt", "-T", python, "-c", imports],
        "`python -v`": [python, "-v", "-X", "importtime", "-c", imports],
        "`unittest -v`": [python, "-m", "unittest", "-v", *suites],
        "`mypy -v`": [
            python,
            "-m",
            "mypy",
            "-v",
            "--cache-dir",
            os.devnull,
            "-c",
            "import asyncio",
        ],
        "`ruff check`": [
            python,
            "-m",
            "ruff",
            "check",
            "-n",
            "--isolated",
            f"{sysconfig.get_path('stdlib')}/asyncio",
        ],
    }
    for name, command in commands.items():
        if shutil.which(command[0]):
            yield (
                name,
                subprocess.run(
                    command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
                ).stdout,
            )


def make_logs(path: Path, random: Random, total: int, scratch: Path) -> None:
    """Each log goes round the gathered text from a line of its own, so a passage returns only after
    all the rest.
    """
    sources = {
        name: text[: text.rfind(b"\n", 0, _MOST) + 1]
        for name, text in _sources(scratch)
        if len(text) >= _LEAST
    }
    text = b"".join(sources.values())
    check(
        len(text) > 8 * _GZIP_WINDOW,
        "too little log text was found; install with `sudo apt-get install strace`",
    )
    each = total // FILES
    for number in range(FILES):
        start = text.find(b"\n", random.randrange(len(text))) + 1
        (path / f"step-{number:02}.log").write_bytes(
            (text * (each // len(text) + 2))[start : start + each]
        )
    described = ", ".join(f"{name} ({len(part) // 1000} KB)" for name, part in sources.items())
    (path / "sources.txt").write_text(described)

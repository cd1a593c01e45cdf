"""Eight processes that append numbered lines to one file, each in its own way, and the audit of
those lines.
"""

import fcntl
import multiprocessing
import os
import random
import re
import shutil
import subprocess
import time
from collections import Counter
from contextlib import contextmanager
from itertools import pairwise

_PROSE_EVERY = 5
_LINE = re.compile(rb"(?:- 2026-01-01T00:00:00Z step w=|note )(\d)(?: n=| )(\d+)\n")
_SHELL = """
while IFS= read -r line; do
  if [ -z "$line" ]; then echo; else printf '%s\\n' "$line" >> "$0"; fi
done
"""
_NODE = """
const fs = require("fs");
require("readline").createInterface({ input: process.stdin }).on("line", (line) =>
  line ? fs.appendFileSync(process.argv[1], line + "\\n") : fs.writeSync(1, "\\n"));
"""


def is_prose(number):
    return number % _PROSE_EVERY == 0


def line(writer, number):
    return (b"note %d %d\n" if is_prose(number) else b"- 2026-01-01T00:00:00Z step w=%d n=%d\n") % (
        writer,
        number,
    )


@contextmanager
def _program(*command):
    """A program that appends each line of its input, and answers an empty line."""
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def burst(lines):
            process.stdin.write(b"".join(lines) + b"\n")
            process.stdin.flush()
            assert process.stdout.readline(), f"{command[0]} could not append"

        burst([])
        yield burst


def by_shell(path, chance):
    return _program("sh", "-ec", _SHELL, path)


def by_node(path, chance):
    return _program("node", "-e", _NODE, path)


@contextmanager
def by_held_descriptor(path, chance):
    def burst(lines):
        pause = chance.randrange(len(lines))
        with open(path, "ab", buffering=0) as file:
            for index, data in enumerate(lines):
                if index == pause:
                    time.sleep(chance.uniform(0, 0.015))
                file.write(data)

    yield burst


@contextmanager
def in_pieces(path, chance):
    def burst(lines):
        pause = chance.randrange(len(lines))
        for index, data in enumerate(lines):
            cut = chance.randrange(1, len(data))
            for piece in (data[:cut], data[cut:]):
                with open(path, "ab", buffering=0) as file:
                    file.write(piece)
                if index == pause and not piece.endswith(b"\n"):
                    time.sleep(chance.uniform(0, 0.01))

    yield burst


HAS_NODE = bool(shutil.which("node"))
WAYS = (by_shell, by_held_descriptor, in_pieces, by_node if HAS_NODE else by_shell) * 2


class Crew:
    """Writes `rate` lines a second in all, until `lines` are written or it is stopped."""

    def __init__(self, path, seed, rate, lines=10**12):
        context = multiprocessing.get_context("fork")
        self._path, self._seed, self._rate, self._each = (
            path,
            seed,
            rate / len(WAYS),
            lines // len(WAYS),
        )
        self._stopping, self._parent = context.RawValue("b"), os.getpid()
        self.written = context.RawArray("q", len(WAYS))
        self._processes = [
            context.Process(target=self._write, args=(index,)) for index in range(len(WAYS))
        ]

    def __enter__(self):
        for process in self._processes:
            process.start()
        return self

    def __exit__(self, *_):
        self._stopping.value = 1
        for process in self._processes:
            process.join()
        assert not any(process.exitcode for process in self._processes), "a writer failed"

    def is_writing(self):
        return any(process.is_alive() for process in self._processes)

    def _write(self, writer):
        chance, way = random.Random(f"{self._seed} {writer}"), WAYS[writer]
        with way(self._path, chance) as burst, open(self._path.parents[2] / "turns", "a") as turns:
            while (done := self.written[writer]) < self._each:
                if self._stopping.value or os.getppid() != self._parent:
                    return
                seconds, started = chance.uniform(0.02, 0.2), time.monotonic()
                end = min(self._each, done + 1 + int(seconds * self._rate))
                # With no daemon at all, another writer's line would land between the pieces of a
                # line.
                fcntl.flock(turns, fcntl.LOCK_EX if way is in_pieces else fcntl.LOCK_SH)
                burst([line(writer, number) for number in range(done, end)])
                fcntl.flock(turns, fcntl.LOCK_UN)
                self.written[writer] = end
                time.sleep(max(0, started + seconds - time.monotonic()))


def audit(written, narrative, log):
    """Count what is wrong.

    Prose belongs in the narrative and machine lines in the log, each in its writer's order.
    """
    wrong = Counter(lost=0, doubled=0, reordered=0, misplaced=0, garbled=0)
    seen = [Counter() for _ in written]
    for data, holds_prose in ((narrative, True), (log, False)):
        numbers = [[] for _ in written]
        for found in data.splitlines(keepends=True):
            match = _LINE.fullmatch(found)
            writer, number = map(int, match.groups()) if match else (0, 0)
            if found != line(writer, number) or writer >= len(written) or number >= written[writer]:
                wrong["garbled"] += 1
                continue
            numbers[writer].append(number)
            wrong["misplaced"] += is_prose(number) != holds_prose
        for writer, sequence in enumerate(numbers):
            seen[writer].update(sequence)
            wrong["reordered"] += sum(later < earlier for earlier, later in pairwise(sequence))
    for count, found in zip(written, seen, strict=True):
        wrong["lost"] += count - len(found)
        wrong["doubled"] += found.total() - len(found)
    return wrong

"""Runs, times and observes other processes."""

import os
import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

RUNCLERK = Path(sys.executable).with_name("runclerk")
Command = Sequence[str | Path]
_PACKAGES = {"sha256sum": "coreutils", "find": "findutils", "xargs": "findutils"}


class Failed(Exception):
    """A result is wrong, or could not be had."""


def check(condition: object, message: str) -> None:
    if not condition:
        raise Failed(message)


def require(*programs: str) -> None:
    missing = [program for program in programs if not shutil.which(program)]
    packages = " ".join(sorted({_PACKAGES.get(program, program) for program in missing}))
    check(
        not missing,
        f"{', '.join(missing)} not found; install with `sudo apt-get install {packages}`",
    )


def timed(
    command: Command, output: Path | None = None, environment: Mapping[str, str] | None = None
) -> float:
    """The wall time of a whole process, which has to succeed."""
    with open(output or os.devnull, "wb") as file:
        os.sync()
        began = time.perf_counter()
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, stdout=file, stderr=subprocess.PIPE, env=environment
        )
        took = time.perf_counter() - began
    complaint = done.stderr.decode(errors="replace")[-2000:]
    check(
        done.returncode == 0, f"{Path(command[0]).name} exited with {done.returncode}: {complaint}"
    )
    return took


def _read_from_disk() -> int:
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_inblock * 512


def warm(folder: Path) -> None:
    """Read every file until the page cache holds them.

    Some machines evict idle pages within a minute.
    """
    for _ in range(4):
        before = _read_from_disk()
        timed(["sh", "-c", 'find "$0" -type f -print0 | xargs -0 -P 4 cat', folder])
        if _read_from_disk() - before < 10**6:
            return
    print(
        f"  (the page cache does not keep all of {folder.name}, so the next time includes "
        "disk reads)",
        flush=True,
    )


def wait_until(
    condition: Callable[[], object], what: str, timeout: float = 900, every: float = 0.1
) -> None:
    deadline = time.monotonic() + timeout
    while not condition():
        check(time.monotonic() < deadline, f"waited {timeout:g} s for {what}")
        time.sleep(every)


class Server:
    """A process in the background, with all its descendants."""

    def __init__(self, process: subprocess.Popen[bytes], output: Path) -> None:
        self._process, self._output = process, output

    def check_alive(self) -> None:
        if self._process.poll() is not None:
            raise Failed(
                f"the server exited with {self._process.returncode}: "
                f"{self._output.read_text()[-2000:]}"
            )

    def _total(self, measure: Callable[[psutil.Process], float]) -> float:
        self.check_alive()
        top, total = psutil.Process(self._process.pid), 0.0
        for process in [top, *top.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess, OSError):
                total += measure(process)
        return total

    def cpu(self) -> float:
        """Seconds so far.

        The 10 ms ticks in /proc are too coarse for an idle process, so this reads its CPU clock.
        """

        def used(process: psutil.Process) -> float:
            ticks, clock = (
                process.cpu_times(),
                (~process.pid << 3) | 2,
            )  # As clock_getcpuclockid(3) makes it.
            return time.clock_gettime(clock) + ticks.children_user + ticks.children_system

        return self._total(used)

    def memory(self) -> float:
        return self._total(lambda process: process.memory_info().rss)

    def memory_at_rest(self) -> float:
        """A server may give memory back a few seconds after its work."""
        time.sleep(10)
        return self.memory()

    def descriptors(self) -> list[str]:
        return [
            os.readlink(link)
            for link in Path(f"/proc/{self._process.pid}/fd").iterdir()
            if link.is_symlink()
        ]

    def bytes_read(self) -> float:
        return self._total(lambda process: process.io_counters().read_chars)

    def bytes_written_to_disk(self) -> float:
        return self._total(lambda process: process.io_counters().write_bytes)

    def share_of_a_core(self, duration: float) -> float:
        before, began = self.cpu(), time.monotonic()
        time.sleep(duration)
        return (self.cpu() - before) / (time.monotonic() - began)

    def wait_until_calm(self) -> None:
        wait_until(
            lambda: self.share_of_a_core(0.3) < 0.02,
            "the server to stop using the CPU",
            120,
            every=0,
        )


@contextmanager
def serving(command: Command, output: Path, environment: Mapping[str, str]) -> Iterator[Server]:
    with open(output, "ab") as file:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, env=environment
        )
    try:
        yield Server(process, output)
    finally:
        process.terminate()
        try:
            process.wait(30)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()

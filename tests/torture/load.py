"""A real daemon cleans a narrative that the crew appends to: undisturbed, and killed at random."""

import gzip
import os
import random
import signal
import time
from contextlib import contextmanager, suppress

from support import (
    EVERY_SECOND,
    Clerk,
    append,
    files_in,
    leftovers,
    make_run,
    manifest_matches,
    wait_for,
)

from torture import launcher
from torture.crew import HAS_NODE, Crew, audit

_TITLE = b"# Busy\n"
_SETTINGS = {
    "manifest_quiet": "0s",
    "progress_quiet": "10ms",
    "relocate_after": "20ms",
    "rescan_every": "off",
}


class Bench:
    def __init__(self, folder, options, **settings):
        self.clerk, self.workspace, self._unsafe = (
            Clerk(folder / "home"),
            folder / "runs",
            options.unsafe,
        )
        self.clerk.configure(**_SETTINGS, **settings)
        self.run = make_run(self.workspace / "busy", **{"progress.md": _TITLE})
        self.narrative, self.log = self.run / "progress.md", self.run / ".state/events.log"
        self.narrative.chmod(0o640)
        self.rewrites = self._logged = 0

    @contextmanager
    def daemon(self):
        pid = launcher.fork(self.clerk, "watch", self.workspace, unsafe=self._unsafe)
        try:
            wait_for(self.clerk.status, message=self.clerk.output)
            yield
        finally:
            os.kill(pid, signal.SIGKILL)
            code = launcher.wait(pid)
        assert code == -signal.SIGKILL, f"the daemon ended by itself: {self.clerk.output()}"

    def observe(self):
        """Count a rewrite each time that the event log is seen to have grown.

        Two close together count as one.
        """
        size = self.log.stat().st_size if self.log.exists() else 0
        self.rewrites += size > self._logged
        self._logged = size

    def verdict(self, crew, least_rewrites):
        def is_done():
            return not leftovers(self.workspace) and b"step w=" not in self.narrative.read_bytes()

        with suppress(AssertionError):  # The audit says what is wrong.
            wait_for(lambda: self.clerk.wait_until_idle() or is_done(), 1 if self._unsafe else 60)
        narrative = self.narrative.read_bytes()
        wrong = audit(list(crew.written), narrative.removeprefix(_TITLE), self.log.read_bytes())
        findings = self.clerk.workspace()["finding_details"]
        checks = {
            "lines are "
            + ", ".join(name for name, count in wrong.items() if count): not wrong.total(),
            f"fewer than {least_rewrites} rewrites met the writers": self.rewrites
            >= least_rewrites,
            f"temp files are left: {leftovers(self.workspace)}": not leftovers(self.workspace),
            "the title has gone": narrative.startswith(_TITLE),
            "the mode has changed": self.narrative.stat().st_mode & 0o777 == 0o640,
            "the manifest does not match": manifest_matches(self.run),
            f"there are findings: {findings}": not findings,
            f"the daemon logged a fault: {self.clerk.output()[-2000:]}": "Traceback"
            not in self.clerk.output(),
        }
        counts = (
            f"{sum(crew.written):,} lines from {len(crew.written)} "
            f"writers{'' if HAS_NODE else ' (no Node here)'}, "
            f"{self.rewrites:,} rewrites while they wrote; "
            + ", ".join(f"{n:,} {name}" for name, n in wrong.items())
        )
        return counts, [fault for fault, holds in checks.items() if not holds]


def writers(folder, options, *, lease):
    bench = Bench(folder, options, lease=lease)
    rate = min(10_000, options.lines / 3)
    least = 2 if options.quick else int(options.lines / rate / 10)
    # A loaded machine gives the daemon fewer turns, so the quick form writes on until it has had
    # enough.
    crew = Crew(bench.narrative, options.seed, rate, options.lines * (20 if options.quick else 1))
    with bench.daemon():
        with crew:
            while crew.is_writing() and (
                sum(crew.written) < options.lines or bench.rewrites < least
            ):
                bench.observe()
                time.sleep(0.02)
        return bench.verdict(crew, least)


class Bystanders:
    """Runs that finish and reopen all the time, so that kills also meet moves, compression and
    restores.
    """

    def __init__(self, workspace):
        self._workspace, self._output = (
            workspace,
            {f"run-{n}": b"output of %d\n" % n * 20_000 for n in range(3)},
        )
        self._notes = dict.fromkeys(self._output, b"")
        for name, output in self._output.items():
            make_run(workspace / name, **{"out/test.log": output, "progress.md": ""})

    def _places(self, name):
        return [
            path
            for path in (self._workspace / name, self._workspace / "completed" / name)
            if path.exists()
        ]

    def stir(self, chance):
        """Only while no daemon runs, since a run must stay where it was found."""
        name = chance.choice(sorted(self._output))
        run, note = self._places(name)[0], b"note %d\n" % chance.randrange(10**9)
        if run.parent.name == "completed":
            make_run(run, "running")
        else:
            make_run(run, "done")
            append(run / "progress.md", note)
            self._notes[name] += note

    def faults(self):
        for name, output in self._output.items():
            run, *others = self._places(name)
            logs = [(path.suffix, path.read_bytes()) for path in files_in(run / "out").values()]
            if others or [
                gzip.decompress(data) if suffix == ".gz" else data for suffix, data in logs
            ] != [output]:
                yield f"{name} or its output is not there exactly once"
            if (run / "progress.md").read_bytes() != self._notes[name] or not manifest_matches(run):
                yield f"the notes or the manifest of {name} are wrong"


def kills(folder, options, *, lease):
    bench = Bench(folder, options, lease=lease, compress_after="0s", compress_schedule=EVERY_SECOND)
    chance, bystanders = random.Random(options.seed), Bystanders(bench.workspace)
    journal, count, mid_write = (
        bench.workspace / ".runclerk/journal",
        (options.kills + lease) // 2,
        0,
    )

    def entries():
        return set(os.listdir(journal)) if journal.exists() else set()

    with Crew(bench.narrative, options.seed, 1500) as crew:
        for _ in range(count):
            before = entries()
            with bench.daemon():
                # A write takes milliseconds, so every other kill is aimed: it comes soon after a
                # journal entry.
                aimed = chance.random() < 0.5
                deadline = time.monotonic() + (1 if aimed else chance.uniform(0, 0.6))
                while time.monotonic() < deadline and not (aimed and entries() - before):
                    time.sleep(0.0005)
                time.sleep(chance.uniform(0, 0.004))
            mid_write += bool(entries() - before)
            bench.observe()
            bystanders.stir(chance)
            written = sum(crew.written)
            wait_for(
                lambda written=written: sum(crew.written) > written,
                message="the writers have stopped",
            )
    with bench.daemon():
        counts, faults = bench.verdict(crew, 0 if options.quick else count // 20)
        bench.clerk.run("pause")
        faults += bystanders.faults()
    faults += [] if mid_write else ["no kill met a write"]
    return f"{count} kills, {mid_write} of them with a new journal entry open; {counts}", faults

"""Stops the history at any moment, or starves it of room, and checks that every version still reads
back.
"""

import json
import os
import random
import resource
import signal
import time

from support import Clerk, leftovers, make_run, manifest_matches, write

from runclerk.history.store import texts, versions
from runclerk.history.store.database import Database
from torture import launcher

_RUNS, _FILES = 6, ("notes.md", "ideas.md", "log/day.md")
_LIMIT = 1_600_000


class Project:
    """Runs whose files keep changing, with every text that each has had."""

    def __init__(self, folder, seed, **settings):
        self.chance, self.workspace, self.clerk = (
            random.Random(seed),
            folder / "runs",
            Clerk(folder / "home"),
        )
        self.clerk.configure(**settings)
        self.written, self.promised = set(), set()
        for number in range(_RUNS):
            make_run(self.workspace / f"run-{number}")

    def edit(self):
        for run in sorted(self.workspace.glob("run-?")):
            for name in self.chance.sample(_FILES, 2):
                old = (run / name).read_bytes() if (run / name).exists() else b""
                cut, line = self.chance.randrange(len(old) + 1), self.chance.randbytes(40)
                choices = old + line, old[:cut] + line + old[cut:], self.chance.randbytes(40_000)
                write(run / name, self.chance.choice(choices))
        self.written |= self.on_disk()

    def fill_large_run(self, round_number):
        """Every other round brings a run with enough text for a bulk file.

        The next one replaces that text.
        """
        size = 40 if round_number % 2 else 180_000
        files = {name: self.chance.randbytes(size) for name in _FILES}
        make_run(self.workspace / f"run-large-{round_number // 2}", **files)
        self.written |= self.on_disk()

    def on_disk(self):
        paths = ((run, name) for run in self.workspace.glob("run-*") for name in _FILES)
        return {
            (run.name, name, (run / name).read_bytes())
            for run, name in paths
            if (run / name).exists()
        }

    def start(self, *arguments, **plan):
        (self.clerk.home / "output").unlink(missing_ok=True)
        return launcher.fork(self.clerk, *arguments, "--json", **plan)

    def sync(self):
        """Returns the codes of its findings."""
        assert launcher.wait(self.start("sync", self.workspace)) == 0, self.clerk.output()
        return {finding["code"] for finding in json.loads(self.clerk.output())["findings"]}

    def kept(self):
        store = Database(self.clerk.places)
        store.check(renew=False)
        with store.reading() as database:
            found = {
                (run.name, version.file, texts.read(database, version.sha))
                for run in versions.all_runs(database)
                for version in versions.all_versions(database, run.id)
                if version.file in _FILES
            }
        store.close()
        return found

    def store_size(self):
        """Without SQLite's log."""
        folder = self.clerk.home / "state/history"
        return sum(
            path.stat().st_size for path in folder.iterdir() if path.suffix in (".sqlite3", ".bulk")
        )

    def faults(self):
        kept = self.kept()
        yield from (
            f"{run}/{name} has a version that nobody wrote" for run, name, _ in kept - self.written
        )
        yield from (f"{run}/{name} has lost a version" for run, name, _ in self.promised - kept)


def kills(folder, options, *, bounded):
    """With `bounded`, most passes also trim the store.

    Only a deleted file is then promised, and the files on disk until the store is full.
    """
    project, faults, killed = (
        Project(folder, options.seed, **({"history_max": _LIMIT} if bounded else {})),
        [],
        0,
    )
    deleted = write(project.workspace / "run-deleted/notes.md", b"the only copy")
    project.sync()
    project.written = project.promised = for_good = frozenset(project.on_disk())
    deleted.unlink()
    rounds, longest = max(6, options.kills // 4), 0.05
    for number in range(rounds):
        project.edit()
        project.fill_large_run(number)
        pid = project.start("sync", project.workspace)
        time.sleep(project.chance.uniform(0, longest))
        os.kill(pid, signal.SIGKILL)
        killed += launcher.wait(pid) == -signal.SIGKILL
        began = time.monotonic()
        codes = project.sync()
        longest = time.monotonic() - began
        faults += codes - ({"history-full", "missing"} if bounded else {"missing"})
        earlier = for_good if bounded else project.promised
        project.promised = earlier if "history-full" in codes else earlier | project.on_disk()
        faults += project.faults()
    size = project.store_size()
    faults += [f"the store has {size:,} bytes"] if bounded and size > _LIMIT + 370_000 else []
    return (
        f"{killed} kills in {rounds} rounds, {len(project.kept()):,} versions, {len(faults)} wrong",
        faults,
    )


def no_room(folder, options):
    """No file may grow past a random size.

    To SQLite that is a disk that fills up in the middle of a write.
    """
    project, faults, refused = Project(folder, options.seed), [], 0
    usual, rounds = resource.getrlimit(resource.RLIMIT_FSIZE), max(3, options.kills // 8)
    for number in range(rounds):
        project.edit()
        project.fill_large_run(number)
        resource.setrlimit(
            resource.RLIMIT_FSIZE, (project.chance.randrange(40_000, 200_000), usual[1])
        )
        try:
            codes = project.sync()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, usual)
        refused += bool(codes)
        faults += codes - {"history-failed"}
        faults += [
            f"{run.name} has no manifest"
            for run in project.workspace.glob("run-*")
            if not manifest_matches(run)
        ]
        faults += project.sync()
        project.promised |= project.on_disk()
        faults += project.faults()
    faults += [] if refused else ["no write was ever refused"]
    return (
        f"{refused} of {rounds} passes refused, {len(project.kept()):,} versions, "
        f"{len(faults)} wrong",
        faults,
    )


def restores(folder, options):
    """Stops `restore` at each of its steps, over a text that the history has yet to see."""
    project, faults, step = Project(folder, options.seed), [], 0
    run = project.workspace / "run-0"
    write(run / "notes.md", first := b"the first version\n" * 1000)
    project.sync()
    while True:
        step += project.chance.randint(1, 4) if options.quick else 1
        write(run / "notes.md", unseen := b"only on disk at step %d\n" % step)
        plan = {"under": str(project.workspace), "nth": step, "durable": False}
        code = launcher.wait(project.start("restore", run, "notes.md", "--at", 1, **plan))
        found = (run / "notes.md").read_bytes()
        if found != unseen and (
            found != first or (run.name, "notes.md", unseen) not in project.kept()
        ):
            faults.append(f"a kill at step {step} lost the text that was there")
        faults += [
            f"step {step} left {each}" for each in (*project.sync(), *leftovers(project.workspace))
        ]
        if code != -signal.SIGKILL:
            break
    faults += [] if found == first else ["an undisturbed restore did nothing"]
    return f"{step - 1} steps, {len(faults)} wrong", faults

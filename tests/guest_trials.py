"""`make guest-trials`: ordinary tools on runs that were written a moment ago, with a daemon and
without one.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

from support import Clerk, git, make_run, sha, write

AGENTS_ROW = {"path": "out/0", "produced_by": "an agent"}


def fill(run, files=200):
    make_run(run, **{"progress.md": "# A run\n"})
    for number in range(files):
        write(run / f"out/{number}", os.urandom(20_000))
    return run


def tool(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr


class Trials:
    """Each takes a new run's path, and how long to pause between the last write and the tool."""

    def __init__(self, outside, ignored_folders=150):
        self.outside, self.source, self.bulk = outside, fill(outside / "source"), outside / "bulk"
        row = {**AGENTS_ROW, "sha": sha(self.source / "out/0")}
        write(
            self.source / "index.json", {"schema_version": 1, "slug": "source", "artifacts": [row]}
        )
        for number in range(ignored_folders * 100):
            write(self.bulk / f"{number // 100}/{number}")

    def _copied(self, run, *command):
        tool(*command)
        rows = json.loads((run / "index.json").read_text())["artifacts"]
        assert any(AGENTS_ROW.items() <= row.items() for row in rows), (
            "the agent's value was not copied"
        )

    def cp_r(self, run, pause):
        self._copied(run, "cp", "-r", self.source, run)

    def cp_a(self, run, pause):
        self._copied(run, "cp", "-a", self.source, run)

    def rsync(self, run, pause):
        self._copied(run, "rsync", "-a", f"{self.source}/", run)
        time.sleep(pause)
        tool("rsync", "-a", "--delete", f"{run}/", self.outside / run.name)
        shutil.rmtree(self.outside / run.name)

    def tar(self, run, pause):
        fill(run)
        time.sleep(pause)
        tool("tar", "czf", "-", run.name, cwd=run.parent, errors="replace")

    def mv(self, run, pause):
        fill(run, 20)
        time.sleep(pause)
        tool("mv", run, self.outside / run.name)
        assert not run.exists()
        tool("mv", self.outside / run.name, run)
        assert (run / "out/19").exists()

    def rmdir(self, run, pause):
        write(run / "only", "text")
        time.sleep(pause)
        (run / "only").unlink()
        tool("rmdir", run)

    def _with_ignored_folders(self, run):
        """Whatever order the file system lists them in, one is likely to come after index.json."""
        tool("cp", "-r", self.source, run)
        for name in ("node_modules", ".venv", "__pycache__"):
            tool("cp", "-rl", self.bulk, run / name)

    def rm_rf(self, run, pause):
        self._with_ignored_folders(run)
        time.sleep(pause)
        tool("rm", "-rf", run)

    def rmtree(self, run, pause):
        self._with_ignored_folders(run)
        time.sleep(pause)
        shutil.rmtree(run)

    def temporary_directory(self, run, pause):
        with tempfile.TemporaryDirectory(dir=run.parent) as folder:
            fill(Path(folder), 20)
            time.sleep(pause)


NAMES = [name for name in vars(Trials) if not name.startswith("_")]


def failures(trials, name, workspace, pauses):
    found = []
    for number, pause in enumerate(pauses):
        run = workspace / f"{name}-{number}"
        try:
            getattr(trials, name)(run, pause)
        except (AssertionError, OSError) as error:
            found.append(f"{name}, after {pause:.3f} s: {error}")
        shutil.rmtree(run, ignore_errors=True)
    return found


def all_failures(trials, names, workspace, pauses):
    with ThreadPoolExecutor(3) as pool:
        return dict(
            zip(
                names,
                pool.map(lambda name: failures(trials, name, workspace, pauses), names),
                strict=True,
            )
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES, help=f"any of {', '.join(NAMES)}")
    parser.add_argument("--tries", type=int, default=100)
    parser.add_argument(
        "--pause", type=float, default=0.3, help="the longest pause before the tool, in seconds"
    )
    parser.add_argument("--quiet", help="a manifest_quiet other than the default")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    random, results = Random(options.seed), {}
    pauses = [random.uniform(0, options.pause) for _ in range(options.tries)]
    with tempfile.TemporaryDirectory() as scratch:
        top = Path(scratch).resolve()
        trials, clerk = Trials(top / "outside", 30), Clerk(top / "home")
        clerk.configure(**({"manifest_quiet": options.quiet} if options.quiet else {}))
        try:
            for side in ("control", "daemon"):
                workspace = make_run(top / side / "runs/seed").parent
                git(workspace.parent, "init")
                if side == "daemon":
                    clerk.start(workspace)
                results[side] = all_failures(trials, options.names, workspace, pauses)
        finally:
            clerk.close()
    print(f"{'Failures in ' + str(options.tries):<22}{'control':>8}{'daemon':>8}")
    for name in options.names:
        print(f"{name:<22}{len(results['control'][name]):>8}{len(results['daemon'][name]):>8}")
    examples = [found[0] for side in results.values() for found in side.values() if found]
    print(*examples, sep="\n")
    return bool(examples)


if __name__ == "__main__":
    sys.exit(main())

"""A pytest plugin that tries each mutant in a forked process, on tests that run its lines.

mutmut's own runner starts pytest anew for each mutant, and picks tests by function, not by line.
"""

import gc
import importlib
import mmap
import os
import resource
import shutil
import signal
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path
from time import monotonic_ns

import pytest
from _pytest.runner import runtestprotocol
from choosing import Coverage
from mutants import mutants_of
from survivors import Record

SOURCE = Path(__file__).parents[2]
MUTATED = (
    "storage/**/[!_]*.py",
    "history/store/[!_]*.py",
    "git/blobs.py",
    "git/exclude_file.py",
    "git/staging.py",
    "git/repositories.py",
    "engine/hooks/hook_queue.py",
)
"""The code that writes. Each module goes by its file name, which no two of them share."""
CPU_SECONDS, BLOCKED_SECONDS = 3, 15
"""For one test. A mutant that takes longer has hung, and counts as noticed."""


def pytest_addoption(parser):
    parser.addoption("--mutate", action="append", default=[])


class StopAtFirstFailure:
    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, call):
        if call.excinfo and not call.excinfo.errisinstance(pytest.skip.Exception):
            os._exit(1)


def _seconds_blocked():
    """Waiting for a free core does not count, or a busy machine would kill every mutant."""
    running, runnable, _ = map(int, Path("/proc/self/schedstat").read_text().split())
    return (monotonic_ns() - running - runnable) / 1e9


def _limit_time():
    limit = _seconds_blocked() + BLOCKED_SECONDS
    signal.signal(signal.SIGALRM, lambda *_: _seconds_blocked() > limit and os._exit(1))
    signal.setitimer(signal.ITIMER_REAL, BLOCKED_SECONDS, 1)
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)


def _killer(mutant, tests, config):
    """The first of the tests to fail on the mutant, or None."""
    position = mmap.mmap(-1, 4)
    if (pid := os.fork()) == 0:
        try:
            os.setpgid(0, 0)
            resource.setrlimit(
                resource.RLIMIT_FSIZE, (1 << 28,) * 2
            )  # A mutant may write or grow without end.
            resource.setrlimit(resource.RLIMIT_DATA, (1 << 30,) * 2)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            config.pluginmanager.register(StopAtFirstFailure())
            mutant.activate()
            for number, test in enumerate(tests):
                position[:] = number.to_bytes(4)
                _limit_time()
                runtestprotocol(test, log=False, nextitem=None)
            os._exit(0)
        finally:
            os._exit(1)
    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    with suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)  # Whatever its tests started.
    failed = os.waitpid(pid, 0)[1]
    for leftover in Path(config.option.basetemp).iterdir():
        leftover.unlink() if leftover.is_symlink() else shutil.rmtree(leftover, ignore_errors=True)
    return tests[int.from_bytes(position)] if failed and tests else None


def _try_module(name, wanted, coverage, record, config):
    killed, survivors, kills, proven = 0, defaultdict(list), Counter(), set()
    for mutant in mutants_of(name, Path(coverage.modules[name].__file__), wanted):
        tests = coverage.tests_for(mutant)
        if tests and mutant.owner not in proven:  # A fault of this runner must not pass for a kill.
            proven.add(mutant.owner)
            if failed := _killer(mutant._replace(definition=mutant.original), tests[:1], config):
                pytest.exit(f"{failed.nodeid} fails on the unchanged {name}.{mutant.owner}", 2)
        tests.sort(key=lambda test: -kills[mutant.owner, test])
        if killer := tests and _killer(mutant, tests, config):
            kills[mutant.owner, killer] += 1
            killed += 1
        else:
            survivors[mutant.owner].append(mutant)
    counts = Counter(killed=killed)
    for owner in sorted(
        survivors.keys() | {owner for owner in record.owners(name) if wanted(f"{name}.{owner}")}
    ):
        found, recorded = survivors[owner], record.allowed(name, owner)
        if (
            len(found) > recorded
        ):  # Before the target fails, they get every test that runs their lines.
            found = [
                mutant
                for mutant in found
                if not _killer(mutant, coverage.tests_for(mutant, None), config)
            ]
        counts["killed"] += len(survivors[owner]) - len(found)
        counts["recorded"] += min(len(found), recorded)
        counts["NEW"] += max(0, len(found) - recorded)
        if len(found) != recorded:
            print(f"{name}.{owner}: {len(found)} survive, and {recorded} are recorded")
            print(
                "".join(f"  line {mutant.lines[0]}: {mutant.name}\n" for mutant in found),
                end="",
                flush=True,
            )
    return +counts


def pytest_runtestloop(session):
    if session.testsfailed:
        return None
    paths = sorted(path.relative_to(SOURCE) for pattern in MUTATED for path in SOURCE.glob(pattern))
    modules = {
        path.stem: importlib.import_module(".".join(["runclerk", *path.with_suffix("").parts]))
        for path in paths
    }
    assert len(modules) == len(paths), "two modules have one name"
    assert Path(modules["folder"].__file__).is_relative_to(SOURCE), (
        "the scratch copy is not what was imported"
    )
    names = list(modules)
    chosen = session.config.option.mutate or names
    coverage, record, totals = Coverage(session.items, modules), Record(), Counter()
    gc.freeze()

    def wanted(name):
        return any(
            f"{name}.".startswith(f"{prefix}.") for prefix in chosen
        ) and not record.leaves_out(name)

    for name in dict.fromkeys(prefix.partition(".")[0] for prefix in chosen):
        if counts := _try_module(name, wanted, coverage, record, session.config):
            print(f"{name}: {counts.total()} mutants; {dict(counts)}", flush=True)
            totals += counts
    print(f"In all: {totals.total()} mutants; {dict(totals)}")
    session.testsfailed = totals["NEW"]
    return True

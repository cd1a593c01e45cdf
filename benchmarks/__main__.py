"""Measures runclerk beside the tools that it replaces. docs/dev/benchmarks.md has the method."""

import argparse
import compileall
import shlex
import signal
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import answers
import compressing
import cost
import growth
import latency
import many_agents
import passes
import projects
import report
import resting
import searching
import tenfold
import versions
from bench import Bench
from programs import RUNCLERK, Failed

import runclerk

BENCHMARKS = {
    "latency": latency.one_write,
    "latency-loaded": latency.one_write_under_load,
    "first-sync": passes.first_sync,
    "unchanged-sync": passes.unchanged_sync,
    "large-files": passes.large_files,
    "compress": compressing.compress,
    "grep": searching.grep,
    "memory": resting.memory,
    "idle": resting.idle,
    "status": resting.status,
    "growth-passes": growth.tenfold_passes,
    "growth-latency": growth.tenfold_latency,
    "growth-projects": tenfold.projects,
    "growth-runs": tenfold.runs,
    "growth-churn": tenfold.churn,
    "burst": growth.burst,
    "roots": growth.many_roots,
    "projects": projects.folder_of_projects,
    "monorepo": projects.monorepo,
    "agents": many_agents.beside_agents,
    "answers": answers.quick_answers,
    "ui": answers.browser,
    "append": growth.appended_log,
    "small-files": cost.small_files,
    "large-run": cost.write_in_large_run,
    "large-run-log": cost.log_in_large_run,
    "history-appends": versions.appends,
    "history-shared": versions.shared_text,
    "history-first": versions.first_versions,
    "history-heartbeat": versions.heartbeat,
    "history-trimming": versions.trimming_backlog,
    "history-diff": versions.large_diff,
}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python benchmarks", description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="name", help=f"any of {', '.join(BENCHMARKS)}; all by default"
    )
    parser.add_argument(
        "--scale", type=float, default=1.0, help="share of the full size (default 1)"
    )
    parser.add_argument(
        "--repeats", type=int, default=5, help="rounds behind each median (default 5)"
    )
    parser.add_argument(
        "--seed", type=int, default=1, help="what the trees are generated from (default 1)"
    )
    parser.add_argument(
        "--dir", type=Path, help="keep the generated trees here, and reuse them next time"
    )
    options = parser.parse_intermixed_args()
    if unknown := [name for name in options.names if name not in BENCHMARKS]:
        parser.error(f"no benchmark is named {unknown[0]}; choose from {', '.join(BENCHMARKS)}")
    if not 0 < options.scale < float("inf") or options.repeats < 1:
        parser.error("--scale and --repeats must be above zero")
    if sys.platform != "linux":
        parser.error("the measurements need Linux, for inotify and /proc")
    if not RUNCLERK.exists():
        parser.error(f"{RUNCLERK} does not exist; run `make bench`, which installs it")
    return options


def main() -> int:
    options, began = parse(), time.monotonic()
    signal.signal(
        signal.SIGTERM, lambda *_: sys.exit(143)
    )  # So that daemons are stopped and scratch is removed.
    for (
        folder
    ) in runclerk.__path__:  # As installing a wheel does. An editable install may have no bytecode.
        compileall.compile_dir(folder, quiet=2)
    rows: list[report.Row] = []
    failures: list[str] = []
    with ExitStack() as stack:
        if options.dir:
            options.dir.mkdir(parents=True, exist_ok=True)
        scratch = Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-", dir=options.dir))
        ).resolve()
        store = (options.dir or scratch).resolve() / "runclerk-trees"
        bench = Bench(store, scratch, options.scale, options.repeats, options.seed)
        hardware = report.hardware(scratch)
        for name in options.names or BENCHMARKS:
            print(f"[{time.monotonic() - began:4.0f} s] {name}", flush=True)
            try:
                for row in BENCHMARKS[name](bench):
                    rows.append(row)
                    print(row.as_text(), flush=True)
            except Failed as error:
                failures.append(f"{name}: {error}")
                print(f"  FAILED: {error}", flush=True)
    print(f"\n{report.table(rows)}\n\n{hardware}")
    words = [
        "python",
        "benchmarks",
        "--scale",
        f"{options.scale:g}",
        "--repeats",
        str(options.repeats),
    ]
    command = shlex.join([*words, "--seed", str(options.seed), *options.names])
    print(f"Command: `{command}`, in {time.monotonic() - began:.0f} s.")
    if options.scale < 1 or options.repeats < 5:
        print(
            "The bars are set for scale 1 and five rounds or more. At a small scale, "
            "start-up time dominates."
        )
    for failure in failures:
        print(f"FAILED {failure}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())

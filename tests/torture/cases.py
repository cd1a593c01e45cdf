"""One small workspace for each of runclerk's multi-step writes."""

import gzip
import json
import os
import shutil
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from support import append, event, make_run, rows, write

THEN = 1_600_000_000
PROSE = "".join(f"note {number} {'x' * 60}\n" for number in range(200))
EVENTS = "".join(map(event, range(200)))
MIXED = "".join(f"{event(number)}note {number} {'x' * 60}\n" for number in range(200))
"""Several pages long, so that a write of it can be torn."""
OUTPUT = "".join(f"{number * 2654435761 % 2**32:x}\n" for number in range(3000))
_UNIT_RUN = "units/u/runs/run-20260101-0000"
LATE = "an unfinished line, now finished\n" + event(1000)


class Case(NamedTuple):
    build: Callable
    """Given the workspace and a function that runs `sync`, leaves work to do."""
    is_done: Callable
    """Whether an undisturbed `sync` has done that work."""
    meddle: Callable | None = None
    """What a writer does between the kill and the restart."""
    lease: bool = True
    flags: bool = True
    """Whether the disk can exchange two files in one step."""
    layout: str = "plain"
    keeps_mtime: str | None = None
    """A folder whose mtime has to survive too."""
    disk: str = ""
    """`fat` has no hard links or modes either.

    `lying` reports an exchange, and does a plain rename.
    """
    command: Callable | None = None
    """Given the workspace, the arguments to stop in place of `sync`.

    The work may then be wholly done or undone.
    """
    touches: str | None = None
    """A file whose mtime is that of the trial."""


def stamp(*paths, at=THEN):
    for path in paths:
        for entry in [*path.rglob("*"), path]:
            os.utime(entry, (at, at), follow_symlinks=False)


def run_in(workspace):
    return next(path for path in (workspace / "completed/a", workspace / "a") if path.exists())


def append_late(workspace, name="progress.md", text=LATE, at=THEN + 200):
    append(run_in(workspace) / name, text)
    stamp(run_in(workspace) / name, at=at)


def narrative(workspace, sync):
    run = make_run(workspace / "a", **{"progress.md": f"# A\n{PROSE}{MIXED}open: "})
    (run / "progress.md").chmod(0o640)
    stamp(run)


def is_cleaned(workspace, tail=""):
    texts = [(workspace / "a" / name).read_text() for name in ("progress.md", ".state/events.log")]
    kept = (workspace / "a/progress.md").stat()
    return (
        texts == [f"# A\n{PROSE}{PROSE}open: {tail}", EVENTS + (event(999) if tail else "")]
        and kept.st_mode & 0o777 == 0o640
        and kept.st_mtime == THEN + (100 if tail else 0)
    )


def interrupted(step):
    """A rewrite that was killed at `step` and then appended to, so the work to do is
    its recovery.
    """

    def build(workspace, sync):
        narrative(workspace, sync)
        assert sync(match=step, nth=1) < 0
        append_late(workspace, text=f"closed\n{event(999)}", at=THEN + 100)

    return build


def is_recovered(workspace):
    return is_cleaned(workspace, "closed\n")


def agents_rows(workspace, sync):
    listed = [
        {"path": "kept", "stage": "plan", "mine": [1]},
        *({"path": f"f{number}"} for number in range(30)),
    ]
    files = {"kept": "1", "new": "2", **{f"f{number}": "3" for number in range(30)}}
    run = make_run(
        workspace / "a",
        **files,
        **{"index.json": {"schema_version": 1, "own": 1, "artifacts": listed}},
    )
    (run / "index.json").chmod(0o640)
    stamp(run)


def add_row(workspace):
    document = json.loads((workspace / "a/index.json").read_bytes())
    document["artifacts"].append({"path": "new", "produced_by": "agent"})
    write(workspace / "a/index.json", document)


def overview(workspace, sync):
    stamp(make_run(workspace / "a"))
    sync()
    stamp(make_run(workspace / "a", "paused"))


def finished(workspace, sync):
    stamp(make_run(workspace / "a", "done", **{"progress.md": "# A\n", "out/result": "1"}))


def reopened(workspace, sync):
    finished(workspace, sync)
    sync()
    stamp(make_run(workspace / "completed/a", "running"))


def late_write(workspace, sync):
    finished(workspace, sync)
    sync()
    for name, text in {"summary.md": PROSE, "out/result": "2", "new/deep/file": "3"}.items():
        write(workspace / "a" / name, text)
    stamp(workspace / "a", at=THEN + 100)


def write_late_again(workspace):
    stamp(write(workspace / "a/more.md", "more"), at=THEN + 200)


def has_joined(workspace):
    names = ("summary.md", "out/result", "out/result.2", "new/deep/file")
    texts = [(workspace / "completed/a" / name).read_text() for name in names]
    return texts == [PROSE, "1", "2", "3"] and not (workspace / "a").exists()


def reused_id(workspace, sync):
    finished(workspace, sync)
    sync()
    make_run(workspace / "a")
    sync()
    finished(workspace, sync)


def old_output(workspace, sync):
    run = make_run(workspace / "completed/a", "done", **{"out/test.log": OUTPUT})
    write(
        run / "index.json",
        {"schema_version": 1, "artifacts": [{"path": "out/test.log", "stage": "test"}]},
    )
    (run / "out/test.log").chmod(0o640)
    stamp(run)


def has_output(run, name, read):
    path = run / "out" / name
    return (
        os.listdir(run / "out") == [name]
        and read(path.read_bytes()).decode() == OUTPUT
        and (path.stat().st_mode & 0o777, path.stat().st_mtime) == (0o640, THEN)
        and rows(run)[f"out/{name}"]["stage"] == "test"
    )


def compressed_and_reopened(workspace, sync):
    old_output(workspace, sync)
    sync()
    stamp(make_run(workspace / "completed/a", "running") / "run.json")


def copied(workspace, sync):
    """A restore from a backup gives every folder a new inode, while the journal names
    the old ones.
    """
    interrupted("torn-pwrite .*progress.md")(workspace, sync)
    original = workspace.rename(workspace.with_name("original"))
    shutil.copytree(original, workspace)


def resumed_task(workspace, sync):
    """Its move back opens a round, which makes the narrative longer."""
    (workspace / "tasks").mkdir(parents=True)
    write(workspace / "completed/task-a/.state/run.json", {"status": "IN_PROGRESS"})
    write(workspace / "completed/task-a/progress.md", f"# A\n{PROSE}")
    stamp(workspace / "completed/task-a")


def has_one_round(workspace):
    texts = [
        (workspace / "tasks/task-a" / name).read_text()
        for name in ("progress.md", ".state/events.log")
    ]
    return texts[0].count(" · resume") == texts[1].count("resume moved") == 1


def older_events(workspace, sync):
    """They are logged, and then the log is rewritten to put them first."""
    write(workspace / "task-a/.state/run.json", {"status": "IN_PROGRESS"})
    write(workspace / "task-a/.state/events.jsonl", '{"ts":"2026-01-02T00:00:00Z"}\n')
    write(workspace / "task-a/progress.md", f"# A\n{EVENTS}")
    stamp(workspace / "task-a")


def are_in_order(workspace):
    times = [
        json.loads(row)["ts"]
        for row in (workspace / "task-a/.state/events.jsonl").read_text().splitlines()
    ]
    return len(times) == 201 and times == sorted(times)


def plan(workspace, sync):
    write(workspace / "a/task_plan.md", "# A\n")
    write(workspace / "a/progress.md", f"# A\n{event()}")
    stamp(workspace / "a")


def unit_run(workspace, sync):
    write(workspace / "project.json", {})
    write(workspace / _UNIT_RUN / "result.json", {"status": "passed"})
    stamp(workspace)


def migrated(workspace, sync):
    write(workspace / "tasks/task-a/.state/run.json", {"status": "IN_PROGRESS"})
    write(
        workspace / "tasks/task-a/.state/events.log", "- 2026-01-01T00:00:00Z gate deliver=PASS\n"
    )
    for name in ("progress.md", "deep/one", "deep/two"):
        write(workspace / "migrated/RALPH-a" / name, PROSE)
    stamp(workspace)
    sync()


def noted(workspace, sync):
    stamp(make_run(workspace / "a", **{"progress.md": "# A\n"}))
    sync()


def _has_rows(workspace):
    listed = rows(workspace / "a")
    return listed["kept"]["mine"] == [1] and listed["kept"]["sha"] and "new" in listed


CASES = {
    "rewrite": Case(narrative, is_cleaned, append_late),
    "rewrite-recovery": Case(interrupted("torn-pwrite .*progress.md"), is_recovered, append_late),
    "log-recovery": Case(interrupted("torn-write .*events.log"), is_recovered, append_late),
    "copied-recovery": Case(copied, is_recovered),
    "swap": Case(narrative, is_cleaned, append_late, lease=False),
    "swap-carry-over": Case(
        interrupted("exchange .*progress.md"), is_recovered, append_late, lease=False
    ),
    "swap-by-links": Case(narrative, is_cleaned, append_late, lease=False, flags=False),
    "manifest": Case(agents_rows, _has_rows, add_row),
    "manifest-by-links": Case(agents_rows, _has_rows, add_row, lease=False, flags=False),
    "overview": Case(overview, lambda workspace: "paused" in (workspace / "index.md").read_text()),
    "move-out": Case(finished, lambda workspace: run_in(workspace) == workspace / "completed/a"),
    "move-back": Case(
        reopened, lambda workspace: run_in(workspace) == workspace / "a", append_late
    ),
    "move-with-link": Case(
        unit_run, lambda workspace: (workspace / _UNIT_RUN).is_symlink(), layout="devloop"
    ),
    "new-round": Case(resumed_task, has_one_round, layout="ralph"),
    "log-order": Case(older_events, are_in_order, layout="ralph"),
    "folder-mtime": Case(
        plan,
        lambda workspace: (workspace / "a").stat().st_mtime == THEN,
        layout="planning",
        keeps_mtime="a",
    ),
    "late-write": Case(late_write, has_joined, write_late_again),
    "late-write-by-links": Case(late_write, has_joined, write_late_again, lease=False, flags=False),
    "reused-id": Case(
        reused_id, lambda workspace: sorted(os.listdir(workspace / "completed")) == ["a", "a.2"]
    ),
    "compress": Case(
        old_output, lambda workspace: has_output(run_in(workspace), "test.log.gz", gzip.decompress)
    ),
    "manifest-on-fat": Case(agents_rows, _has_rows, add_row, flags=False, disk="fat"),
    "swap-on-lying-disk": Case(narrative, is_cleaned, append_late, lease=False, disk="lying"),
    "prune": Case(
        migrated,
        lambda workspace: not os.listdir(workspace / "migrated"),
        layout="ralph",
        command=lambda workspace: ("prune", workspace, "--yes"),
    ),
    "note": Case(
        noted,
        lambda workspace: (
            OUTPUT.replace("\n", " ").strip() in (workspace / "a/progress.md").read_text()
        ),
        partial(append_late, text="another's line\n"),
        command=lambda workspace: ("run", "note", workspace / "a", OUTPUT.replace("\n", " ")),
        touches="a/progress.md",
    ),
    "restore": Case(
        compressed_and_reopened, lambda workspace: has_output(workspace / "a", "test.log", bytes)
    ),
}

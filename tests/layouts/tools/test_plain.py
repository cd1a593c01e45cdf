"""The plain layout: where its runs are, and what their files say."""

import gzip

from support import (
    DAY,
    EVERY_SECOND,
    QUICK,
    age,
    event,
    make_run,
    manifest_matches,
    snapshot,
    wait_for,
    write,
)
from support.layouts import OUTPUT, appending, assert_still, kill_and_restart, names, put, statuses

FINISHED = (
    "completed complete done finished passed success succeeded failed error abandoned "
    "cancelled canceled"
)
FINISHED += " timeout archived"
ACTIVE = "running active in_progress pending paused blocked"


def test_each_status_word_has_its_meaning(clerk, workspace):
    finished, active = FINISHED.split(), ACTIVE.split()
    for word in finished:
        make_run(workspace / f"is-{word}", word.upper())
    for word in active:
        make_run(workspace / f"completed/is-{word}", word.title())
    write(workspace / "by-state/run.json", {"state": "done"})
    write(workspace / "by-marker/DONE")
    write(workspace / "completed/by-place/notes.txt", "no state file")
    make_run(workspace / "odd-live", "simmering")
    make_run(workspace / "completed/odd-shelved", "simmering")
    write(workspace / "silent/notes.txt", "no state file")
    clerk.sync(workspace)

    finished, active = ([f"is-{word}" for word in words] for words in (finished, active))
    assert names(workspace / "completed") == sorted(
        [*finished, "by-state", "by-marker", "by-place", "odd-shelved"]
    )
    assert names(workspace) == sorted(
        [*active, "odd-live", "silent", "completed", "index.md", ".runclerk"]
    )
    seen = statuses(clerk, workspace)
    assert seen["odd-live"] == seen["odd-shelved"] == ("unknown", False)
    assert seen["by-place"][1] and not seen["silent"][1]


def test_runs_lie_in_four_places_and_nowhere_else(clerk, workspace):
    write(
        workspace / "top/run.json",
        {"status": "running", "title": "From the state", "phase": "build"},
    )
    write(workspace / "tasks/one/progress.md", "intro\n\n# From the heading\n\n## Later\n")
    make_run(workspace / "active/two")
    make_run(workspace / "completed/three", "done")
    left = [
        make_run(workspace / name, "done", **{"progress.md": event()})
        for name in ("archive/old", ".hidden")
    ]
    before = [snapshot(folder) for folder in left]
    clerk.sync(workspace)

    runs = {run["id"]: run for run in clerk.json("runs", workspace)}
    assert sorted(runs) == ["one", "three", "top", "two"]
    assert (runs["top"]["title"], runs["top"]["phase"]) == ("From the state", "build")
    assert runs["one"]["title"] == "From the heading"
    assert [snapshot(folder) for folder in left] == before
    assert_still(clerk, workspace)


def test_further_grammars_are_opt_in(clerk, workspace):
    record = "\n### 2026-01-08 18:02:36\n**Session 3 started** (model: any)\n"
    kept = "\n### 2026-01-08 18:03:00\nFixed the parser.\n"
    run = make_run(workspace / "a", **{"progress.md": f"# A\n{record}{kept}[tick 7]\n"})
    clerk.sync(workspace)
    assert not (run / ".state").exists()
    clerk.configure(event_grammars=["session-log"], event_patterns=[r"^\[tick \d+\]$"])
    clerk.sync(workspace)
    assert (run / "progress.md").read_text() == f"# A\n{kept}"
    assert (run / ".state/events.log").read_text() == f"{record}[tick 7]\n"


def test_life_cycle_with_a_writer_and_a_kill(clerk, workspace):
    clerk.configure(**QUICK, compress_schedule=EVERY_SECOND)
    clerk.start(workspace)
    run = put(workspace / "tasks/a", {"progress.md": "# A\n", "test.log": OUTPUT})
    with appending(run / "progress.md", event) as writer:
        wait_for((run / ".state/events.log").exists)
        kill_and_restart(clerk, workspace)
        writer.write_more()
    write(run / "DONE")
    done = workspace / "completed/a"
    wait_for(lambda: (done / "progress.md").read_text() == "# A\n")
    assert (done / ".state/events.log").read_text() == "".join(writer.lines)

    clerk.wait_until_idle()
    age(done, 15 * DAY)
    wait_for(lambda: not (done / "test.log").exists())
    assert gzip.decompress((done / "test.log.gz").read_bytes()).decode() == OUTPUT
    (done / "DONE").unlink()
    make_run(done, "running")
    wait_for(lambda: (run / "test.log").read_text() == OUTPUT and manifest_matches(run))

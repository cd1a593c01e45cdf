"""Runs that never say that they are done: `finish_after`, `compress_active` and
`output_patterns`.
"""

import gzip

from support import (
    DAY,
    EVERY_SECOND,
    QUICK,
    age,
    append,
    event,
    make_run,
    manifest_matches,
    rows,
    sha,
    wait_for,
    write,
)
from support.layouts import (
    OUTPUT,
    appending,
    assert_still,
    harness_run,
    live_codes,
    names,
    put,
    statuses,
)


def test_quiet_finishes_only_a_run_with_no_state_and_a_write_brings_it_back(clerk, workspace):
    clerk.configure(finish_after="20d", output_patterns=["transcript.jsonl"], stale_after="off")
    put(workspace / "bare", {"transcript.jsonl": OUTPUT, "a.log": OUTPUT, "progress.md": event()})
    write(workspace / "titled/run.json", {"title": "A title"})
    make_run(workspace / "running")
    write(workspace / "completed/shelved/notes.txt")
    age(workspace, 21 * DAY)
    write(workspace / "fresh/notes.txt")
    write(workspace / "completed/shelved/more.txt")
    clerk.sync(workspace)
    assert names(workspace / "completed") == ["bare", "shelved", "titled"]
    moved = workspace / "completed/bare"
    assert [path.name for path in moved.glob("*.gz")] == ["transcript.jsonl.gz"]
    assert_still(clerk, workspace)
    append(moved / "progress.md", "More\n")
    assert clerk.sync(workspace)["findings"] == []
    assert (workspace / "bare/transcript.jsonl").read_text() == OUTPUT
    assert statuses(clerk, workspace) == {
        "bare": ("active", False),
        "fresh": ("active", False),
        "running": ("running", False),
        "shelved": ("done", True),
        "titled": ("quiet", True),
    }


def test_compress_active_goes_by_each_files_own_quiet(clerk, tmp_path):
    clerk.configure(
        compress_active=True, output_patterns=["*.log", "*.patch", "*.ndjson"], stale_after="off"
    )
    run = make_run(tmp_path / "runs/a", **{"old.log": OUTPUT, "open.log": OUTPUT})
    read_back = harness_run(tmp_path / ".harness/missions/m", "a", 0, "passed")
    age(tmp_path, 15 * DAY)
    write(run / "new.log", OUTPUT)
    with open(run / "open.log", "a"):
        clerk.run("sync", tmp_path / "runs", tmp_path / ".harness")
    assert names(run) == ["index.json", "new.log", "old.log.gz", "open.log", "run.json"]
    assert gzip.decompress(
        (run / "old.log.gz").read_bytes()
    ).decode() == OUTPUT and manifest_matches(run)
    assert sorted(path.name for path in read_back.glob("*.gz")) == [
        "runtime.stderr.log.gz",
        "runtime.stdout.log.gz",
    ]
    clerk.sync(tmp_path / "runs")
    assert_still(clerk, tmp_path / "runs")


def test_the_daemon_needs_no_event_for_either(clerk, workspace):
    timing = {"finish_after": "2s", "compress_after": "2s", "compress_schedule": EVERY_SECOND}
    clerk.configure(**QUICK | {"manifest_quiet": "200ms"}, **timing, compress_active=True)
    clerk.start(workspace)
    write(workspace / "bare/notes.txt", "A")
    loop = make_run(workspace / "loop", **{"1.log": OUTPUT})
    wait_for(lambda: manifest_matches(loop))
    with appending(loop / "2.log", lambda number: OUTPUT) as writer:  # The loop is never quiet.
        wait_for(
            lambda: manifest_matches(workspace / "completed/bare") and not (loop / "1.log").exists()
        )
        writer.write_more()
        assert not (loop / "2.log.gz").exists()

    append(workspace / "completed/bare/notes.txt", "B")
    wait_for(
        lambda: "moved completed/bare to bare" in (clerk.home / "state/activity.jsonl").read_text()
    )
    wait_for(lambda: manifest_matches(loop))
    assert rows(loop)["1.log.gz"]["original"]["sha"] == sha(OUTPUT) and live_codes(clerk) == []

"""A large run is kept in memory, and its passes look only at what changed.

The result is that of a whole scan.
"""

import json
import os
from random import Random

from support import (
    QUICK,
    append,
    event,
    make_run,
    manifest_matches,
    rows,
    snapshot,
    wait_for,
    write,
)
from support.launchers import assert_seen, patched

from runclerk.engine import run_index
from runclerk.storage.listing import Listing

COUNTING = """
import os
from runclerk.engine import run_index, workspace
run_index.SMALLEST = 5
scan = workspace.scan
def counted(*arguments):
    with open(os.environ["RUNCLERK_HOME"] + "/scans", "a") as file:
        file.write(".")
    return scan(*arguments)
workspace.scan = counted
"""


def start(clerk, workspace, **settings):
    run = make_run(workspace / "run", **{f"out/{number}": str(number) for number in range(20)})
    write(run / "progress.md", f"# Title\n{event(0)}")
    clerk.configure(**{**QUICK, **settings})
    clerk.sync(workspace)
    clerk.start(workspace, command=patched(COUNTING))
    return run


def scans(clerk):
    return (clerk.home / "scans").stat().st_size


def test_changes_to_files_need_no_scan_and_keep_the_watches(clerk, workspace):
    run = start(clerk, workspace)
    before = scans(clerk)
    for path in ("first", "out/new", "out/3"):
        assert_seen(run, path)
    (run / "out/4").unlink()
    append(run / "progress.md", f"{event(1)}## Later\n")
    wait_for(
        lambda: (
            (run / ".state/events.log").read_text() == event(0) + event(1) and manifest_matches(run)
        )
    )
    wait_for(lambda: "Later" in (workspace / "index.md").read_text())
    assert scans(clerk) == before
    assert_seen(run, "new/folder/file")
    assert scans(clerk) > before


def test_an_agents_values_survive_and_a_finished_run_moves(clerk, workspace):
    run = start(clerk, workspace)
    document = json.loads((run / "index.json").read_text())
    document["note"] = {"artifacts": []}
    next(row for row in document["artifacts"] if row["path"] == "out/1")["produced_by"] = "agent"
    write(run / "index.json", document)
    assert_seen(run, "a")
    clerk.wait_until_idle()
    (run / "out/1").rename(run / "renamed")
    assert wait_for(lambda: rows(run)["renamed"])["produced_by"] == "agent"
    (run / "renamed").unlink()
    wait_for(lambda: clerk.workspace()["findings"] == 1)
    assert_seen(run, "b")
    clerk.wait_until_idle()
    assert clerk.workspace()["finding_details"][0]["code"] == "missing"
    assert json.loads((run / "index.json").read_text())["note"] == {"artifacts": []}
    write(run / "run.json", {"status": "done"})
    wait_for((workspace / "completed/run").exists)


def test_after_random_changes_a_sync_with_no_cache_finds_nothing_to_do(clerk, workspace):
    run, random = start(clerk, workspace), Random(7)
    names = [
        f"{folder}{name}"
        for folder in ("", "out/")
        for name in ("1", "2", 'é "x"', "a.tmp", "b.gz", "\udcff")
    ]
    for step in range(120):
        path, other = (run / name for name in random.sample(names, 2))
        match random.randrange(5):
            case 0 | 1 if not path.is_symlink():
                append(path, random.randbytes(3))
            case 2 if os.path.lexists(path):
                path.rename(other)
            case 3 if not os.path.lexists(path) and step % 4 == 0:
                path.symlink_to("nowhere")
            case _:
                path.unlink(missing_ok=True)
        if step % 5 == 0:
            assert_seen(run, "marker")
    clerk.wait_until_idle()
    clerk.stop()
    (clerk.home / "cache/cache.sqlite3").unlink()
    before = snapshot(run)
    clerk.sync(workspace)
    assert snapshot(run) == before


def test_the_indexes_are_bounded(monkeypatch):
    monkeypatch.setattr(run_index, "_CAPACITY", 25)
    indexes = run_index.RunIndexes()
    for name in "abc":
        indexes.put(
            name,
            run_index.RunIndex(Listing(dict.fromkeys(range(10))), {}, None, "active", None, set()),
        )
    assert [name for name in "abc" if indexes.take(name)] == ["b", "c"]

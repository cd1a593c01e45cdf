"""The five jobs, end to end, under a real daemon."""

import gzip
import json
import re
import signal
import subprocess
from urllib.parse import unquote

import pytest
from support import (
    DAY,
    EVERY_SECOND,
    QUICK,
    Clerk,
    age,
    append,
    contents,
    event,
    leftovers,
    make_run,
    manifest_matches,
    rows,
    sha,
    snapshot,
    wait_for,
    write,
)
from support.samples import ralph_tasks


def links_of(overview):
    return [unquote(target) for target in re.findall(r"(?<!\\)\]\(([^)]*)\)", overview.read_text())]


def test_the_ralph_sample_is_put_in_order(clerk, tmp_path):
    workspace = ralph_tasks(tmp_path / "ralph")
    before = contents(workspace)
    clerk.configure(**QUICK)
    clerk.start(workspace)

    finished = ["task-done", "task-dropped", "task-twice"]
    assert sorted(path.name for path in (workspace / "completed").iterdir()) == finished
    for run in [*workspace.glob("tasks/*"), *workspace.glob("completed/*")]:
        lines = before[f"tasks/{run.name}/progress.md"].splitlines(keepends=True)
        machine = [
            line
            for line in lines
            if re.match(rb"- (2026-|intensity|max_iterations|knowledge_refs)", line)
        ]
        assert (run / ".state/events.log").read_bytes() == b"".join(machine)
        assert (run / "progress.md").read_bytes() == b"".join(
            line for line in lines if line not in machine
        )
        assert manifest_matches(run)
    links = links_of(workspace / "index.md")
    assert "completed/task-done/progress.md" in links
    assert all((workspace / link).exists() for link in links)

    subprocess.run(
        "sed -i s/COMPLETED/IN_PROGRESS/ completed/task-done/.state/run.json",
        shell=True,
        cwd=workspace,
    )
    wait_for((workspace / "tasks/task-done").exists)
    subprocess.run(
        "mkdir -p a/b/c && echo deep > a/b/c/f", shell=True, cwd=workspace / "tasks/task-done"
    )
    assert wait_for(lambda: rows(workspace / "tasks/task-done")["a/b/c/f"])["sha"] == sha("deep\n")
    wait_for(lambda: "tasks/task-done/progress.md" in links_of(workspace / "index.md"))


def test_a_run_goes_through_its_whole_life(clerk, workspace):
    clerk.configure(**QUICK, compress_schedule=EVERY_SECOND)
    clerk.start(workspace)
    log = "a line of output\n" * 500
    run = make_run(
        workspace / "login", **{"progress.md": f"# Login\n{event()}prose\n", "out/test.log": log}
    )
    wait_for(lambda: (run / ".state/events.log").read_text() == event())
    assert (run / "progress.md").read_text() == "# Login\nprose\n"
    wait_for(lambda: manifest_matches(run))

    write(run / "run.json", {"status": "done"})
    moved = workspace / "completed/login"
    wait_for(moved.exists)
    clerk.wait_until_idle()
    assert (moved / "out/test.log").exists()

    age(moved, 15 * DAY)
    row = wait_for(lambda: rows(moved)["out/test.log.gz"])
    assert row["original"] == {"path": "out/test.log", "sha": sha(log), "size": len(log)}
    assert gzip.decompress((moved / "out/test.log.gz").read_bytes()).decode() == log
    assert not (moved / "out/test.log").exists()
    clerk.run("verify", workspace)

    write(moved / "run.json", {"status": "running"})
    wait_for(lambda: (run / "out/test.log").read_text() == log)
    clerk.wait_until_idle()
    assert manifest_matches(run)
    assert "original" not in rows(run)["out/test.log"]
    assert "agent" not in clerk.run("log").stdout
    assert not leftovers(workspace)


def test_left_alone_it_writes_nothing(clerk, workspace):
    make_run(workspace / "a", **{"progress.md": event()})
    make_run(workspace / "b", "done")
    clerk.configure(**QUICK)
    clerk.start(workspace)
    before = snapshot(workspace)
    for _ in range(3):
        clerk.run("reload")  # Each one is a full rescan.
        clerk.wait_until_idle()
    assert snapshot(workspace) == before


def test_it_catches_up_after_downtime(clerk, workspace):
    run = make_run(workspace / "a", **{"kept": "1", "deleted": "2", "progress.md": "# A\n"})
    clerk.configure(**QUICK)
    clerk.start(workspace)
    assert clerk.stop() == 0
    write(run / "kept", "changed")
    (run / "deleted").unlink()
    append(run / "progress.md", event())
    make_run(workspace / "b", "done")
    clerk.start(workspace)
    assert manifest_matches(run)
    assert (run / ".state/events.log").read_text() == event()
    assert manifest_matches(workspace / "completed/b")


def test_a_missed_schedule_is_made_up_once(clerk, workspace):
    run = make_run(workspace / "completed/a", "done", **{"a.log": "x" * 5000})
    age(run, 20 * DAY)
    clerk.configure(**QUICK, compress_schedule="0 0 1 1 *")
    clerk.start(workspace)
    assert (run / "a.log").exists()
    clerk.stop()
    state = clerk.places.read_state("compressed")
    clerk.places.write_state(
        "compressed", {"paths": {str(workspace): state["paths"][str(workspace)] - 800 * DAY}}
    )
    clerk.start(workspace)
    wait_for((run / "a.log.gz").exists)
    wait_for(
        lambda: (
            clerk.places.read_state("compressed")["paths"][str(workspace)]
            > state["paths"][str(workspace)]
        )
    )


def test_the_timer_rescans(clerk, workspace, tmp_path):
    run = make_run(workspace / "a", file="1")
    (tmp_path / "alias").hardlink_to(run / "file")
    clerk.configure(rescan_every="300ms")
    clerk.start(workspace, wait=False)
    wait_for(lambda: manifest_matches(run))
    write(tmp_path / "alias", "a write through another name gives no event")
    wait_for(lambda: manifest_matches(run))


def test_a_narrative_that_is_never_quiet_is_still_cleaned(clerk, workspace):
    run = make_run(workspace / "a", **{"progress.md": event()})
    clerk.configure(progress_quiet="300ms")
    clerk.start(workspace, wait=False)
    wait_for(lambda: append(run / "progress.md", "prose\n") or (run / ".state/events.log").exists())


def test_a_growing_file_is_hashed_at_a_bounded_rate(clerk, workspace):
    run = make_run(workspace / "a", **{"a.log": "start\n"})
    clerk.start(workspace)
    writes = iter(range(1, 301))
    wait_for(lambda: append(run / "a.log", "line\n") or next(writes) == 300)
    wait_for(lambda: manifest_matches(run))
    assert sum("a.log" in entry["detail"] for entry in clerk.json("log")) < 100


@pytest.mark.parametrize("name", ["run.json", "index.json"])
def test_a_half_written_file_is_waited_for(clerk, workspace, name):
    run = make_run(workspace / "a", "done")
    whole = json.dumps(
        {"status": "done"}
        if name == "run.json"
        else {"artifacts": [{"path": "run.json", "stage": "x"}]}
    )
    write(run / name, whole[:12])
    other = make_run(workspace / "b")
    clerk.configure(**QUICK, relocate=name == "run.json")
    clerk.start(workspace)
    finding = wait_for(lambda: clerk.workspace()["finding_details"])[0]
    assert finding["path"] == str(run / name)
    assert (run / name).read_text() == whole[:12]
    assert manifest_matches(other)
    append(run / name, whole[12:])
    wait_for(lambda: not clerk.workspace()["findings"])
    if name == "run.json":
        wait_for((workspace / "completed/a").exists)
    else:
        assert (
            wait_for(lambda: rows(run)["run.json"]["sha"]) and rows(run)["run.json"]["stage"] == "x"
        )


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_it_cleanly(clerk, workspace, how):
    clerk.start(workspace)
    assert clerk.stop(how) == 0
    assert "Traceback" not in clerk.output()
    assert not (clerk.home / "state/control.sock").exists()


def test_a_second_daemon_names_the_first(clerk, workspace, tmp_path):
    first = clerk.start(workspace)
    for second in (clerk, Clerk(tmp_path / "other-home")):
        complaint = second.run("watch", workspace, code=1).stderr
        assert str(first.pid) in complaint
        assert complaint.count("\n") == 1
    assert str(first.pid) in second.run("sync", workspace, code=1).stderr
    assert clerk.status()["pid"] == first.pid


def test_sync_works_beside_the_daemon(clerk, workspace):
    clerk.start(workspace)
    make_run(workspace / "a", "done", **{"progress.md": event()})
    clerk.sync()
    assert (workspace / "completed/a/.state/events.log").read_text() == event()
    assert "completed/a/progress.md" in links_of(workspace / "index.md")
    assert clerk.workspace()["finished"] == 1
    write(workspace / "completed/a/later", "x")
    wait_for(lambda: manifest_matches(workspace / "completed/a"))


@pytest.mark.parametrize("zone", ["UTC0", "JST-9", "America/New_York"])
def test_it_starts_in_any_time_zone(clerk, workspace, zone):
    clerk.start(workspace, TZ=zone)
    assert clerk.workspace()["next_compression"]

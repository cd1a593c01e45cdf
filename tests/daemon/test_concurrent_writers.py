"""Editors, agents and late writers at work on the files that runclerk is writing."""

import gzip
import json
import os
import signal
import time
from contextlib import contextmanager

import pytest
from support import (
    DAY,
    EVERY_SECOND,
    QUICK,
    age,
    append,
    event,
    leftovers,
    make_run,
    manifest_matches,
    rows,
    sha,
    wait_for,
    write,
)
from torture import launcher

both_ways = pytest.mark.parametrize("lease", [True, False], ids=["lease", "no-lease"])
OUTPUT = "a line of output\n" * 500


def save(path, content, how="rename"):
    if how == "rename":
        write(path.with_name(f"{path.name}.tmp"), content).rename(path)
    else:
        write(path, content)


def becomes(run, narrative, log):
    def texts():
        return [(run / name).read_text() for name in ("progress.md", ".state/events.log")]

    wait_for(lambda: texts() == [narrative, log], message=texts)


def is_tidy(clerk, workspace):
    wait_for(lambda: not leftovers(workspace), message=lambda: leftovers(workspace))
    clerk.wait_until_idle()
    return not clerk.workspace()["finding_details"]


def waiting(clerk, name):
    return next((run["waiting"] or "" for run in clerk.json("runs") if run["id"] == name), "")


@contextmanager
def halted_at(clerk, workspace, step):
    """Start a daemon, and run the block while it stands just before that step."""
    gate = clerk.home / "gate"
    clerk.start(
        workspace, command=launcher.command(under=workspace, match=step, gate=gate), wait=False
    )
    wait_for(gate.exists)
    yield
    gate.unlink()


@both_ways
@pytest.mark.parametrize("how", ["rename", "in place"])
def test_a_stale_copy_is_not_logged_twice(clerk, workspace, lease, how):
    loaded = f"# A\n{event(1)}first\n{event(2)}"
    run = make_run(workspace / "a", **{"progress.md": loaded})
    clerk.configure(**QUICK, lease=lease)
    clerk.start(workspace)
    becomes(run, "# A\nfirst\n", event(1) + event(2))
    save(run / "progress.md", f"{loaded}second\n{event(3)}", how)
    becomes(run, "# A\nfirst\nsecond\n", event(1) + event(2) + event(3))
    save(run / "progress.md", f"# Retitled\n{event(1)}first\n", how)
    becomes(run, "# Retitled\nfirst\n", event(1) + event(2) + event(3))
    assert is_tidy(clerk, workspace)


@pytest.mark.parametrize(("how", "times"), [("rename", 1), ("in place", 2)])
def test_a_stale_copy_is_logged_only_if_it_could_be_an_append(clerk, workspace, how, times):
    run = make_run(workspace / "a", **{"progress.md": f"# A\n{event()}"})
    clerk.configure(**QUICK)
    clerk.start(workspace)
    save(run / "progress.md", f"# A\n{event()}", how)
    becomes(run, "# A\n", event() * times)


@both_ways
def test_an_identical_event_is_a_new_event(clerk, workspace, lease):
    run = make_run(workspace / "a", **{"progress.md": f"# A\n{event()}{event()}"})
    clerk.configure(**QUICK, lease=lease)
    clerk.start(workspace)
    for times in (2, 3):
        becomes(run, "# A\n", event() * times)
        append(run / "progress.md", event())
    becomes(run, "# A\n", event() * 4)


@both_ways
def test_a_narrative_that_is_held_open_waits(clerk, workspace, lease):
    run = make_run(workspace / "a", **{"progress.md": event(1)})
    clerk.configure(**QUICK, lease=lease)
    with open(run / "progress.md", "a", buffering=1) as held:
        clerk.start(workspace, wait=False)
        wait_for(lambda: "progress.md open" in waiting(clerk, "a"))
        held.write(f"prose\n{event(2)}")
        assert not (run / ".state").exists()
    becomes(run, "prose\n", event(1) + event(2))


def test_lines_written_to_a_swapped_out_file_keep_their_place(clerk, workspace):
    run = make_run(workspace / "a", **{"progress.md": f"one\n{event(1)}"})
    clerk.configure(**QUICK, lease=False)
    with halted_at(clerk, workspace, "exchange .*progress.md"):
        held = os.open(run / "progress.md", os.O_WRONLY | os.O_APPEND)
    becomes(run, "one\n", event(1))
    append(run / "progress.md", "four\n")
    os.write(held, b"two\n")
    becomes(run, "one\ntwo\nfour\n", event(1))
    os.write(held, f"three\n{event(2)}".encode())
    os.close(held)
    becomes(run, "one\ntwo\nthree\nfour\n", event(1) + event(2))
    assert is_tidy(clerk, workspace)


@pytest.mark.parametrize("how", ["rename", "in place"])
def test_a_save_at_the_moment_of_a_swap_is_rescued(clerk, workspace, how):
    run = make_run(workspace / "a", **{"progress.md": f"one\n{event(1)}"})
    clerk.configure(**QUICK, lease=False)
    with halted_at(clerk, workspace, "exchange .*progress.md"):
        save(run / "progress.md", "rewritten by an editor\n", how)
    (finding,) = wait_for(lambda: clerk.workspace()["finding_details"])
    assert finding["code"] == "rescued"
    with open(finding["path"]) as rescued:
        assert rescued.read() == "rewritten by an editor\n"


@both_ways
def test_an_edit_to_a_half_rewritten_file_is_kept(clerk, workspace, lease):
    run = make_run(workspace / "a", **{"progress.md": f"one\n{event(1)}two\n"})
    clerk.configure(**QUICK, lease=lease)
    killer = launcher.command(under=workspace, match="rename .*/runs/\\w+.json$", nth=1)
    clerk.run("sync", workspace, "--now", command=killer, code=-signal.SIGKILL)
    save(run / "progress.md", (run / "progress.md").read_text().replace("one", "the first"))
    clerk.sync(workspace)
    becomes(run, "the first\ntwo\n", event(1))
    assert not leftovers(workspace)


def test_a_new_run_may_take_a_finished_runs_name(clerk, workspace):
    start = f"# A\n{event()}"
    make_run(workspace / "a", "done", **{"progress.md": start, "result": "old"})
    clerk.configure(**QUICK)
    clerk.start(workspace)
    old = workspace / "completed/a"
    wait_for(old.exists)
    new = make_run(workspace / "a", **{"progress.md": start, "result": "new"})
    becomes(new, "# A\n", event())
    os.utime(old / "result")
    clerk.wait_until_idle()
    append(new / "progress.md", event())
    becomes(new, "# A\n", event() * 2)
    make_run(new, "done")
    new = workspace / "completed/a.2"
    wait_for(lambda: new.exists() and manifest_matches(new))
    clerk.wait_until_idle()
    assert clerk.codes(workspace) == []
    assert [(run / "result").read_text() for run in (old, new)] == ["old", "new"]
    becomes(old, "# A\n", event())


def add_row(run, name, how, document=None):
    document = document or json.loads((run / "index.json").read_bytes())
    document["artifacts"].append({"path": name, "produced_by": "agent"})
    save(run / "index.json", document, how)


def agents_rows(run):
    return {
        name
        for name, row in rows(run).items()
        if row.get("produced_by") == "agent" and row.get("sha")
    }


@both_ways
@pytest.mark.parametrize("how", ["rename", "in place"])
def test_no_row_is_lost_while_both_write_the_manifest(clerk, workspace, lease, how):
    run = make_run(workspace / "a")
    clerk.configure(**QUICK, lease=lease)
    clerk.start(workspace)
    names = {f"file-{number}" for number in range(150)}
    for number, name in enumerate(sorted(names)):
        write(run / name, name)
        time.sleep(number % 7 / 1000)  # Meets runclerk's write at a different moment each time.
        add_row(run, name, how)
    wait_for(lambda: agents_rows(run) == names, message=lambda: names - agents_rows(run))
    wait_for(lambda: manifest_matches(run))


@pytest.mark.parametrize("how", ["rename", "in place"])
def test_a_displaced_row_outlives_the_agents_next_save(clerk, workspace, how):
    run = make_run(workspace / "a", first="1", second="2", **{"index.json": {"artifacts": []}})
    with halted_at(clerk, workspace, "exchange .*index.json"):
        add_row(run, "first", how)
    wait_for(lambda: agents_rows(run) == {"first"})
    without_it = json.loads(
        (run / "index.json").read_bytes()
    )  # As an agent read it just after the exchange.
    without_it["artifacts"] = [{**row, "produced_by": None} for row in without_it["artifacts"]]
    add_row(run, "second", how, without_it)
    wait_for(lambda: agents_rows(run) == {"first", "second"})


@both_ways
def test_a_late_writers_files_join_the_moved_run(clerk, workspace, lease):
    make_run(workspace / "a", "done", **{"progress.md": "# A\n"})
    clerk.configure(**QUICK, lease=lease)
    clerk.start(workspace)
    home = workspace / "completed/a"
    wait_for(home.exists)
    clerk.run("pause")
    with open(write(workspace / "a/out/late.log"), "a") as held:
        clerk.run("resume")
        wait_for(lambda: clerk.workspace()["waiting"])
        held.write("the last line\n")
        assert not (home / "out").exists()
    wait_for(lambda: not (workspace / "a").exists() and manifest_matches(home))
    assert is_tidy(clerk, workspace)
    assert (home / "out/late.log").read_text() == "the last line\n"


def old_run(workspace, *names):
    run = make_run(workspace / "completed/a", "done", **dict.fromkeys(names, OUTPUT))
    age(run, 20 * DAY)
    return run


@both_ways
def test_a_log_that_is_held_open_is_compressed_later(clerk, workspace, lease):
    run = old_run(workspace, "held.log", "closed.log")
    clerk.configure(**QUICK, lease=lease, compress_schedule=EVERY_SECOND)
    with open(run / "held.log", "a") as held:
        clerk.start(workspace, wait=False)
        wait_for(lambda: "closed.log.gz" in rows(run))
        assert not (run / "held.log.gz").exists()
        held.write("the last line\n")
    age(run, 20 * DAY)
    wait_for(lambda: "held.log.gz" in rows(run))
    assert (
        gzip.decompress((run / "held.log.gz").read_bytes()).decode() == OUTPUT + "the last line\n"
    )


@both_ways
def test_a_log_opened_at_the_last_moment_is_put_back(clerk, workspace, lease):
    run = old_run(workspace, "a.log")
    clerk.configure(**QUICK, lease=lease, compress_schedule=EVERY_SECOND)
    with halted_at(clerk, workspace, r"rename .*\.kept"):
        held = os.open(run / "a.log", os.O_WRONLY | os.O_APPEND)
    wait_for(lambda: not (run / "a.log.gz").exists())
    os.write(held, b"the last line\n")
    os.close(held)
    assert (run / "a.log").read_text() == OUTPUT + "the last line\n"
    wait_for(lambda: manifest_matches(run))


def overwrite_in_secret(path, offset, data):
    """Change a file, and put its size and mtime back."""
    before = path.stat()
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_file_that_changes_while_it_is_hashed_gets_no_mixed_digest(clerk, workspace):
    size, gate = 3 << 20, clerk.home / "gate"
    run = make_run(workspace / "a", big=b"a" * size)
    halting = launcher.command(under=workspace, match="readv .*/big", nth=2, gate=gate)
    clerk.start(workspace, command=halting, wait=False)
    wait_for(gate.exists)
    overwrite_in_secret(run / "big", 0, b"b" * size)
    gate.unlink()
    assert wait_for(lambda: rows(run)["big"]["sha"]) == sha(b"b" * size)


@pytest.mark.parametrize("watched", [True, False], ids=["watched", "during downtime"])
def test_a_change_with_size_and_mtime_put_back_is_seen(clerk, workspace, watched):
    run = make_run(workspace / "a", file="before")
    clerk.start(workspace) if watched else clerk.sync(workspace)
    assert manifest_matches(run)
    overwrite_in_secret(run / "file", 0, b"after!")
    if not watched:
        clerk.sync(workspace)
    wait_for(lambda: rows(run)["file"]["sha"] == sha("after!"))

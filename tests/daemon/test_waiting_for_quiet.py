"""The daemon waits its turn, so that ordinary tools work beside it.

These run at the default `manifest_quiet`.
"""

import os
import shutil
import subprocess
import threading
import time
from contextlib import contextmanager

import guest_trials
import pytest
from support import (
    append,
    event,
    git,
    linux_only,
    make_run,
    manifest_matches,
    rows,
    wait_for,
    write,
)
from support.launchers import assert_seen, patched
from support.live_passes import live_passes

from runclerk.engine import quiet
from runclerk.handlers.manifest.rows import Rows
from runclerk.model import waits

SHORT_BOUNDS = patched("from runclerk.model import waits\nwaits.BUSY_RUN = 1")


@contextmanager
def repeating(action):
    """Do it every 20 ms, which keeps a run from ever being quiet."""
    stop = threading.Event()

    def repeat():
        while not stop.wait(0.02):
            action()

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def test_ordinary_tools_work_beside_the_daemon(clerk, workspace, tmp_path_factory):
    git(workspace.parent, "init")
    make_run(workspace / "seed")
    trials = guest_trials.Trials(tmp_path_factory.mktemp("outside"), ignored_folders=3)
    names = [name for name in guest_trials.NAMES if name != "rsync" or shutil.which("rsync")]
    clerk.start(workspace)
    assert guest_trials.all_failures(trials, names, workspace, [0, 0.03, 0.06]) == {
        name: [] for name in names
    }
    assert_seen(workspace / "seed", "later")


def test_a_run_that_is_never_quiet_is_kept_up_to_date_without_its_locks(clerk, workspace):
    run = make_run(workspace / "run")
    clerk.start(workspace, command=SHORT_BOUNDS)

    def work():
        (run / "lock").unlink(missing_ok=True)
        write(run / "lock", "held")
        append(run / "out.log", "line\n")

    sizes = set()

    def has_been_updated_twice():
        assert "lock" not in rows(run)
        sizes.add(rows(run)["out.log"]["size"])
        return len(sizes) > 1

    with repeating(work):
        wait_for(has_been_updated_twice)
    (run / "lock").unlink()
    wait_for(lambda: manifest_matches(run))
    assert clerk.workspace()["findings"] == 0


def test_a_pass_waits_for_quiet_and_sync_does_not(clerk, workspace):
    clerk.configure(manifest_quiet="1h")
    run = make_run(workspace / "run")
    with live_passes(clerk, workspace) as one_pass:
        assert one_pass().record.wake > time.time() + 3000
    assert not (run / "index.json").exists()
    clerk.run("sync", workspace)
    assert manifest_matches(run)


def test_a_missing_manifest_waits_while_entries_vanish_from_an_ignored_folder(
    clerk, workspace, monkeypatch
):
    monkeypatch.setattr(waits, "MISSING_MANIFEST", 3600)
    monkeypatch.setattr(quiet, "new_folder_wait", lambda run, previous: 0)
    clerk.configure(manifest_quiet="1h", progress_quiet="0s")
    run = make_run(
        workspace / "run",
        **{"progress.md": event(), **{f"node_modules/a/b/{n}": "" for n in range(3)}},
    )
    with live_passes(clerk, workspace) as one_pass:
        assert one_pass(overdue=True).record.summary.status == "running"
        monkeypatch.setattr(waits, "MISSING_MANIFEST", 0)  # The minute is over.
        for number in range(3):
            (run / f"node_modules/a/b/{number}").unlink()
            assert one_pass(overdue=True).actions == ()
        assert sorted(os.listdir(run)) == ["node_modules", "progress.md", "run.json"]
        assert "events" in [action.job for action in one_pass(overdue=True).actions]


def test_a_first_manifest_is_not_put_into_a_deletion_that_began_during_the_pass(
    clerk, workspace, monkeypatch
):
    clerk.configure(manifest_quiet="10ms")
    run = make_run(workspace / "run", **{"out/a": "a", "out/b": "b"})
    monkeypatch.setattr(Rows, "describe", lambda rows: (run / "out/a").unlink())
    with live_passes(clerk, workspace) as one_pass:
        wait_for(lambda: one_pass() and not (run / "out/a").exists())
    assert not (run / "index.json").exists()


@linux_only
def test_nothing_is_written_while_tar_reads_the_run(clerk, workspace):
    clerk.configure(manifest_quiet="10ms")
    run = make_run(workspace / "run", large=os.urandom(1 << 20))
    with subprocess.Popen(["tar", "cf", "-", "run"], cwd=workspace, stdout=subprocess.PIPE) as tar:
        tar.stdout.read(1024)  # It is inside the run now, and stays there until the rest is read.
        with live_passes(clerk, workspace) as one_pass:
            assert wait_for(lambda: one_pass().record.waiting)[0] == "tar is at work in it"
            tar.stdout.read()
            assert tar.wait() == 0
            wait_for(lambda: one_pass() and manifest_matches(run))


@pytest.mark.parametrize("own", ["index.md", ".runclerk"])
def test_a_workspace_that_is_being_deleted_does_not_get_its_own_files_back(clerk, workspace, own):
    clerk.configure(manifest_quiet="0s")
    run = make_run(workspace / "run", **{f"node_modules/{number}": "" for number in range(100)})
    clerk.start(workspace)
    wait_for((workspace / "index.md").exists)
    subprocess.run(["rm", "-r", workspace / own], check=True)
    for path in (run / "node_modules").iterdir():
        path.unlink()
        time.sleep(0.015)  # The pace of a slow deletion, not a wait for the daemon.
        assert not (workspace / own).exists()
    wait_for((workspace / own).exists)

"""runclerk's own files, when several of its processes write them at once."""

import json
import os
import resource
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from support import wait_for, write
from support.launchers import patched

from runclerk.daemon.control import client
from runclerk.daemon.service import Daemon
from runclerk.engine.config import config_file
from runclerk.storage.state import activity
from runclerk.storage.state.app_paths import write_own_file


def at_once(function, arguments):
    with ThreadPoolExecutor(len(arguments)) as pool:
        return list(pool.map(function, arguments))


def test_roots_added_and_removed_at_once_all_count(clerk):
    old, new = ([f"/{age}/{number}" for number in range(5)] for age in ("old", "new"))
    clerk.configure(old)
    assert all(
        at_once(
            lambda path: config_file.edit_roots(clerk.places, path, present=path in new), old + new
        )
    )
    assert sorted(root.path for root in config_file.load(clerk.places).roots) == new
    assert os.listdir(clerk.home) == ["config.toml"]


def test_a_file_replaced_by_many_at_once_is_one_whole_version(tmp_path):
    file, versions = (
        write(tmp_path / "file"),
        [bytes([number]) * number * 1000 for number in range(1, 11)],
    )
    file.chmod(0o640)
    at_once(lambda data: write_own_file(str(file), data), versions)
    assert file.read_bytes() in versions
    assert (os.listdir(tmp_path), file.stat().st_mode & 0o777) == (["file"], 0o640)


def test_a_failed_write_leaves_the_old_version_and_no_temp_file(tmp_path):
    file, limits = write(tmp_path / "file", "old"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            write_own_file(str(file), bytes(2 << 20))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (os.listdir(tmp_path), file.read_text()) == (["file"], "old")


def test_two_writers_that_find_the_activity_log_full_rotate_it_once(clerk, monkeypatch):
    def record(detail):
        activity.record(
            clerk.places, [activity.Action(0, "manifest", "/w", None, "/w/a", detail, "")]
        )

    def overtaken(descriptor):
        monkeypatch.setattr(activity.locks, "take", take)
        record("rotates it")
        record("begins the new file")
        return take(descriptor)

    take, filler = activity.locks.take, json.dumps("x" * 1000)
    monkeypatch.setattr(activity, "FILE_LIMIT", 1000)
    monkeypatch.setattr(activity.locks, "take", overtaken)
    record(filler)
    assert [entry["detail"] for entry in activity.read(clerk.places)] == [
        filler,
        "rotates it",
        "begins the new file",
    ]


def test_the_entry_after_a_torn_one_is_read(clerk):
    write(clerk.home / "state/activity.jsonl", b'{"version": 1, "ti' + bytes(100))
    activity.record(
        clerk.places, [activity.Action(0, "manifest", "/w", None, "/w/a", '{"version": 2', "")]
    )
    assert [entry["detail"] for entry in activity.read(clerk.places)] == ['{"version": 2']


def test_of_two_reloads_at_once_the_newer_settings_win(clerk, workspace, monkeypatch):
    def overtaken(places):
        loaded = load(places)
        monkeypatch.setattr(config_file, "load", load)
        clerk.configure([workspace])
        later.start()
        later.join(0.3)  # It has to wait for this reload, so this times out.
        return loaded

    with closing(Daemon(clerk.places, poll=True)) as daemon:
        load, later = config_file.load, threading.Thread(target=daemon.reload)
        monkeypatch.setattr(config_file, "load", overtaken)
        daemon.reload()
        later.join()
        assert list(daemon.workspaces.live) == [str(workspace)]


QUICK_TICKS = patched("from runclerk.daemon import process\nprocess.TICK = 0.1")


def test_a_daemon_whose_state_folder_is_deleted_is_found_again(clerk, workspace):
    daemon, state = clerk.start(workspace, command=QUICK_TICKS), clerk.home / "state"
    for name in ("control.sock", "daemon.lock"):
        (state / name).unlink()
        wait_for(lambda name=name: (state / name).exists() and clerk.status())
    client.ask(clerk.places, "pause")
    state.rename(clerk.home / "trash")
    assert wait_for(clerk.status)["pid"] == daemon.pid
    assert wait_for(lambda: clerk.places.read_state("paused"))["paths"] == {"/": True}
    assert client.stop(clerk.places) == daemon.pid and daemon.wait(30) == 0
    assert "stopped" in (state / "daemon.log").read_text()


def test_a_daemon_that_was_replaced_meanwhile_ends_and_leaves_the_socket(clerk):
    first = clerk.start(command=QUICK_TICKS)
    first.send_signal(signal.SIGSTOP)
    shutil.rmtree(clerk.home / "state")
    second = clerk.start()
    first.send_signal(signal.SIGCONT)
    assert first.wait(30) == 1
    assert clerk.status()["pid"] == second.pid


def test_a_root_added_while_the_daemon_starts_is_followed(clerk, workspace):
    meanwhile = f"""
from runclerk.daemon.service import Daemon
from runclerk.engine.config.config_file import edit_roots
prepare = Daemon.prepare
def prepare_and_add(self):
    prepare(self)
    edit_roots(self.places, {str(workspace)!r}, present=True)
Daemon.prepare = prepare_and_add
"""
    clerk.start(command=patched(meanwhile))
    assert wait_for(lambda: clerk.status()["workspaces"])[0]["path"] == str(workspace)

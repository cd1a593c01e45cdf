"""Steering a running daemon."""

import json
import os
import signal
import socket
import subprocess

from support import COMMAND, QUICK, Clerk, make_run, manifest_matches, snapshot, wait_for, write
from support.launchers import patched

from runclerk.daemon.control import client


def kept(clerk):
    return [entry["path"] for entry in clerk.status()["workspaces"]]


def test_without_a_daemon(clerk, workspace):
    clerk.run("add", workspace)
    assert str(workspace) in clerk.run("status", code=3).stdout
    assert clerk.json("status", code=3)["running"] is False
    for command in ("pause", "resume", "reload", "stop"):
        assert "no daemon" in clerk.run(command, code=3).stderr


def test_add_and_remove_take_effect_at_once(clerk, workspace):
    run = make_run(workspace / "a")
    process = clerk.start()
    clerk.run("add", workspace)
    assert kept(clerk) == [str(workspace)]
    wait_for(lambda: manifest_matches(run))
    status = clerk.json("status", code=0)
    assert (status["running"], status["pid"]) == (True, process.pid)
    expected = {"layout": "plain", "active": 1, "finished": 0, "findings": 0}
    assert expected.items() <= status["workspaces"][0].items()
    clerk.run("remove", workspace)
    assert kept(clerk) == []
    assert "not a root" in clerk.run("remove", workspace, code=2).stderr
    assert str(process.pid) in clerk.run("stop").stdout
    assert process.wait(10) == 0


def test_bad_settings_leave_the_old_ones_in_force(clerk, workspace):
    run = make_run(workspace / "a", "done")
    clerk.configure([workspace], relocate=False, **QUICK)
    process = clerk.start()
    clerk.configure([], relocat=True)
    assert '"relocate"' in clerk.run("reload", code=2).stderr
    process.send_signal(signal.SIGHUP)
    wait_for(lambda: "old settings stay" in clerk.output())
    clerk.run("status")
    write(run / "new", "x")
    wait_for(lambda: manifest_matches(run))
    clerk.configure([workspace], **QUICK)
    process.send_signal(signal.SIGHUP)
    wait_for((workspace / "completed/a").exists)


def test_a_pause_stops_writes_and_outlasts_a_restart(clerk, workspace, tmp_path):
    other = make_run(tmp_path / "other/b").parent
    clerk.configure([workspace, other], **QUICK)
    clerk.start()
    clerk.run("pause")
    clerk.run("resume", other)
    make_run(workspace / "a", "done")
    before = snapshot(workspace / "a")
    clerk.stop()
    clerk.start(wait=False)
    write(other / "b/new", "x")
    wait_for(lambda: manifest_matches(other / "b"))
    assert {entry["path"]: entry["state"] for entry in clerk.status()["workspaces"]}[
        str(workspace)
    ] == "paused"
    assert "paused" in clerk.run("sync", workspace, "--now", code=1).stderr
    assert "paused" in wait_for(lambda: clerk.json("runs", workspace))[0]["waiting"]
    assert snapshot(workspace / "a") == before
    clerk.run("resume")
    wait_for((workspace / "completed/a").exists)


def test_a_very_long_home_path(tmp_path, workspace):
    clerk = Clerk(tmp_path / ("long-name-" * 15) / ("more-" * 20))
    try:
        clerk.start(workspace)
        assert clerk.json("status", code=0)["running"]
        assert (clerk.home / "state/control.sock").stat().st_mode & 0o777 == 0o600
    finally:
        clerk.close()


def test_cron_and_ssh_find_the_daemon_of_a_login_session(clerk, tmp_path, workspace):
    bare = {"HOME": str(tmp_path / "user"), "PATH": os.defpath}
    login = {**bare, "XDG_RUNTIME_DIR": str(tmp_path)}
    with subprocess.Popen(
        [*COMMAND, "watch", workspace], env=login, stderr=subprocess.DEVNULL
    ) as process:
        try:
            wait_for(lambda: clerk.run("status", env=bare, code=None).returncode == 0)
            clerk.run("stop", env=bare)
        finally:
            process.kill()


def test_a_dead_daemons_socket_is_harmless(clerk, workspace):
    clerk.start(workspace)
    clerk.stop(signal.SIGKILL)
    assert (clerk.home / "state/control.sock").exists()
    clerk.run("status", code=3)
    clerk.start(workspace)
    clerk.run("status")


def test_rude_clients_harm_nothing(clerk, workspace):
    clerk.start(workspace)
    rubbish = [
        b"",
        b'{"comm',
        b"\xff\x00\n",
        b"[]\n",
        b'{"command": 5}\n',
        b'{"command": "pause", "path": 5}\n',
    ]
    clients = []
    for payload in [*rubbish, b"[" * 60_000 + b"\n"]:
        clients.append(socket.socket(socket.AF_UNIX))
        with client.socket_address(clerk.places) as address:
            clients[-1].connect(address)
        clients[-1].sendall(payload)
        if payload.endswith(b"\n"):
            assert json.loads(clients[-1].makefile().readline())["exit_code"] == 2
    run = make_run(workspace / "a")
    wait_for(lambda: manifest_matches(run))
    assert clerk.workspace()["state"] == "watching"
    assert clerk.stop() == 0
    for connection in clients:
        connection.close()


def test_a_borrower_that_dies_gives_the_workspace_back(clerk, workspace):
    clerk.start(workspace)
    connection = client.Connection(clerk.places, 30)
    assert connection.ask("lend", path=str(workspace))["lent"]
    run = make_run(workspace / "a")
    wait_for(lambda: clerk.workspace()["pending"])
    assert not (run / "index.json").exists()
    connection.close()
    wait_for(lambda: manifest_matches(run))


def test_status_asks_for_a_restart_of_a_daemon_of_another_version(clerk, workspace):
    older = patched("from runclerk.daemon.control import requests\nrequests.VERSION = '0.0.1'")
    clerk.start(workspace, command=older)
    assert "restart it" in clerk.run("status", code=1).stderr
    clerk.run("stop")

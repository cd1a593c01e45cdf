"""The service's life under a real user manager."""

import os
import shutil
import signal
from pathlib import Path

import hooks
import host
import writers
from clerk import CLERK_HOME, HOME, SHELL, UNITS, configure, run, status, wait_for

_WORKSPACE = HOME / "project/runs"


def _property(name):
    return run(f"systemctl --user show runclerk --value --property={name}")


def _another_shell():
    """A shell with its own XDG_CONFIG_HOME and its own git."""
    git, calls = HOME / "bin/git", HOME / "git-calls"
    git.parent.mkdir()
    git.write_text(f'#!/bin/sh\necho "$INVOCATION_ID" >> {calls}\nexec /usr/bin/git "$@"\n')
    git.chmod(0o755)
    variables = {"XDG_CONFIG_HOME": str(HOME / "dotfiles"), "PATH": f"{git.parent}:{SHELL['PATH']}"}
    run("runclerk service install", **variables)
    pid, invocation = status()["pid"], _property("InvocationID")
    assert (_property("ActiveState"), _property("MainPID")) == ("active", str(pid))
    host.say("ok: install, with XDG_CONFIG_HOME set only in the shell")
    with writers.working([_WORKSPACE], "", {}):
        wait_for(
            lambda: calls.exists() and invocation in calls.read_text(),
            "the service to call the shell's git",
        )
    host.say("ok: the service runs the shell's git")
    run("runclerk service uninstall", **variables, XDG_RUNTIME_DIR=None)
    assert not Path(f"/proc/{pid}").exists() and not list(UNITS.rglob("runclerk.service"))
    host.say("ok: uninstall without XDG_RUNTIME_DIR stops the daemon")


def _mishaps():
    run("runclerk service install")
    wait_for(lambda: "1 workspace" in _property("StatusText"), "a status line")
    run("systemctl --user reload runclerk")
    assert "reloaded" in run("journalctl --user -u runclerk")
    host.say("ok: the status line, reload and the journal")
    pid = status()["pid"]
    os.kill(pid, signal.SIGKILL)
    pid = wait_for(lambda: (now := status()) and now["pid"] != pid and now["pid"], "a restart")
    host.say("ok: a restart after kill -9")
    shutil.rmtree(CLERK_HOME / "state", ignore_errors=True)
    assert wait_for(status, "the socket to return")["pid"] == pid
    host.say("ok: the daemon is found again after its state folder is deleted")


def check():
    run(f"git init --quiet {_WORKSPACE.parent}")
    writers.make_workspace(_WORKSPACE)
    configure({_WORKSPACE: ""})
    _another_shell()
    _mishaps()
    hooks.check(_WORKSPACE)

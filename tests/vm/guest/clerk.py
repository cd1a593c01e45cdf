"""Drives the installed runclerk, as the guest's plain user."""

import os
import subprocess
import time
from pathlib import Path

from runclerk.daemon.control import client
from runclerk.storage.state.app_paths import AppPaths

USER, UID = "agent", 1000
HOME = Path("/home", USER)
CLERK_HOME = HOME / "runclerk"
UNITS = HOME / ".config/systemd/user"
SHELL = {
    "HOME": str(HOME),
    "PATH": "/opt/venv/bin:/usr/bin",
    "RUNCLERK_HOME": str(CLERK_HOME),
    "XDG_RUNTIME_DIR": f"/run/user/{UID}",
}
_QUICK = """[defaults]
progress_quiet = "200ms"
relocate_after = "500ms"
compress_after = "1s"
compress_schedule = "*/2 * * * * *"
"""


def become_user():
    os.setgroups([])
    os.setgid(UID)
    os.setuid(UID)
    os.environ.clear()
    os.environ.update(SHELL)
    os.chdir(HOME)


def run(command, **variables):
    """The output of a shell command that has to succeed. A variable that is None is unset."""
    environment = {
        name: value for name, value in {**os.environ, **variables}.items() if value is not None
    }
    done = subprocess.run(command, shell=True, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, f"`{command}` exited {done.returncode}: {done.stdout}{done.stderr}"
    return done.stdout.strip()


def status():
    return client.status(AppPaths.find())


def wait_for(condition, what, timeout=90):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, (
            f"timed out waiting for {what() if callable(what) else what}"
        )
        time.sleep(0.5)
    return result


def configure(roots, more=""):
    """`roots` maps each workspace to its own settings, as lines of TOML."""
    entries = "".join(
        f'[[roots]]\npath = "{path}"\nlayout = "plain"\n{lines}\n' for path, lines in roots.items()
    )
    CLERK_HOME.mkdir(exist_ok=True)
    (CLERK_HOME / "config.toml").write_text(_QUICK + entries + more)

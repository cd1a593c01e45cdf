"""Drives the installed `runclerk` command on real folders."""

import hashlib
import json
import os
import re
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path

import pytest
import tomlkit

from runclerk.daemon.control import client
from runclerk.storage.state.app_paths import AppPaths

COMMAND = [str(Path(sys.executable).with_name("runclerk"))]
REPOSITORY = Path(__file__).resolve().parents[2]
QUICK = {
    "manifest_quiet": "0s",
    "progress_quiet": "50ms",
    "relocate_after": "100ms",
    "rescan_every": "off",
}
"""With rescans off, a missed event cannot hide."""
EVERY_SECOND = "* * * * * *"
DAY = 86400

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def wait_for(condition, timeout=30, message=""):
    """Poll until `condition` returns something true.

    A file that is not there yet counts as false.
    """
    deadline = time.monotonic() + timeout
    while True:
        try:
            if result := condition():
                return result
        except (FileNotFoundError, KeyError) as error:
            result = error
        if time.monotonic() > deadline:
            raise AssertionError(
                f"timed out: {message() if callable(message) else message or condition} "
                f"({result!r})"
            )
        time.sleep(0.01)


def write(path, content=""):
    """Write text, bytes, or a dict or list as JSON, making folders as needed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    content = json.dumps(content) if isinstance(content, dict | list) else content
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def append(path, content):
    with open(path, "ab") as file:
        file.write(content if isinstance(content, bytes) else content.encode())


def event(number=1):
    return f"- 2026-01-01T00:00:00Z step number={number}\n"


def make_run(folder, status="running", **files):
    """A plain run. Give file names as `**{"out/a.log": "text"}`."""
    write(folder / "run.json", {"status": status})
    for name, content in files.items():
        write(folder / name, content)
    return folder


def age(folder, seconds):
    """Make everything in a folder look that old."""
    then = time.time() - seconds
    for path in [*folder.rglob("*"), folder]:
        os.utime(path, (then, then), follow_symlinks=False)


def sha(content):
    content = content.read_bytes() if isinstance(content, Path) else content
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()


def rows(run, name="index.json"):
    return {row["path"]: row for row in json.loads((run / name).read_bytes())["artifacts"]}


def files_in(folder):
    paths = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return {
        str(path.relative_to(folder)): path for path in paths if stat.S_ISREG(path.lstat().st_mode)
    }


def manifest_matches(run):
    on_disk = {name: sha(path) for name, path in files_in(run).items() if name != "index.json"}
    return on_disk == {name: row["sha"] for name, row in rows(run).items()}


def contents(folder):
    """Every file's bytes, apart from runclerk's own folder."""
    return {
        name: path.read_bytes()
        for name, path in files_in(folder).items()
        if ".runclerk/" not in name
    }


def snapshot(folder):
    """Every entry's identity and times, `.runclerk/` included.

    Equal snapshots mean that nothing was written.
    """
    statuses = {
        str(path.relative_to(folder)): path.lstat() for path in [folder, *folder.rglob("*")]
    }
    return {
        name: (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
        for name, found in statuses.items()
    }


def leftovers(workspace):
    """Temp files and journal entries."""
    return [
        path.name
        for part in ("staging", "journal")
        for path in (workspace / ".runclerk" / part).glob("*")
    ]


def git(folder, *arguments, check=True):
    identity = [
        "-c",
        "user.name=Test",
        "-c",
        "user.email=test@example.invalid",
        "-c",
        "init.defaultBranch=main",
    ]
    command = ["git", *identity, "-C", str(folder), *map(str, arguments)]
    return subprocess.run(command, check=check, capture_output=True, text=True).stdout


class Clerk:
    """runclerk with a home of its own."""

    def __init__(self, home):
        self.home = Path(home)
        self.home.mkdir(parents=True, exist_ok=True)
        self.places = AppPaths(f"{home}/config.toml", f"{home}/state", f"{home}/cache")
        self.environment = {**os.environ, "RUNCLERK_HOME": str(home), "COLUMNS": "80"}
        self.environment.pop("NOTIFY_SOCKET", None)
        self.daemons = []

    def configure(self, roots=(), layouts=None, **defaults):
        entries = [root if isinstance(root, dict) else {"path": str(root)} for root in roots]
        tables = {"defaults": defaults, "roots": entries, "layouts": layouts}
        write(
            self.home / "config.toml",
            tomlkit.dumps({key: table for key, table in tables.items() if table}),
        )

    def run(self, *arguments, code=0, command=COMMAND, **options):
        """Run a command and check its exit code; `code=None` accepts any."""
        options = {
            "env": self.environment,
            "capture_output": True,
            "encoding": "utf-8",
            "timeout": 120,
            **options,
        }
        done = subprocess.run([*command, *map(str, arguments)], **options)
        assert code in (None, done.returncode), (
            f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        )
        assert not re.search("Traceback|This is a fault", str(done.stderr)), done.stderr
        return done

    def json(self, *arguments, code=None):
        return json.loads(self.run(*arguments, "--json", code=code).stdout)

    def sync(self, *arguments):
        return self.json("sync", *arguments, "--now", code=0)

    def codes(self, *arguments):
        return sorted(finding["code"] for finding in self.json("doctor", *arguments))

    def start(self, *arguments, command=COMMAND, wait=True, **environment):
        """Start a daemon, and wait until it answers; with `wait`, until it has nothing to do."""
        with open(self.home / "output", "ab") as output:
            process = subprocess.Popen(
                [*command, "watch", *map(str, arguments)],
                env={**self.environment, **environment},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        self.daemons.append(process)
        wait_for(lambda: process.poll() is not None or self.status(), message=self.output)
        assert process.poll() is None, self.output()
        if wait:
            self.wait_until_idle()
        return process

    def output(self):
        return (self.home / "output").read_text(errors="replace")

    def status(self):
        return client.status(self.places)

    def workspace(self, index=0):
        return self.status()["workspaces"][index]

    def wait_until_idle(self, timeout=60):
        """Wait until the daemon has had no backlog several times in a row."""
        calm = 0

        def idle():
            nonlocal calm
            busy = any(
                entry["pending"] or entry["state"] == "scanning"
                for entry in self.status()["workspaces"]
            )
            calm = 0 if busy else calm + 1
            return calm >= 5

        wait_for(idle, timeout, self.status)

    def stop(self, how=signal.SIGTERM):
        process = self.daemons.pop()
        process.send_signal(how)
        return process.wait(30)

    def close(self):
        while self.daemons:
            self.stop(signal.SIGKILL)

"""Ways to start runclerk under unusual conditions, and to look at its process."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support import COMMAND, files_in, manifest_matches, sha, wait_for, write


def patched(code):
    """A command that runs `code` and then runclerk."""
    return [sys.executable, "-c", f"{code}\nfrom runclerk.cli.main import main\nmain()"]


def capped(mebibytes):
    """A command whose heap cannot pass this size.

    Unlike RLIMIT_AS, this leaves out what is only reserved.
    """
    return patched(
        f"import resource\nresource.setrlimit(resource.RLIMIT_DATA, ({mebibytes << 20},) * 2)"
    )


TREE_WATCHER = [
    sys.executable,
    "-c",
    "import sys\n"
    "from runclerk.daemon import process\n"
    "from runclerk.daemon.watch import watcher\n"
    "from runclerk.storage.state.app_paths import AppPaths\n"
    "process.run(AppPaths.find(), sys.argv[2:], None, make_watcher=watcher.TreeWatcher)",
]
"""`watch` with the watcher that macOS uses."""


def with_inotify_limit(name, value, command=COMMAND):
    """A command in a user namespace of its own, so that the lowered limit binds nothing else."""
    prefix = [
        "unshare",
        "-r",
        "sh",
        "-c",
        f'echo {value} > /proc/sys/user/{name} && exec "$@"',
        "sh",
    ]
    try:
        subprocess.run([*prefix, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("needs user namespaces")
    return [*prefix, *command]


def watched_inodes(process):
    """What the kernel says that a process watches."""
    inodes = set()
    for info in Path(f"/proc/{process.pid}/fdinfo").iterdir():
        try:
            inodes |= {
                int(number, 16)
                for number in re.findall(r"inotify wd:\w+ ino:(\w+)", info.read_text())
            }
        except FileNotFoundError:
            continue
    return inodes


def unwatched_folders(process, workspace):
    watched = watched_inodes(process)
    folders = (folder for folder, _, _ in os.walk(workspace) if ".runclerk" not in folder)
    return [folder for folder in folders if os.stat(folder).st_ino not in watched]


def peak_mebibytes(process):
    return (
        int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024
    )


def is_indexed(run):
    """Whether the manifest matches the disk. A run with no files needs none."""
    return manifest_matches(run) if files_in(run) else True


def assert_seen(run, path):
    """Write a file, and wait for its row."""
    digest = sha(write(run / path, os.urandom(8)))
    wait_for(
        lambda: digest.encode() in (run / "index.json").read_bytes(),
        message=f"a row for {run / path}",
    )


def codes_in_status(clerk):
    return sorted(finding["code"] for finding in clerk.workspace()["finding_details"])

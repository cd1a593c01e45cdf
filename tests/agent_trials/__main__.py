"""Runs the real agent clients beside a daemon, and checks each state's activity.

Fresh copies are installed with npm. They then get a dummy key, a scratch home, and a network that
has only loopback. This needs Linux on x86-64, tmux, and leave to make a user namespace.
"""

import argparse
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

from clients import CLIENTS
from trial import Trial


def install(folder, names):
    for name in names:
        if not (folder / name / "node_modules" / CLIENTS[name].program).exists():
            command = ["npm", "install", "--silent", "--ignore-scripts", "--prefix", folder / name]
            subprocess.run([*command, CLIENTS[name].package], check=True)


def try_each(folder, names):
    """Return how many of the clients failed."""
    assert not any(name.startswith(("e", "w")) for _, name in socket.if_nameindex()[1:])
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    failures = 0
    for name in names:
        scratch = Path(tempfile.mkdtemp(prefix=f"{name}-trial-")).resolve()
        program = folder / name / "node_modules" / CLIENTS[name].program
        try:
            Trial(name, CLIENTS[name], program, scratch).run()
        except AssertionError as error:
            print(f"{name} FAILED in {scratch}: {error}")
            failures += 1
    return failures


def main():
    parser = argparse.ArgumentParser(prog="python tests/agent_trials", description=__doc__)
    parser.add_argument("names", nargs="*", default=[*CLIENTS], help="all clients by default")
    parser.add_argument("--dir", type=Path, help="keep the installed clients here for next time")
    parser.add_argument("--offline", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.offline:
        return try_each(options.dir, options.names)
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.dir or Path(scratch)).resolve()
        install(folder, options.names)
        again = [sys.executable, Path(__file__).parent, "--offline", "--dir", folder]
        return subprocess.run(
            ["unshare", "--net", "--map-root-user", *again, *options.names]
        ).returncode


sys.exit(main())

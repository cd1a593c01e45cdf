"""A released commit's source, and a quick way to run many of its commands, or of today's."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

RELEASES = ("45ae692", "ac959fc")
REPOSITORY = Path(__file__).resolve().parents[2]
ABSENT = "this clone lacks a released commit; `git fetch --unshallow` brings it"


def unpack(folder, commit=RELEASES[0]):
    """Put the released source in `folder`, to be imported from there.

    False if this clone lacks the commit.
    """
    archive = subprocess.run(["git", "-C", REPOSITORY, "archive", commit], capture_output=True)
    if archive.returncode:
        return False
    (folder / "runclerk").mkdir()
    subprocess.run(["tar", "-xC", folder / "runclerk"], input=archive.stdout, check=True)
    (
        folder / "runclerk/__init__.py"
    ).touch()  # A regular package hides the installed namespace package.
    return True


class Commands:
    """Forks each command from a process that has imported runclerk once: that in `folder`, or else
    today's.
    """

    def __init__(self, folder=None):
        paths = [folder, folder / "runclerk/tests"] if folder else [REPOSITORY / "tests"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._server = subprocess.Popen([sys.executable, __file__, *paths], **pipes)
        prelude = f"import sys; sys.path.insert(0, {str(folder)!r}); " if folder else ""
        self.command = [
            sys.executable,
            "-c",
            f"{prelude}from runclerk.cli.main import main; main()",
        ]
        """For a daemon, which needs a process of its own."""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.communicate()

    def run(self, home, *arguments, **plan):
        """The exit code and all output. `plan` is as in torture/launcher.py."""
        print(json.dumps([home, arguments, plan], default=str), file=self._server.stdin, flush=True)
        return json.loads(self._server.stdout.readline())


def _serve():
    from torture import launcher

    launcher.warm_up()
    for line in sys.stdin:
        home, arguments, plan = json.loads(line)
        clerk = SimpleNamespace(
            home=Path(home, "command"), environment={**os.environ, "RUNCLERK_HOME": home}
        )
        clerk.home.mkdir(exist_ok=True)
        output = clerk.home / "output"
        code = launcher.wait(
            launcher.fork(clerk, *arguments, **{"durable": False, "hasty": True, **plan})
        )
        said = output.read_text()
        output.unlink()  # Before the answer, after which another server may use this name.
        print(json.dumps([code, said]), flush=True)


if __name__ == "__main__":
    sys.path[:0] = sys.argv[1:]
    _serve()

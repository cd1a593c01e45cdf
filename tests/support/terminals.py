"""Runs a command on a terminal."""

import os
import pty
import subprocess

from support import COMMAND


def on_terminal(clerk, *arguments, command=COMMAND, **environment):
    """Output on a terminal of 80 columns."""
    ours, theirs = pty.openpty()
    variables = {**clerk.environment, "TERM": "xterm", "NO_COLOR": "", **environment}
    with subprocess.Popen(
        [*command, *map(str, arguments)], stdout=theirs, stderr=theirs, env=variables
    ):
        os.close(theirs)
        chunks = []
        with open(ours, "rb", buffering=0) as screen:
            try:
                while chunk := screen.read(4096):
                    chunks.append(chunk)
            except OSError:  # Linux ends a terminal's output with EIO.
                pass
    return b"".join(chunks).decode().replace("\r\n", "\n")

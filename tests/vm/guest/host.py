"""The serial line to the host. What is sent on it outlives a power cut."""

import functools
import json
import os
import tty

PORT = "/dev/ttyS1"


@functools.cache
def _port():
    return os.open(PORT, os.O_RDWR | os.O_NOCTTY)


def say(line):
    os.write(
        _port(), f"{line}\n".encode()
    )  # One write, so that the lines of several writers do not mix.


def ask_for_job():
    os.chmod(PORT, 0o666)
    tty.setraw(_port())
    say("READY")
    with open(_port(), "rb", closefd=False) as port:
        return json.loads(port.readline())

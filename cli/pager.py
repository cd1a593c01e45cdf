"""Sends output that is longer than the screen to the user's pager."""

import os
import shutil
import sys

from runclerk.cli import terminal

_NOT_FOUND = 127


def show(lines: list[str]) -> None:
    """Print the lines, through `$PAGER` or `less` if a person is looking and they do not fit."""
    is_long = sys.stdout.isatty() and len(lines) >= shutil.get_terminal_size().lines
    pager = os.environ.get("PAGER", "less" if os.isatty(0) and shutil.which("less") else "")
    if not (is_long and pager and os.environ.get("TERM") != "dumb" and _page(pager, lines)):
        terminal.show(lines)


def _page(pager: str, lines: list[str]) -> bool:
    """Run the pager until the user leaves it. Return False if there is no such program."""
    import signal
    import subprocess

    text = "".join(f"{line}\n" for line in lines).encode(sys.stdout.encoding, "backslashreplace")
    environment = {**os.environ, "LESS": f"{os.environ.get('LESS', '-FX')} -R"}
    # Ctrl-C is for the pager, which would be left holding the terminal.
    before = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        return (
            subprocess.run(pager, shell=True, input=text, env=environment).returncode != _NOT_FOUND
        )
    finally:
        signal.signal(signal.SIGINT, before)

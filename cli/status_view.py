"""Shows `status`, once or as a live view.

This module does not import typer, which takes longer than all the rest.
"""

import json
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

from runclerk.cli import status_screen, terminal
from runclerk.schemas import VERSION
from runclerk.schemas.errors import NoDaemonError, RunclerkError

_BUSY_SHARE = 0.05
"""The largest share of its time that the live view spends on getting the status.

That is slow only without a daemon.
"""


def current(root: str | None = None) -> dict[str, Any]:
    """Return the daemon's status, or else that from a look at the files."""
    from runclerk.daemon.control import client
    from runclerk.storage.state.app_paths import AppPaths

    places = AppPaths.find()
    path = root and _folder_or_name(root)
    answer = client.status(places, with_runs=True, path=path)
    if answer and answer["version"] != VERSION:
        raise RunclerkError(
            f"the daemon is version {answer['version']}, and this command is {VERSION}; "
            "restart it with `runclerk service install`, or `runclerk stop` and `runclerk watch`"
        )
    if answer and answer.get("is_followed", True):
        return answer
    from runclerk.commands import status

    looked = status.without_daemon(places, path)
    return (
        answer | {key: looked[key] for key in ("runs", "run_counts", "agents")}
        if answer
        else looked
    )


def _folder_or_name(root: str) -> str:
    from runclerk.storage.system.spelling import real_path

    path = os.path.expanduser(root)
    return real_path(path) if os.path.isdir(path) else root


def _screen(answer: dict[str, Any], *, everything: bool = False) -> list[str]:
    fits = sys.stdout.isatty() and not everything
    height = shutil.get_terminal_size().lines - 1 if fits else sys.maxsize
    return status_screen.status(answer, height)


def show(as_json: bool, everything: bool = False, root: str | None = None) -> int:
    """Print the status once, and return the exit code."""
    answer = current(root)
    terminal.show(
        [json.dumps(answer, indent=2)] if as_json else _screen(answer, everything=everything)
    )
    return 0 if answer["running"] else NoDaemonError.exit_code


def follow(as_json: bool, root: str | None = None) -> int:
    """Print the status over and over until interrupted, and return the exit code."""
    live = sys.stdout.isatty() and not as_json and os.environ.get("TERM") != "dumb"
    try:
        with _full_screen() if live else nullcontext(time.sleep) as pause:
            while True:
                started = time.process_time()
                answer = current(root)
                if live:
                    lines = _screen(answer)[: shutil.get_terminal_size().lines - 1]
                    print(
                        "\x1b[H" + "".join(f"\x1b[K{line}\n" for line in lines) + "\x1b[J",
                        end="",
                        flush=True,
                    )
                else:
                    terminal.show([json.dumps(answer)] if as_json else [*_screen(answer), ""])
                pause(min(10, max(1, (time.process_time() - started) / _BUSY_SHARE)))
    except KeyboardInterrupt:
        return 0


@contextmanager
def _full_screen() -> Iterator[Callable[[float], None]]:
    """Switch to the alternate screen, with no cursor and no echo.

    Yield a function that pauses, and that `q` interrupts.
    """
    import select
    import signal
    import termios
    import tty

    keyboard = [0] if os.isatty(0) else []

    def pause(seconds: float) -> None:
        if select.select(keyboard, [], [], seconds)[0] and os.read(0, 64) in (b"q", b""):
            raise KeyboardInterrupt

    with ExitStack() as stack:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        if keyboard:
            stack.callback(termios.tcsetattr, 0, termios.TCSAFLUSH, termios.tcgetattr(0))
            tty.setcbreak(0)
        stack.callback(print, "\x1b[?25h\x1b[?1049l", end="", flush=True)
        print("\x1b[?1049h\x1b[?25l", end="")
        yield pause

"""`status`, once or as a live view. It does not import typer, which takes longer than all the rest."""

import json
import shutil
import sys
import time
from typing import Any

from runclerk.cli import screens, terminal
from runclerk.schemas import VERSION
from runclerk.schemas.errors import NoDaemonError


def _status() -> dict[str, Any]:
    from runclerk.daemon.control import client
    from runclerk.storage.app_paths import AppPaths

    places = AppPaths.find()
    if answer := client.status(places):
        return answer
    from runclerk.engine import settings

    roots = [{"path": root.path, "layout": root.layout} for root in settings.load(places).roots]
    return {"running": False, "pid": None, "version": VERSION, "roots": roots, "workspaces": []}


def _screen(answer: dict[str, Any]) -> list[str]:
    height = shutil.get_terminal_size().lines - 1 if sys.stdout.isatty() else sys.maxsize
    return screens.status(answer, height) if answer["running"] else list(screens.no_daemon(answer))


def show(as_json: bool) -> int:
    """Returns the exit code."""
    answer = _status()
    terminal.show([json.dumps(answer, indent=2)] if as_json else _screen(answer))
    return 0 if answer["running"] else NoDaemonError.exit_code


def follow(as_json: bool) -> int:
    live = sys.stdout.isatty() and not as_json
    sys.stdout.write("\x1b[?1049h\x1b[?25l" if live else "")  # The alternate screen, with no cursor.
    try:
        while True:
            answer = _status()
            if live:
                lines = _screen(answer)[: shutil.get_terminal_size().lines]
                print("\x1b[H" + "\n".join(f"\x1b[K{line}" for line in lines) + "\x1b[J", end="", flush=True)
            else:
                terminal.show([json.dumps(answer)] if as_json else [*_screen(answer), ""])
            time.sleep(1)
    except KeyboardInterrupt:
        return 0
    finally:
        print("\x1b[?25h\x1b[?1049l" if live else "", end="", flush=True)

"""Defines `runclerk changes`."""

import shutil
import sys
import time
from typing import Annotated

import typer

from runclerk.cli import changes_screen, options, terminal

_PIPED_LINES = 40


def changes(
    root: options.Root = None,
    since: Annotated[str, typer.Option(metavar="AGE", help="How far back to look.")] = "12h",
    everything: Annotated[bool, typer.Option("--all", help="Do not fit the screen.")] = False,
    as_json: options.Json = False,
) -> None:
    """Say what agents did: tasks ticked, runs begun and ended.

    Example: runclerk changes --since 2d
    """
    from runclerk.commands.changes import command
    from runclerk.commands.session import Session

    when = time.time() - (options.seconds("--since", since) or 0)
    with Session() as session:
        items = command.changes(session, root, when)
        notes = [
            line for each in session.unsearched() for line in terminal.finding_lines(each._asdict())
        ]
    if as_json:
        terminal.show_json(items)
        return
    height = shutil.get_terminal_size().lines - 2 if sys.stdout.isatty() else _PIPED_LINES
    lines = changes_screen.lines(items, when, sys.maxsize if everything else height)
    width = terminal.columns()
    shown = [terminal.styled(terminal.clipped(text, width), style) for text, style in lines]
    terminal.show([*shown, *notes])

"""What the keys do, through the same functions as the commands. Each call may be slow."""

import time
from typing import Any

from runclerk.cli import changes_screen, terminal
from runclerk.cli.ui.texts import Row
from runclerk.commands import dismiss as dismiss_command
from runclerk.commands.changes import command as changes_command
from runclerk.commands.history import file_versions
from runclerk.commands.history import restore as restore_command
from runclerk.commands.history.stored_runs import locate
from runclerk.commands.session import Session

_CHANGES_SINCE = 12 * 3600
_MOST_DIFF_LINES = 2000


def address(row: Row) -> str:
    """Return what names a row's run for sure. Two runs may share a folder, but not a name."""
    is_whole_folder = row["path"] == (row["worktree"] or row["project"])
    return str(row["name"] if is_whole_folder else row["path"])


def diff(run: str, file: str, number: int) -> list[tuple[str, str]]:
    """Return the lines of the diff from a version to the file as it is now."""
    with Session() as session:
        pieces = file_versions.diff(session, locate(session, run), file, None, number)
        lines = list(terminal.diff_lines(pieces))
    more = [("`runclerk diff` shows the rest.", "dim")] if len(lines) > _MOST_DIFF_LINES else []
    return [*lines[:_MOST_DIFF_LINES], *more] or [("The file is this version now.", "dim")]


def restore(run: str, file: str | None, number: int | None) -> str:
    """Restore a file, or with None those that have gone. Return what to tell the user."""
    with Session() as session:
        restored: list[dict[str, Any]] = restore_command.restore(
            session, locate(session, run), file, number
        )
    names = ", ".join(f"version {each['version']} of {each['file']}" for each in restored)
    return f"Restored {names}." if restored else "There was nothing to restore."


def dismiss(run: str) -> str:
    with Session() as session:
        facts = dismiss_command.dismiss(session, run)
    return f"{facts['id']} is dismissed until it changes again."


def changes(root: str | None) -> list[tuple[str, str]]:
    since = time.time() - _CHANGES_SINCE
    with Session() as session:
        items = changes_command.changes(session, root, since)
    return changes_screen.lines(items, since, _MOST_DIFF_LINES)

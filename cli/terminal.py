"""Text for the terminal: colour where it is wanted, columns that fit, and a progress bar."""

import json
import os
import re
import shutil
import sys
import threading
import time
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TextIO

from runclerk.schemas.text import printable, shell_word

_CODES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33}
_DIFF_STYLES = {"+": "green", "-": "red", "@": "dim"}
_PROGRESS_AFTER = 0.3


def _takes_escapes(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def styled(text: str, style: str) -> str:
    """Return the text in a colour or style, if standard output takes escape codes."""
    return f"\x1b[{_CODES[style]}m{text}\x1b[0m" if style and _takes_escapes(sys.stdout) else text


def columns() -> int:
    """Return the terminal's width, or one so large that piped output is never cut or wrapped."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else 100_000


def width(text: str) -> int:
    """Return how many columns the text takes on screen."""
    if text.isascii():
        return len(text)
    total = 0
    for character in text:
        if not unicodedata.combining(character):
            total += 2 if unicodedata.east_asian_width(character) in "WF" else 1
    return total


def clipped(text: str, room: int, *, from_left: bool = False) -> str:
    """Cut the text to `room` columns, with an ellipsis where it was cut."""
    if width(text) <= room:
        return text
    text = text[-room:] if from_left else text[:room]
    while width(text) > room - 1:
        text = text[1:] if from_left else text[:-1]
    return f"…{text}" if from_left else f"{text}…"


def wrapped(text: str, indent: str) -> list[str]:
    """Break the text into indented lines at spaces, by the width that it has on screen.

    A `command` stays on one line however long it is, so that it can be pasted.
    """
    lines = [""]
    room = columns() - len(indent)
    for piece in re.findall(r"[^ `]*`[^`]*`[^ ]*|[^ ]+", printable(text)):
        if lines[-1] and width(f"{lines[-1]} {piece}") > room:
            lines.append("")
        lines[-1] = f"{lines[-1]} {piece}" if lines[-1] else piece
    return [indent + line for line in lines]


def short_path(path: str) -> str:
    """Return the path with `~` for the home folder, if the output is a terminal."""
    home = os.path.expanduser("~")
    return f"~{path[len(home) :]}" if sys.stdout.isatty() and path.startswith(f"{home}/") else path


def table(
    head: Sequence[str],
    rows: Sequence[Sequence[str]],
    styles: Mapping[str, str] = {},
    styled_column: int | None = None,
) -> list[str]:
    """Return a table's aligned lines, the heading first.

    A heading's first character may be `>` to align right, `~` to let the column lose its end when
    room is short, or `<` to let it lose its start. `styles` goes by a cell's text, in every column
    or only in `styled_column`.
    """
    marks = [title[0] if title[:1] in (">", "~", "<") else "" for title in head]
    cells = [
        [title.lstrip("<>~") for title in head],
        *([printable(cell) for cell in row] for row in rows),
    ]
    widths = [max(width(row[index]) for row in cells) for index in range(len(head))]
    flexible = [index for index, mark in enumerate(marks) if mark in ("~", "<")]
    if flexible:
        excess = sum(widths) + 2 * (len(head) - 1) - columns()
        for _ in range(excess):
            widest = max(flexible, key=widths.__getitem__)
            widths[widest] = max(6, widths[widest] - 1)
    lines = []
    for row in cells:
        parts = []
        for index, (cell, room, mark) in enumerate(zip(row, widths, marks, strict=True)):
            style = styles.get(cell, "") if styled_column in (None, index) else ""
            shown = clipped(cell, room, from_left=mark == "<")
            padding = " " * (room - width(shown))
            shown = styled(shown, style)
            parts.append(padding + shown if mark == ">" else shown + padding)
        lines.append("  ".join(parts).rstrip())
    return [styled(lines[0], "dim"), *lines[1:]]


def diff_lines(pieces: Iterable[bytes]) -> Iterator[tuple[str, str]]:
    """Yield each line of a diff, made safe to show, with its style."""
    for piece in pieces:
        text = piece.decode(errors="surrogateescape").expandtabs()
        for line in text.removesuffix("\n").split("\n"):
            yield printable(line.rstrip("\r")), _DIFF_STYLES.get(line[:1], "")


def finding_lines(finding: Mapping[str, str]) -> list[str]:
    """Return the lines for one finding: its code and path, then its message and fix."""
    where = clipped(
        printable(short_path(finding["path"])), columns() - len(finding["code"]) - 4, from_left=True
    )
    message = finding["message"]
    home = os.path.expanduser("~")
    fix = finding["fix"].replace(f" {home}/", f" {short_path(f'{home}/')}")
    sentence = message if message.endswith("?") else f"{message}."
    return [
        f"  {styled(finding['code'], 'yellow')}  {where}",
        *wrapped(f"{sentence} {fix}", "    "),
    ]


def grouped_findings(findings: Iterable[Mapping[str, str]]) -> Iterator[str]:
    """Yield the lines for findings, grouped by their code and fix.

    A group shows its fix once, and each message once, above its paths.
    """
    groups: dict[tuple[str, str], list[Mapping[str, str]]] = {}
    for finding in findings:
        groups.setdefault((finding["code"], finding["fix"]), []).append(finding)
    for (code, fix), members in groups.items():
        if len(members) == 1:
            yield from finding_lines(members[0])
            continue
        yield f"  {styled(code, 'yellow')}  {len(members):,} times"
        paths: dict[str, list[str]] = {}
        for finding in members:
            paths.setdefault(finding["message"], []).append(printable(short_path(finding["path"])))
        for message, listed in paths.items():
            yield from wrapped(f"{message}:", "    ")
            yield from (f"      {clipped(path, columns() - 6, from_left=True)}" for path in listed)
        yield from wrapped(fix, "    ")


def for_any_run(reason: str, path: str) -> str:
    """Return a run's reason with RUN for its path, so that runs with one reason share a line."""
    return reason.replace(f"{shell_word(path)}`", "RUN`")


def action_line(action: Mapping[str, Any]) -> str:
    """Return an action as one line, led by the name of its run or workspace."""
    return printable(
        f"{action['run'] or os.path.basename(action['workspace'])}: {action['detail']}"
    )


def show(lines: Iterable[str]) -> None:
    """Write the lines to standard output, and flush it."""
    sys.stdout.write("".join(f"{line}\n" for line in lines))
    sys.stdout.flush()


def show_json(document: object) -> None:
    show([json.dumps(document, indent=2)])


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None] | None]:
    """Yield a function that updates a bar on standard error, or None if no bar can be drawn.

    The bar appears only once the work has proved long.
    """
    if not _takes_escapes(sys.stderr):
        yield None
        return
    started = time.monotonic()
    drawn = 0.0
    bar: Any = None
    turn = threading.Lock()  # Threads that hash large files report too.

    def update(done: int, total: int) -> None:
        with turn:
            draw(done, total)

    def draw(done: int, total: int) -> None:
        nonlocal bar, drawn
        now = time.monotonic()
        just_ended = bar is not None and bar.tasks[0].completed < done == total
        if now - started < _PROGRESS_AFTER or (now - drawn < 0.05 and not just_ended):
            return
        if bar is None:
            from rich import console, progress

            parts = (
                progress.SpinnerColumn(),
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(),
                progress.MofNCompleteColumn(),
            )
            # No thread of its own to redraw it, since the work may fork.
            bar = progress.Progress(
                *parts,
                "runs",
                console=console.Console(stderr=True),
                transient=True,
                auto_refresh=False,
            )
            bar.add_task(clipped(printable(label), 30, from_left=True), total=total, completed=done)
            bar.start()
        bar.update(bar.task_ids[0], completed=done, total=total, refresh=True)
        drawn = now

    try:
        yield update
    finally:
        if bar is not None:
            bar.stop()

"""Turns rows and files into styled text. An agent's words are only ever appended as plain text."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from runclerk.cli import run_tables, show_screen
from runclerk.schemas.text import printable, size

Row = Mapping[str, Any]
_HEADING = re.compile(r" {0,3}#{1,6}\s+(.*)")
_BOX = re.compile(r"(\s*)(?:[-*+]|\d{1,9}[.)])\s+\[(.?)\]\s+(.*)")
_BULLET = re.compile(r"(\s*)[-*+]\s+(.*)")
_EMPHASIS = re.compile(r"(\*\*[^*]+\*\*|`[^`]+`)")
_LONGEST_LINE = 2000
_MOST_FILES = 100
_BAR = 6


def _safe(line: str) -> str:
    return printable(line[:_LONGEST_LINE].expandtabs(4))


def _fitted(text: str, width: int) -> str:
    text = _safe(text)
    return (
        set_cell_size(text, width)
        if cell_len(text) <= width
        else f"{set_cell_size(text, max(0, width - 1))}…"
    )


def styled_lines(lines: Iterable[tuple[str, str]]) -> Text:
    return Text("\n").join(Text(_safe(text), style) for text, style in lines)


def activity_of(row: Row) -> str:
    return "overwritten" if row["overwritten"] else str(row["activity"])


def run_lines(row: Row, width: int) -> tuple[Text, Text]:
    """Return a run's two lines in the list: its name and age, then its activity and progress."""
    activity = activity_of(row)
    age = run_tables.age(row["last_write"]).rjust(4)
    name = row["id"] if row["name"].startswith("/") else row["name"]
    first = Text.assemble(" ", (_fitted(name, width - 7), "bold"), " ", (age, "dim"), " ")
    style = "dim" if row["dismissed"] else run_tables.STYLES.get(activity, "")
    progress = Text()
    if row["progress"]:
        done, total = row["progress"]["done"], row["progress"]["total"]
        filled = min(_BAR, _BAR * done // (total or 1))
        progress = Text.assemble(
            ("█" * filled, "green"), ("░" * (_BAR - filled), "dim"), f" {done}/{total}".rjust(6)
        )
    room = max(0, width - len(activity) - len(progress) - 6)
    project = _fitted(row["project"].rpartition("/")[2], room)
    return first, Text.assemble("   ", (activity, style), " ", (project, "dim"), " ", progress, " ")


def _inline(text: str, style: str = "") -> Text:
    line = Text(style=style)
    for index, piece in enumerate(_EMPHASIS.split(text)):
        if index % 2 == 0:
            line.append(piece)
        elif piece.startswith("`"):
            line.append(piece[1:-1], "cyan")
        else:
            line.append(piece[2:-2], "bold")
    return line


def markdown(lines: Iterable[str]) -> list[Text]:
    """Render headings, boxes, bullets, bold and code. A link or a tag stays as it was written."""
    rendered = []
    in_code = False
    for line in map(_safe, lines):
        heading, box, bullet = _HEADING.match(line), _BOX.match(line), _BULLET.match(line)
        if line.lstrip().startswith(("```", "~~~")):
            in_code = not in_code
        elif in_code:
            rendered.append(Text(f"  {line}", "cyan"))
        elif heading:
            rendered.append(_inline(heading[1], "bold"))
        elif box and box[2] in ("x", "X"):
            rendered.append(Text.assemble(box[1], ("✓ ", "green"), _inline(box[3], "dim")))
        elif box:
            rendered.append(Text.assemble(box[1], "○ ", _inline(box[3])))
        elif bullet:
            rendered.append(Text.assemble(bullet[1], "• ", _inline(bullet[2])))
        else:
            rendered.append(_inline(line))
    return rendered


def details(run: Row) -> Text:
    """Return the right-hand pane: why, then the plan, the notes, the log and the files."""
    lines = [Text(_safe(run["title"] or run["id"]), "bold")]
    if run["why"]:
        lines.append(Text(_safe(run["why"]), run_tables.STYLES.get(run["activity"], "")))
    for finding in run["finding_details"]:
        lines.append(
            Text(_safe(f"{finding['path'].rpartition('/')[2]}: {finding['message']}"), "red")
        )
    lines += (Text(_safe(line), "dim") for line in show_screen.facts(run))
    if run["waiting"]:
        lines.append(Text(_safe(f"Waiting: {run['waiting']}"), "dim"))
    files = [f"{size(file['size']):>9}  {file['path']}" for file in run["files"][:_MOST_FILES]]
    is_prose = run["plan_file"].lower().endswith(".md")
    sections = {
        f"Plan: {run['plan_file']}": markdown(run["plan"]) if is_prose else _plain(run["plan"]),
        f"Notes: {run['narrative_file']}": markdown(run["narrative"]),
        f"Log: {run['log_file']}": _plain(run["log"]),
        f"Files: {len(run['files']):,}": _plain(files),
    }
    for title, body in sections.items():
        if body:
            lines += [Text(), Text(_safe(title), "bold underline"), *body]
    return Text("\n").join(lines)


def _plain(lines: Iterable[str]) -> list[Text]:
    return [Text(_safe(line)) for line in lines]

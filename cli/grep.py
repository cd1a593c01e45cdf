"""Defines `runclerk grep`, and formats its matches."""

import json
import os
import re
import sys
import warnings
from typing import Annotated, Any

import typer

from runclerk.cli import options, terminal
from runclerk.schemas.errors import UsageError
from runclerk.schemas.text import printable

Match = dict[str, Any]
_FILE_KEYS = ("path", "file", "version")


def grep(
    pattern: Annotated[
        str,
        typer.Argument(metavar="PATTERN", help="A Python regular expression.", show_default=False),
    ],
    root: options.Root = None,
    ignore_case: Annotated[
        bool, typer.Option("--ignore-case", "-i", help="Match in any letter case.")
    ] = False,
    files_only: Annotated[
        bool, typer.Option("--files-with-matches", "-l", help="Print each file once.")
    ] = False,
    context: Annotated[
        int, typer.Option("--context", "-C", metavar="N", min=0, help="Show N lines on each side.")
    ] = 0,
    history: Annotated[
        bool, typer.Option("--history", help="Search old versions and deleted runs too.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Search every run, compressed files too. ROOT may be one run.

    Exits 0 if a line matched, 1 if none did, and 2 if something could not be read.

    Example: runclerk grep -i "traceback|timed out"
    """
    from runclerk.commands import grep as command
    from runclerk.commands.session import Session
    from runclerk.model.line_search import LineSearch

    if re.search(r"\[:[a-z]+:\].*\]", pattern):
        raise UsageError("Python's patterns have no [:name:] classes; use \\w, \\d, \\s or [a-z]")
    try:
        with warnings.catch_warnings(action="ignore"):
            search = LineSearch(pattern, ignore_case=ignore_case)
    except (re.error, OverflowError, RecursionError) as error:
        raise UsageError(
            f'"{pattern}" is not a regular expression: {error}; put \\ before a special sign'
        ) from None
    query = command.Query(search, files_only, context)
    errors = []
    previous = None

    def complain(message: str) -> None:
        errors.append(message)
        print(f"runclerk: {printable(message)}", file=sys.stderr)

    with Session() as session:
        if history:
            from runclerk.commands.history.past_texts import grep_with_history

            matches = grep_with_history(session, root, query, complain)
        else:
            runs = command.runs_under(session, root, complain)
            matches = command.grep(runs, query, complain)
        form = _grouped if sys.stdout.isatty() else _piped
        for match in matches:
            if as_json:
                del match["project"]  # It is there for the headings.
                sys.stdout.write(f"{',' if previous else '['}\n  {json.dumps(match)}")
            elif files_only:
                sys.stdout.write(f"{_place(match)}\n")
            else:
                sys.stdout.write(form(match, previous, has_context=bool(context)))
            previous = match
    closing = "\n]" if previous else "[]"
    terminal.show([closing] if as_json else [])
    if errors:
        raise typer.Exit(UsageError.exit_code)
    raise typer.Exit(0 if previous else 1)


def _file(match: Match) -> str:
    version = f"@{match['version']}" if "version" in match else ""
    return terminal.styled(printable(match["file"]), "green") + version


def _place(match: Match) -> str:
    return f"{terminal.styled(printable(match['id']), 'bold')}:{_file(match)}"


def _text(match: Match) -> str:
    return "\t".join(map(printable, match["text"].split("\t")))


def _is_same_file(match: Match, other: Match | None) -> bool:
    return other is not None and all(match.get(key) == other.get(key) for key in _FILE_KEYS)


def _follows(match: Match, other: Match | None) -> bool:
    return other is not None and _is_same_file(match, other) and match["line"] == other["line"] + 1


def _piped(match: Match, previous: Match | None, *, has_context: bool) -> str:
    """Return a line in grep's own form, in which a dash marks context."""
    gap = "--\n" if has_context and previous and not _follows(match, previous) else ""
    mark = "-" if match.get("context") else ":"
    return f"{gap}{_place(match)}{mark}{match['line']}{mark}{_text(match)}\n"


def _grouped(match: Match, previous: Match | None, *, has_context: bool) -> str:
    """Return a line for a terminal, under a heading if it is its file's first."""
    before = ""
    if not _is_same_file(match, previous):
        project = match["project"]
        folder = match["path"].removesuffix(f"/{match['file']}")
        inside = f"{folder}/".removeprefix(f"{project}/")
        name = terminal.styled(printable(os.path.basename(project)), "bold")
        heading = f"{name}  {printable(terminal.short_path(inside))}{_file(match)}\n"
        before = f"\n{heading}" if previous else heading
    elif has_context and not _follows(match, previous):
        before = "--\n"
    mark = "-" if match.get("context") else ":"
    number = terminal.styled(f"{match['line']}{mark}", "dim")
    return f"{before}{number} {_text(match)}\n"

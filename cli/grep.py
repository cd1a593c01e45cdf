"""Defines `runclerk grep`, and formats its matches."""

import json
import re
import sys
import warnings
from typing import Annotated, Any

import typer

from runclerk.cli import options, terminal
from runclerk.schemas.errors import UsageError
from runclerk.schemas.text import printable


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
    errors = []
    matched = False

    def complain(message: str) -> None:
        errors.append(message)
        print(f"runclerk: {printable(message)}", file=sys.stderr)

    with Session() as session:
        if history:
            from runclerk.commands.history.past_texts import grep_with_history

            matches = grep_with_history(session, root, search, complain, first_only=files_only)
        else:
            runs = command.runs_under(session, root, complain)
            matches = command.grep(runs, search, complain, first_only=files_only)
        for match in matches:
            if as_json:
                sys.stdout.write(f"{',' if matched else '['}\n  {json.dumps(match)}")
            else:
                sys.stdout.write(f"{_line(match, files_only)}\n")
            matched = True
    closing = "\n]" if matched else "[]"
    terminal.show([closing] if as_json else [])
    if errors:
        raise typer.Exit(UsageError.exit_code)
    raise typer.Exit(0 if matched else 1)


def _line(match: dict[str, Any], files_only: bool) -> str:
    run = terminal.styled(printable(match["id"]), "bold")
    file = terminal.styled(printable(match["file"]), "green")
    if "version" in match:
        file += f"@{match['version']}"
    place = f"{run}:{file}"
    if files_only:
        return place
    return f"{place}:{match['line']}:" + "\t".join(map(printable, match["text"].split("\t")))

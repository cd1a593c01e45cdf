"""Arguments and options that several commands share."""

import re
from typing import Annotated

import typer

from runclerk.schemas.errors import RunclerkError, UsageError
from runclerk.schemas.text import parse_duration


def run_ids() -> list[str]:
    """Return the run ids for shell completion, except those that a shell would expand.

    An error gives an empty list, since completion has no way to show it.
    """
    from runclerk.commands import find_run
    from runclerk.commands.session import Session

    try:
        with Session() as session:
            return sorted(
                name for name in find_run.run_ids(session) if re.fullmatch(r"[\w.+@,=-]+", name)
            )
    except (RunclerkError, OSError):
        return []


_ROOT_HELP = "A folder of projects, a project, or a workspace. Default: the configured roots."

Roots = Annotated[
    list[str] | None, typer.Argument(metavar="[ROOT]...", help=_ROOT_HELP, show_default=False)
]
Root = Annotated[str | None, typer.Argument(metavar="[ROOT]", help=_ROOT_HELP, show_default=False)]
Run = Annotated[
    str,
    typer.Argument(
        metavar="RUN", help="A run's id or path.", show_default=False, autocompletion=run_ids
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
LayoutName = Annotated[
    str | None,
    typer.Option(
        "--layout",
        metavar="L",
        help="plain, ralph, openspec or another built-in layout, or your own.",
    ),
]


def seconds(option: str, spelled: str | None) -> float | None:
    """Parse an option's duration, if it was given. Raise UsageError if it is invalid."""
    try:
        return None if spelled is None else parse_duration(spelled)
    except ValueError as error:
        raise UsageError(f"{option}: {error}") from None

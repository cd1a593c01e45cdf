"""Arguments and options that several commands share."""

from typing import Annotated

import typer

from runclerk.schemas.errors import UsageError
from runclerk.schemas.text import parse_duration

_ROOT_HELP = "A workspace, or a project folder that holds some. Default: the configured roots."

Roots = Annotated[list[str] | None, typer.Argument(metavar="[ROOT]...", help=_ROOT_HELP, show_default=False)]
Root = Annotated[str | None, typer.Argument(metavar="[ROOT]", help=_ROOT_HELP, show_default=False)]
Run = Annotated[str, typer.Argument(metavar="RUN", help="A run's id or path.", show_default=False)]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
LayoutName = Annotated[
    str | None,
    typer.Option("--layout", metavar="L", help="plain, ralph, octopus, harness, devloop, planning or your own."),
]


def seconds(option: str, spelled: str | None) -> float | None:
    try:
        return None if spelled is None else parse_duration(spelled)
    except ValueError as error:
        raise UsageError(f"{option}: {error}") from None

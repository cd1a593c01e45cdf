"""Defines `runclerk wait`, which lets a script wait for a run to end."""

from typing import Annotated

import typer

from runclerk.cli import options, terminal
from runclerk.schemas.text import printable


def wait(
    run: options.Run,
    timeout: Annotated[
        str | None, typer.Option(metavar="TIME", help="Give up after so long, as 2h.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Wait until a run ends, wherever it moves.

    Exits with 0 if it finished well, 1 if not, and 4 on timeout.

    Example: runclerk wait task-login --timeout 2h
    """
    from runclerk.commands.history.stored_runs import find_run_or_offer_restore
    from runclerk.commands.runs import run_facts
    from runclerk.commands.session import Session
    from runclerk.commands.wait import until_ended

    seconds = options.seconds("--timeout", timeout)
    with Session() as session:
        workspace, relative = find_run_or_offer_restore(session, run)
        ended = until_ended(workspace, relative, seconds)
        facts = run_facts(session).of(workspace, ended)
    if as_json:
        terminal.show_json(facts)
    else:
        path = terminal.short_path(facts["path"])
        terminal.show([printable(f"{facts['id']} has ended ({facts['status']}): {path}")])
    raise typer.Exit(0 if facts["activity"] == "finished" else 1)

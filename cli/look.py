"""Commands that only look."""

import json
import sys
import time
from typing import Annotated, Any

import typer

from runclerk.cli import history, options, screens, status_view, terminal
from runclerk.cli import show as show_screen
from runclerk.schemas.text import printable, suggestion


def status(
    as_json: options.Json = False,
    watch: Annotated[bool, typer.Option("--watch", help="Keep the view up to date until Ctrl-C.")] = False,
) -> None:
    """Show what the daemon is doing.

    Example: runclerk status --watch
    """
    raise typer.Exit(status_view.follow(as_json) if watch else status_view.show(as_json))


def runs(
    root: options.Root = None,
    state: Annotated[
        str | None, typer.Option(metavar="S", help="active, finished, waiting, or a status such as BLOCKED.")
    ] = None,
    older_than: Annotated[str | None, typer.Option(metavar="AGE", help="Only runs quiet for so long, as 7d.")] = None,
    newer_than: Annotated[str | None, typer.Option(metavar="AGE", help="Only runs changed within, as 2h.")] = None,
    as_json: options.Json = False,
    deleted: Annotated[bool, typer.Option("--deleted", help="Runs that have gone and can be restored.")] = False,
) -> None:
    """List runs, and why any has not moved.

    Example: runclerk runs --state active --older-than 7d
    """
    from runclerk.commands import runs as command
    from runclerk.commands.session import Session

    oldest, newest = options.seconds("--newer-than", newer_than), options.seconds("--older-than", older_than)

    def wanted(row: dict[str, Any]) -> bool:
        age = time.time() - row["last_change"]
        states = {
            row["status"].lower(),
            "finished" if row.get("finished") else "active",
            row.get("waiting") and "waiting",
        }
        return (
            (not state or state.lower() in states)
            and (newest is None or age >= newest)
            and (oldest is None or age <= oldest)
        )

    if deleted:
        history.show_deleted(root, wanted, as_json=as_json)
        return
    with Session() as session:
        workspaces = session.workspaces([root] if root else [])
        every = command.every_run(session, workspaces)
        rows = list(filter(wanted, every))
        notes = [line for finding in session.root_findings for line in terminal.finding_lines(finding._asdict())]
    known = {"active", "finished", "waiting", *(row["status"].lower() for row in every)}
    if state and state.lower() not in known:
        notes.append(printable(f'No run has the state "{state}"; {suggestion(state, known)}'))
    terminal.show([json.dumps(rows, indent=2)] if as_json else [*screens.runs(rows), *notes])


def show(run: options.Run, as_json: options.Json = False) -> None:
    """Show all that is needed to pick up a run.

    Example: runclerk show task-login
    """
    from runclerk.commands import show as command
    from runclerk.commands.session import Session

    with Session() as session:
        details = command.show(session, *session.find_run(run))
    terminal.show([json.dumps(details, indent=2)] if as_json else show_screen.run(details))


def cat(
    run: options.Run,
    file: Annotated[str, typer.Argument(metavar="FILE", help="Its original path in the run.", show_default=False)],
    at: history.At = None,
) -> None:
    """Print a run's file, even if moved or compressed.

    Example: runclerk cat task-login out/test.log
    """
    from runclerk.commands import show as command
    from runclerk.commands.session import Session

    with Session() as session:
        for chunk in command.cat(*session.find_run(run), file) if at is None else history.cat(session, run, file, at):
            sys.stdout.buffer.write(chunk)
        sys.stdout.buffer.flush()

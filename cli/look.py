"""Commands that only look."""

import json
import sys
import time
from typing import Annotated, Any

import typer

from runclerk.cli import history, options, screens, status_view, terminal
from runclerk.schemas.text import nearest, printable, timestamp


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
        notes.append(printable(f'No run has the state "{state}"; did you mean "{nearest(state.lower(), known)}"?'))
    terminal.show([json.dumps(rows, indent=2)] if as_json else [*screens.runs(rows), *notes])


def show(run: options.Run, as_json: options.Json = False) -> None:
    """Show all that is needed to pick up a run.

    Example: runclerk show task-login
    """
    from runclerk.commands import show as command
    from runclerk.commands.session import Session

    with Session() as session:
        details = command.show(session, *session.find_run(run))
    terminal.show([json.dumps(details, indent=2)] if as_json else screens.run(details))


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


def log(
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing new actions.")] = False,
    run: Annotated[str | None, typer.Option("--run", metavar="RUN", help="Only this run's, by id or path.")] = None,
    since: Annotated[str | None, typer.Option(metavar="AGE", help="Only those within, as 2h.")] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print a JSON list; with --follow, an object a line.")
    ] = False,
) -> None:
    """List what runclerk did, and why.

    Example: runclerk log --run task-login --since 2h
    """
    from runclerk.commands import log as command

    collected, shown = [], False
    for entry in command.actions(run, options.seconds("--since", since), follow=follow):
        shown = True
        if not as_json:
            when = terminal.styled(time.strftime("%m-%d %H:%M:%S", time.localtime(entry["time"])), "dim")
            first, *more = terminal.wrapped(f"{terminal.action_line(entry)} ({printable(entry['reason'])})", " " * 16)
            terminal.show([f"{when}  {first.lstrip()}", *more])
        elif follow:
            terminal.show([json.dumps({**entry, "timestamp": timestamp(entry["time"])})])
        else:
            collected.append({**entry, "timestamp": timestamp(entry["time"])})
    if as_json:
        terminal.show_json(collected)
    elif not shown:
        terminal.show(["No actions."])

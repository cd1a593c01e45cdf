"""Commands that look at runs."""

import os
import sys
from typing import Annotated, Any

import typer

from runclerk.cli import history, options, quick, status_view, terminal
from runclerk.schemas.errors import UsageError
from runclerk.schemas.text import printable


def status(
    root: Annotated[
        str | None,
        typer.Argument(
            metavar="[ROOT]", help="Only this project, by path or name.", show_default=False
        ),
    ] = None,
    as_json: options.Json = False,
    watch: Annotated[
        bool, typer.Option("--watch", help="Keep the view up to date until q or Ctrl-C.")
    ] = False,
    everything: Annotated[
        bool, typer.Option("--all", help="Do not fit the screen: list every workspace.")
    ] = False,
) -> None:
    """Show what needs you, is working, or has finished.

    Example: runclerk status . --watch
    """
    raise typer.Exit(
        status_view.follow(as_json, root) if watch else status_view.show(as_json, everything, root)
    )


def runs(
    root: options.Root = None,
    state: Annotated[
        str | None,
        typer.Option(
            metavar="S", help="active, running, finished, waiting, or a status such as BLOCKED."
        ),
    ] = None,
    older_than: Annotated[
        str | None, typer.Option(metavar="AGE", help="Only runs quiet for so long, as 7d.")
    ] = None,
    newer_than: Annotated[
        str | None, typer.Option(metavar="AGE", help="Only runs changed within, as 2h.")
    ] = None,
    as_json: options.Json = False,
    deleted: Annotated[
        bool, typer.Option("--deleted", help="Runs that have gone and can be restored.")
    ] = False,
    activity: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A,...",
            help="working, idle, stalled, blocked, finished, failed or overwritten.",
        ),
    ] = None,
    project: Annotated[
        str | None, typer.Option(metavar="P", help="Only this project's, by name or path.")
    ] = None,
    sort: Annotated[
        str | None,
        typer.Option(metavar="KEY", help="age, activity, project, id, size or progress."),
    ] = None,
) -> None:
    """List runs, and why any has not moved.

    Example: runclerk runs --activity blocked,stalled --project shop
    """
    from runclerk.commands import run_filters
    from runclerk.storage.system.spelling import real_path

    conditions: dict[str, Any] = {
        "state": state,
        "older_than": options.seconds("--older-than", older_than),
        "newer_than": options.seconds("--newer-than", newer_than),
        "activities": sorted(run_filters.activities(activity or [])),
        "project": project,
        "project_path": real_path(os.path.expanduser(project)) if project else "",
    }
    order = run_filters.one_of("--sort", sort, run_filters.ORDERS) if sort else ""
    if deleted:
        if activity or sort:
            raise UsageError("--activity and --sort do not apply to --deleted")
        history.show_deleted(root, run_filters.Filter(**conditions).keeps, as_json=as_json)
        return
    is_sorted = order or not as_json
    raise typer.Exit(
        quick.runs(root, as_json=as_json, order=order if is_sorted else None, **conditions)
    )


def show(run: options.Run, as_json: options.Json = False) -> None:
    """Show all that is needed to pick up a run.

    Example: runclerk show task-login
    """
    quick.show(run, as_json=as_json)


def ui(root: options.Root = None) -> None:
    """Browse the runs, their plans and their versions.

    Example: runclerk ui
    """
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise UsageError("`ui` needs a terminal; in a script, use `runclerk runs --json`")
    from runclerk.cli.ui.app import browse

    browse(root)


def dismiss(run: options.Run, as_json: options.Json = False) -> None:
    """Stop showing a run as needing you, until it changes.

    This also accepts an overwrite in it. The lost text stays in the history.

    Example: runclerk dismiss task-login
    """
    from runclerk.commands import dismiss as command
    from runclerk.commands.session import Session

    with Session() as session:
        facts = command.dismiss(session, run)
    if as_json:
        terminal.show_json(facts)
        return
    lines = [
        f"Accepted the overwrite of {terminal.short_path(path)}." for path in facts["accepted"]
    ]
    lines.append(f"{facts['name']} is dismissed until it changes again.")
    terminal.show(map(printable, lines))


def cat(
    run: options.Run,
    file: Annotated[
        str,
        typer.Argument(metavar="FILE", help="Its original path in the run.", show_default=False),
    ],
    at: history.At = None,
) -> None:
    """Print a run's file, even if moved or compressed.

    Example: runclerk cat task-login out/test.log
    """
    from runclerk.commands import show as command
    from runclerk.commands.history.stored_runs import find_run_or_offer_restore
    from runclerk.commands.session import Session

    with Session() as session:
        if at is None:
            chunks = command.cat(*find_run_or_offer_restore(session, run), file)
        else:
            chunks = history.cat(session, run, file, at)
        for chunk in chunks:
            sys.stdout.buffer.write(chunk)
        sys.stdout.buffer.flush()

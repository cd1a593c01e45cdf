"""Defines `runclerk log`, and formats its entries."""

import json
import time
from typing import Annotated, Any

import typer

from runclerk.cli import options, terminal
from runclerk.schemas.text import printable, suggestion, timestamp


def log(
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Keep printing new actions.")
    ] = False,
    run: Annotated[
        str | None,
        typer.Option(
            "--run",
            metavar="RUN",
            help="Only this run's, by id or path.",
            autocompletion=options.run_ids,
        ),
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="AGE", help="Only those within, as 2h.")
    ] = None,
    as_json: Annotated[
        bool,
        typer.Option(
            "--json", help="Print every action as a JSON list; with --follow, an object a line."
        ),
    ] = False,
    project: Annotated[
        str | None, typer.Option(metavar="P", help="Only this project's, by name or path.")
    ] = None,
    jobs: Annotated[
        list[str] | None,
        typer.Option("--job", metavar="J", help="Only this job's, such as relocate. Repeatable."),
    ] = None,
    everything: Annotated[
        bool,
        typer.Option(
            "--all", "-a", help="Also re-indexing, overviews, and each run's changes of state."
        ),
    ] = False,
) -> None:
    """List what runclerk did, and why.

    Example: runclerk log --project shop --job relocate --since 2d
    """
    from runclerk.commands import log as command
    from runclerk.storage.state.activity import ROUTINE_JOBS

    wanted = {job.strip().lower() for listed in jobs or () for job in listed.split(",")}
    shows_routine = everything or as_json or wanted or (follow and run)
    entries = command.actions(
        run,
        options.seconds("--since", since),
        follow=follow,
        project=project,
        transitions=everything or command.STATE_JOB in wanted,
    )
    collected = []
    shown = False
    hidden = 0
    seen = set[str]()
    for entry in entries:
        seen.add(entry["job"])
        if wanted and entry["job"] not in wanted:
            continue
        if entry["job"] in ROUTINE_JOBS and not shows_routine:
            hidden += 1
        elif as_json and not follow:
            collected.append(_stamped(entry))
        else:
            terminal.show([json.dumps(_stamped(entry))] if as_json else _lines(entry))
            shown = True
    if as_json:
        terminal.show_json(collected)
    elif hidden:
        terminal.show(
            [terminal.styled(f"Routine lines not shown: {hidden:,}; add --all to see them.", "dim")]
        )
    elif not shown:
        hints = [
            f'None is of the job "{job}"; {suggestion(job, seen)}' for job in sorted(wanted) if seen
        ]
        if project and not (seen or since or run):
            hints = [
                f'Is "{project}" the name or path of a project? '
                "`runclerk runs --sort project` lists them."
            ]
        terminal.show(map(printable, ["No actions.", *hints]))


def _stamped(entry: dict[str, Any]) -> dict[str, Any]:
    return {**entry, "timestamp": timestamp(entry["time"])}


def _lines(entry: dict[str, Any]) -> list[str]:
    when = terminal.styled(time.strftime("%m-%d %H:%M:%S", time.localtime(entry["time"])), "dim")
    reason = f" ({printable(entry['reason'])})" if entry["reason"] else ""
    first, *more = terminal.wrapped(terminal.action_line(entry) + reason, " " * 16)
    return [f"{when}  {first.lstrip()}", *more]

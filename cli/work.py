"""Commands that go over whole workspaces."""

import sys
from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from runclerk.cli import options, terminal
from runclerk.schemas.errors import RunclerkError
from runclerk.schemas.text import counted, printable

_MOST_LINES = 40


def watch(
    roots: options.Roots = None,
    layout: options.LayoutName = None,
    poll: Annotated[
        bool, typer.Option("--poll", help="Scan for changes, as a network mount needs.")
    ] = False,
) -> None:
    """Run the daemon in the foreground.

    Example: runclerk watch ~/code/shop
    """
    from runclerk.commands import daemon_queries
    from runclerk.daemon import process
    from runclerk.storage.state.app_paths import AppPaths

    process.run(AppPaths.find(), roots or [], layout, poll=poll, answer_query=daemon_queries.answer)


def sync(
    roots: options.Roots = None,
    layout: options.LayoutName = None,
    now: Annotated[
        bool, typer.Option("--now", help="Do not wait for quiet. Safety checks stay.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only say what would be done.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Do all five jobs once, with or without a daemon.

    Example: runclerk sync ~/code/shop --now --dry-run
    """
    from runclerk.commands.session import Session
    from runclerk.commands.sync import sync_workspaces

    with Session() as session:
        workspaces = session.workspaces(roots or [], layout)
        report = sync_workspaces(
            session, workspaces, terminal.progress_bar, skip_waits=now, dry_run=dry_run
        )
    if as_json:
        terminal.show_json(report)
    elif report["workspaces"] or not report["errors"]:
        terminal.show(_sync_lines(report))
    for error in report["errors"]:
        print(f"runclerk: {printable(error)}", file=sys.stderr)
    raise typer.Exit(RunclerkError.exit_code if report["errors"] else 0)


def _sync_lines(report: dict[str, Any]) -> Iterator[str]:
    actions = report["actions"]
    waiting = report["waiting"]
    findings = report["findings"]
    if report["dry_run"] and actions:
        yield "A real pass would have:"
    if len(actions) <= _MOST_LINES or report["dry_run"]:
        yield from (f"  {terminal.action_line(action)}" for action in actions)
    else:
        jobs = Counter(action["job"] for action in actions)
        counts = ", ".join(f"{job}: {count:,}" for job, count in jobs.items())
        yield f"  {counts}; `runclerk log --all` has each."
    for item in waiting[:_MOST_LINES]:
        yield from terminal.wrapped(f"{item['id']} waits: {item['reason']}", "  ")
    for item in report["stays"][:_MOST_LINES]:
        yield from terminal.wrapped(f"{item['id']} stays: {item['reason']}", "  ")
    yield from terminal.grouped_findings(findings[:_MOST_LINES])
    runs = counted(sum(entry["runs"] for entry in report["workspaces"]), "run")
    changes = counted(len(actions), "change") + (" to make" if report["dry_run"] else "")
    yield f"{runs}: {changes}, {len(waiting):,} waiting, {counted(len(findings), 'finding')}."


def verify(root: options.Root = None, as_json: options.Json = False) -> None:
    """Hash every file again, against the manifests.

    Example: runclerk verify ~/code/shop
    """
    from runclerk.commands.doctor import command
    from runclerk.commands.session import Session

    runs = files = 0
    with Session() as session:
        workspaces = session.workspaces([root] if root else [])
        problems = [finding._asdict() for finding in session.root_findings]
        for workspace in workspaces:
            with terminal.progress_bar(workspace.path) as progress:
                more_runs, more_files, found = command.verify(workspace, progress)
            runs = runs + more_runs
            files = files + more_files
            problems += [finding._asdict() for finding in found]
    if as_json:
        terminal.show_json({"ok": not problems, "runs": runs, "files": files, "problems": problems})
    else:
        verdict = counted(len(problems), "problem") if problems else "all match"
        lines = terminal.grouped_findings(problems)
        terminal.show(
            [*lines, f"Checked {counted(files, 'file')} in {counted(runs, 'run')}: {verdict}."]
        )
    raise typer.Exit(1 if problems else 0)


def doctor(
    root: Annotated[
        str | None,
        typer.Argument(
            metavar="[ROOT|RUN]", help="A root or one run; by default all.", show_default=False
        ),
    ] = None,
    fix: Annotated[
        bool,
        typer.Option("--fix", help="Drop missing files' rows, accept changes, add ignore rules."),
    ] = False,
    as_json: options.Json = False,
) -> None:
    """List findings, each with its fix.

    Example: runclerk doctor --fix task-login
    """
    from runclerk.commands.doctor import command, one_run
    from runclerk.commands.session import Session

    with Session() as session:
        result = one_run.doctor(session, root, fix=fix) if root else None
        actions, findings = result or command.doctor(session, root, terminal.progress_bar, fix=fix)
    lines = [f"  {terminal.action_line(action._asdict())}" for action in actions]
    # Each workspace reports what is wrong with the one history store.
    findings = list(dict.fromkeys(findings))
    if as_json:
        terminal.show_json([finding._asdict() for finding in findings])
    else:
        lines += terminal.grouped_findings(finding._asdict() for finding in findings)
        terminal.show(
            [*lines, f"{counted(len(findings), 'finding')}." if findings else "No findings."]
        )
    raise typer.Exit(1 if findings else 0)

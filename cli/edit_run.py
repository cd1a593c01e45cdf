"""Commands that change a run because a person says so."""

from typing import Annotated, Any

import typer

from runclerk.cli import options, terminal
from runclerk.schemas.errors import UsageError
from runclerk.schemas.text import counted, printable, size

app = typer.Typer(
    help="Finish, reopen, annotate or archive a run.",
    epilog="Example: runclerk run finish task-login",
    no_args_is_help=True,
)


def _report(done: str, path: str, waiting: str | None) -> None:
    terminal.show([printable(f"{done}: {path}"), *([printable(f"It waits: {waiting}.")] if waiting else [])])


@app.command()
def finish(run: options.Run) -> None:
    """Mark a run finished, and move it now.

    Example: runclerk run finish task-login
    """
    from runclerk.commands import edit_run
    from runclerk.commands.session import Session

    with Session() as session:
        _report("Finished", *edit_run.finish(session, *session.find_run(run)))


@app.command()
def reopen(run: options.Run) -> None:
    """Mark a run active, move it back and unpack its output.

    Example: runclerk run reopen task-login
    """
    from runclerk.commands import edit_run
    from runclerk.commands.session import Session

    with Session() as session:
        _report("Reopened", *edit_run.reopen(session, *session.find_run(run)))


def _text(name: str, meaning: str) -> Any:
    return typer.Option(name, metavar="TEXT", help=meaning, show_default=False)


@app.command()
def note(
    run: options.Run,
    text: Annotated[
        str | None, typer.Argument(metavar="[TEXT]", help="The same as --note.", show_default=False)
    ] = None,
    goal: Annotated[str | None, _text("--goal", "What this round is for.")] = None,
    remark: Annotated[str | None, _text("--note", "What was done.")] = None,
    verify: Annotated[str | None, _text("--verify", "What was checked, and the outcome.")] = None,
    following: Annotated[str | None, _text("--next", "The next step.")] = None,
    correction: Annotated[str | None, _text("--correction", "What the user corrected.")] = None,
    rollback: Annotated[str | None, _text("--rollback", "What was undone, and why.")] = None,
    result: Annotated[str | None, _text("--result", "How this round ended.")] = None,
    new_round: Annotated[
        str | None,
        typer.Option(
            "--round", "--new-round", metavar="TOPIC", help="Open a new round first, unless the last is empty."
        ),
    ] = None,
) -> None:
    """Append to the current round of a run's progress.md.

    Example: runclerk run note task-login --verify "pytest: 12 passed"
    """
    from runclerk.commands import edit_run
    from runclerk.commands.session import Session

    given = [
        ("goal", goal), ("correction", correction), ("rollback", rollback), ("note", text), ("note", remark),
        ("verify", verify), ("next", following), ("result", result),
    ]  # fmt: skip
    notes = [(kind, words) for kind, words in given if words and words.strip()]
    if not notes and not new_round:
        raise UsageError("there is nothing to note; give some text, or an option such as --next")
    with Session() as session:
        terminal.show([f"Noted in round {edit_run.note(session, *session.find_run(run), notes, new_round)}."])


@app.command()
def archive(
    run: options.Run,
    commit: Annotated[bool, typer.Option("--commit", help="Commit the bundle, and nothing else.")] = False,
) -> None:
    """Close an Octopus run and write its bundle.

    Example: runclerk run archive 1968-two-tier --commit
    """
    from runclerk.commands import edit_run
    from runclerk.commands.session import Session

    with Session() as session:
        done = edit_run.archive(session, *session.find_run(run), commit=commit)
    _report("Closed", done["path"], done["waiting"])
    terminal.show([printable(f"{'Committed' if done['committed'] else 'Bundle'}: {done['bundle']}")])


def prune(
    root: options.Root = None,
    yes: Annotated[bool, typer.Option("--yes", help="Delete them. This cannot be undone.")] = False,
    as_json: options.Json = False,
) -> None:
    """List what is safe to delete; --yes deletes it.

    Example: runclerk prune ~/code/shop
    """
    from runclerk.commands import prune as command
    from runclerk.commands.session import Session

    with Session() as session:
        workspaces = session.workspaces([root] if root else [])
        items = [item for workspace in workspaces for item in command.prune(session, workspace, delete=yes)]
    if as_json:
        terminal.show_json(items)
        return
    lines = []
    for item in items:
        lines += [
            printable(f"{size(item['size']):>10}  {terminal.short_path(item['path'])}"),
            *terminal.wrapped(item["reason"], " " * 12),
        ]
    lines += [
        line
        for warning in {item["warning"] for item in items if item["warning"]}
        for line in terminal.wrapped(f"Warning: {warning}.", "")
    ]
    total = f"{counted(len(items), 'folder')}, {size(sum(item['size'] for item in items))}"
    verdict = f"Deleted {total}." if yes else f"{total}. Nothing was deleted; add --yes to delete them."
    terminal.show([*lines, verdict if items else "Nothing to prune."])

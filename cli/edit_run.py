"""Commands that change a run because a person says so."""

import sys
from typing import Annotated, Any, Literal

import typer
from typer.core import TyperCommand

from runclerk.cli import options, terminal
from runclerk.schemas.errors import UsageError
from runclerk.schemas.text import counted, printable, size

_MOST_NAMES = 20

app = typer.Typer(
    help="Finish, reopen, annotate or archive a run.",
    epilog="Example: runclerk run finish task-login",
    no_args_is_help=True,
)


def _report(done: str, path: str, waiting: str | None) -> None:
    lines = [printable(f"{done}: {path}")]
    if waiting:
        lines.append(printable(f"It waits: {waiting}."))
    terminal.show(lines)


@app.command()
def finish(
    run: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[RUN]...",
            help="Ids or paths; with --older-than, roots too.",
            show_default=False,
        ),
    ] = None,
    status: Annotated[
        Literal["completed", "failed", "abandoned"] | None,
        typer.Option(
            "--status", help="Default: completed, unless it had failed before `run reopen`."
        ),
    ] = None,
    older_than: Annotated[
        str | None,
        typer.Option(
            "--older-than", metavar="AGE", help="Every unfinished run that is quiet this long."
        ),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the runs, and change nothing.")
    ] = False,
) -> None:
    """Mark runs finished, and move them now. Their age stays as it was.

    Example: runclerk run finish --older-than 30d --status abandoned
    """
    from runclerk.commands import finish as command
    from runclerk.commands.session import Session

    age = options.seconds("--older-than", older_than)
    refused = False
    runs = run or []
    if not runs and age is None:
        raise UsageError("name a run, or give --older-than")
    with Session() as session:
        chosen = {
            workspace: found
            for workspace, found in command.choose(session, runs, age).items()
            if found
        }
        for workspace, found in chosen.items():
            if dry_run:
                results = command.check_all(workspace, found, status)
            else:
                results = command.finish_all(session, workspace, found, status, age)
            for done in results:
                if done.error:
                    refused = True
                    print(printable(f"runclerk: {done.path}: {done.error}"), file=sys.stderr)
                elif dry_run:
                    _report("Would finish", done.path, None)
                else:
                    _report("Finished", f"{done.path} ({done.status})", done.waiting)
    if not chosen:
        terminal.show([f"No unfinished run has been quiet for {older_than}."])
    if refused:
        raise typer.Exit(1)


@app.command()
def reopen(
    run: options.Run,
    reason: Annotated[
        str | None, typer.Option("--reason", metavar="TEXT", help="The next round's topic.")
    ] = None,
) -> None:
    """Mark a run active, move it back and unpack its output.

    Example: runclerk run reopen task-login
    """
    from runclerk.commands import edit_run
    from runclerk.commands.find_run import find_run
    from runclerk.commands.session import Session

    with Session() as session:
        _report("Reopened", *edit_run.reopen(session, *find_run(session, run), reason))


def _text(name: str, meaning: str) -> Any:
    return typer.Option(name, metavar="TEXT", help=meaning, show_default=False)


class _NoteCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Accept `--rollback` without text if another option, or nothing, follows it.

        Other options may describe the rollback, as with `jj ralph progress`.
        """
        names = {name for parameter in self.params for name in parameter.opts}
        bare = (
            word == "--rollback" and following.partition("=")[0] in names
            for word, following in zip(args, [*args[1:], "--rollback"], strict=False)
        )
        return super().parse_args(
            ctx, [f"{word}=" if is_bare else word for word, is_bare in zip(args, bare, strict=True)]
        )


@app.command(cls=_NoteCommand)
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
            "--round",
            "--new-round",
            "--round-start",
            metavar="TOPIC",
            help="Open a new round first, unless the last is empty.",
        ),
    ] = None,
    failed_must: Annotated[
        str | None, _text("--failed-must", "A rollback: the requirement that failed.")
    ] = None,
    evidence: Annotated[
        Literal["diff-only", "behavior-local", "write-then-read", "cross-path", "runtime-env"]
        | None,
        typer.Option(
            "--evidence-class",
            metavar="CLASS",
            help=(
                "A rollback: diff-only, behavior-local, write-then-read, cross-path or runtime-env."
            ),
        ),
    ] = None,
    over_claimed: Annotated[
        str | None, _text("--over-claimed", "A rollback: what only seemed tested.")
    ] = None,
    finding: Annotated[
        str | None, _text("--finding", "The entry in findings.md, such as F-002.")
    ] = None,
) -> None:
    """Append to the current round of a run's progress.md.

    Example: runclerk run note task-login --verify "pytest: 12 passed"
    """
    from runclerk.commands import edit_run
    from runclerk.commands.find_run import find_run
    from runclerk.commands.session import Session

    given = [
        ("goal", goal),
        ("correction", correction),
        ("rollback", rollback),
        ("failed_must", failed_must),
        ("evidence_class", evidence),
        ("over_claimed", over_claimed),
        ("finding", finding),
        ("note", text),
        ("note", remark),
        ("verify", verify),
        ("next", following),
        ("result", result),
    ]
    notes = [(kind, words) for kind, words in given if words and words.strip()]
    if not notes and not new_round:
        raise UsageError("there is nothing to note; give some text, or an option such as --next")
    with Session() as session:
        number = edit_run.note(session, *find_run(session, run), notes, new_round)
        terminal.show([f"Noted in round {number}."])


@app.command()
def archive(
    run: options.Run,
    commit: Annotated[
        bool, typer.Option("--commit", help="Commit the bundle, and nothing else.")
    ] = False,
    message: Annotated[
        str | None,
        typer.Option(
            "--message", "-m", metavar="TEXT", help="The commit's message.", show_default=False
        ),
    ] = None,
) -> None:
    """Close an Octopus run and write its bundle.

    Example: runclerk run archive 1968-two-tier --commit
    """
    from runclerk.commands import edit_run
    from runclerk.commands.find_run import find_run
    from runclerk.commands.session import Session

    if message is not None and not (commit and message.strip()):
        raise UsageError("--message needs some text, and --commit")
    with Session() as session:
        done = edit_run.archive(session, *find_run(session, run), commit=commit, message=message)
    _report("Closed", done["path"], done["waiting"])
    terminal.show(
        [printable(f"{'Committed' if done['committed'] else 'Bundle'}: {done['bundle']}")]
    )


def prune(
    root: options.Root = None,
    yes: Annotated[bool, typer.Option("--yes", help="Delete them. This cannot be undone.")] = False,
    as_json: options.Json = False,
) -> None:
    """List what may be deleted; --yes deletes it.

    Example: runclerk prune ~/code/shop
    """
    from runclerk.commands import prune as command
    from runclerk.commands.session import Session

    items = []
    refusals = list[str]()
    with Session() as session:
        for workspace in session.workspaces([root] if root else []):
            items += command.prune(session, workspace, delete=yes, refusals=refusals)
    if as_json:
        terminal.show_json(items)
    elif items or not refusals:
        _show_pruned(items, deleted=yes)
    for refusal in dict.fromkeys(refusals):
        print(printable(f"runclerk: {refusal}"), file=sys.stderr)
    if refusals:
        raise typer.Exit(1)


def _show_pruned(items: list[dict[str, Any]], *, deleted: bool) -> None:
    lines = []
    for item in items:
        lines += [
            printable(f"{size(item['size']):>10}  {terminal.short_path(item['path'])}"),
            *terminal.wrapped(item["reason"], " " * 12),
        ]
        names = item["only_copies"]
        if names:
            more = ""
            if len(names) > _MOST_NAMES:
                more = f" and {len(names) - _MOST_NAMES:,} more (--json lists all)"
            listed = ", ".join(names[:_MOST_NAMES])
            held = f"It {'held' if deleted else 'holds'} the only copy of {listed}{more}."
            lines += terminal.wrapped(held, " " * 12)
    for warning in {item["warning"] for item in items if item["warning"]}:
        lines += terminal.wrapped(f"Warning: {warning}.", "")
    total = f"{counted(len(items), 'folder')}, {size(sum(item['size'] for item in items))}"
    if not items:
        verdict = "Nothing to prune."
    elif deleted:
        verdict = f"Deleted {total}."
    else:
        verdict = f"{total}. Nothing was deleted; add --yes to delete them."
    terminal.show([*lines, verdict])

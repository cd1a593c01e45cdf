"""Commands for earlier versions of a run's files."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from runclerk.cli import options, pager, quick, terminal
from runclerk.schemas.errors import UsageError
from runclerk.schemas.text import counted, duration, printable, shell_word

if TYPE_CHECKING:
    from runclerk.commands.history.forget import Forgotten
    from runclerk.commands.session import Session

File = Annotated[
    str | None, typer.Argument(metavar="[FILE]", help="Its path in the run.", show_default=False)
]
At = Annotated[
    int | None,
    typer.Option("--at", metavar="N", help="A version, as `runclerk history` numbers them."),
]
_MOST_LISTED = 20


def history(
    run: options.Run,
    file: File = None,
    forget: Annotated[bool, typer.Option("--forget", help="Drop these versions for good.")] = False,
    as_json: options.Json = False,
) -> None:
    """List the stored versions of a run's files.

    Example: runclerk history task-login progress.md
    """
    if not forget:
        quick.history(run, file, as_json=as_json)
        return
    from runclerk.commands.history.file_versions import run_and_file
    from runclerk.commands.history.forget import forget as drop_versions
    from runclerk.commands.session import Session

    with Session() as session:
        _show_forgotten(drop_versions(session, *run_and_file(session, run, file)), as_json=as_json)


def _some_of(names: list[str], most: int) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def _show_forgotten(forgotten: "Forgotten", *, as_json: bool) -> None:
    count, shared, set_aside = forgotten
    if as_json:
        runs = sorted({path for paths in shared.values() for path in paths})
        also_in = [set_aside, *runs] if set_aside else runs
        terminal.show_json({"forgotten": count, "also_in": also_in, "shared": shared})
        return
    lines = [f"Forgot {counted(count, 'version')}. The next change to the run begins new ones."]
    # A text that few runs share is the likeliest to hold the secret.
    files = sorted(shared, key=lambda file: len(shared[file]))
    for file in files[:_MOST_LISTED]:
        paths = _some_of([*map(terminal.short_path, shared[file])], 3)
        lines.append(f"A text of {file} is still in the history of {paths}.")
    if len(files) > _MOST_LISTED:
        lines.append(f"So are texts of {len(files) - _MOST_LISTED:,} more; --json lists them all.")
    if set_aside:
        lines.append(f"The damaged history in {set_aside} may still have them.")
    terminal.show(map(printable, lines))


def diff(
    run: options.Run,
    file: File = None,
    since: Annotated[
        str | None, typer.Option(metavar="AGE", help="From how it was that long ago, as 2h.")
    ] = None,
    at: At = None,
) -> None:
    """Show what changed since the version before.

    Example: runclerk diff task-login task_plan.md --since 2h
    """
    from runclerk.commands.history import file_versions as command
    from runclerk.commands.session import Session

    age = options.seconds("--since", since)
    if since and at is not None:
        raise UsageError("give --since or --at, not both")
    with Session() as session:
        located, file = command.run_and_file(session, run, file)
        _require_file(file, at)
        when = None if age is None else time.time() - age
        began = command.history_began(session, located)
        if when is not None and when < began:
            when = began
            print(f"runclerk: this history begins at {quick.local_time(began)}", file=sys.stderr)
        pieces = command.diff(session, located, file, when, at)
        if not sys.stdout.isatty():
            sys.stdout.buffer.writelines(pieces)
            sys.stdout.buffer.flush()
            return
        lines = [terminal.styled(*line) for line in terminal.diff_lines(pieces)]
    pager.show(lines)


def restore(
    run: options.Run, file: File = None, at: At = None, as_json: options.Json = False
) -> None:
    """Bring back a file's earlier version, or all that has gone.

    Example: runclerk restore task-login task_plan.md --at 3
    """
    from runclerk.commands.history import restore as command
    from runclerk.commands.history import stored_runs
    from runclerk.commands.history.file_versions import run_and_file
    from runclerk.commands.session import Session

    with Session() as session:
        names_version = bool(file or at or os.path.isfile(run))
        located, file = run_and_file(session, run, file)
        if located.run.is_file and not names_version and command.is_intact(session, located):
            file = None
        _require_file(file, at)
        restored = command.restore(session, located, file, at)
        others = [] if restored or file else stored_runs.deleted_namesakes(session, run)
        missing, may_be_more = ([], False) if file else command.beyond_restoring(session, located)
    names = _some_of(missing, _MOST_LISTED) + (", and perhaps others" if may_be_more else "")
    warnings = (
        [printable(f"Not restored, as the history has no version: {names}.")] if missing else []
    )
    if as_json:
        terminal.show_json(restored)
        sys.stderr.writelines(f"runclerk: {line}\n" for line in warnings)
        return
    lines = [
        f"Restored version {each['version']} of {terminal.short_path(each['path'])}"
        for each in restored
    ]
    if file:
        nothing = f"{file} is that version already."
    else:
        nothing = f"No file with a history has gone from {located.path}."
    hints = [
        f"For the deleted run of that name: runclerk restore {shell_word(other.path)}"
        for other in others
    ]
    if not file and not hints:
        hints = ["To undo an overwrite, name the file: `runclerk restore RUN FILE`."]
    terminal.show([*map(printable, lines or [nothing, *hints]), *warnings])


def _require_file(file: str | None, at: int | None) -> None:
    if at is not None and file is None:
        raise UsageError("--at needs a FILE, since each file has its own version numbers")


def cat(session: "Session", run: str, file: str, at: int) -> Iterator[bytes]:
    """Yield a stored version of a run's file, for `cat --at`."""
    from runclerk.commands.history import file_versions as command
    from runclerk.commands.history.stored_runs import locate

    yield command.cat(session, locate(session, run), file, at)


def show_deleted(
    root: str | None, wanted: Callable[[dict[str, Any]], bool], *, as_json: bool
) -> None:
    """Print the lost runs that pass the filter, for `runs --deleted`."""
    from runclerk.commands.history.stored_runs import lost_runs
    from runclerk.commands.session import Session

    with Session() as session:
        rows = list(filter(wanted, lost_runs(session, root)))
    if as_json:
        terminal.show_json(rows)
        return
    cells = [
        [
            terminal.short_path(row["path"]),
            _age(row["last_change"]),
            f"{len(row['files']):,}",
            row["title"],
        ]
        for row in rows
    ]
    table = terminal.table(["<RUN", ">QUIET", ">FILES", "~TITLE"], cells)
    terminal.show(
        [*table, "`runclerk restore RUN` brings one back."] if rows else ["No deleted runs."]
    )


def _age(when: float) -> str:
    return duration(time.time() - when).split()[0]

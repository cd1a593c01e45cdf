"""The table of commands. Each imports what it needs when it runs, which keeps start-up short."""

import copy
from typing import Annotated

import typer

from runclerk.cli import (
    changes,
    control,
    edit_run,
    eject,
    grep,
    history,
    log,
    look,
    service,
    wait,
    work,
)
from runclerk.schemas import VERSION

app = typer.Typer(
    help=(
        "Says which of your coding agents' runs needs you, and gives back what an agent overwrote."
        "\n\nIt also keeps run folders in order: it lists their files, moves machine lines out of "
        "their notes, writes an overview, moves finished runs and compresses old output."
    ),
    epilog="Example: runclerk add ~/code/shop && runclerk service install",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"runclerk {VERSION}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Show the version and exit."
        ),
    ] = False,
) -> None:
    pass


for _panel, _commands in (
    ("See what needs you", (look.status, changes.changes, look.ui, look.dismiss)),
    ("Get work back", (history.restore, history.history, history.diff)),
    ("Look at runs", (look.runs, look.show, look.cat, grep.grep, wait.wait, log.log)),
    ("Set up", (control.add, control.remove, eject.eject)),
    (
        "Run the jobs",
        (work.watch, work.sync, control.pause, control.resume, control.reload, control.stop),
    ),
    ("Check and tidy", (work.verify, work.doctor, edit_run.prune)),
):
    for _command in _commands:
        app.command(rich_help_panel=_panel)(_command)
app.add_typer(service.app, name="service", rich_help_panel="Set up")
app.add_typer(edit_run.app, name="run", rich_help_panel="Check and tidy")


def run(arguments: list[str]) -> None:
    """Run a command. Typer is given only that one, since it would read the signature of each."""
    named = [
        each
        for each in app.registered_commands
        if each.callback and [each.callback.__name__] == arguments[:1]
    ]
    chosen = copy.copy(app)
    if named:
        chosen.registered_commands = named
        chosen.registered_groups = []
    chosen(arguments, prog_name="runclerk")

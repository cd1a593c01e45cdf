"""Defines `runclerk service`, which installs, removes or prints the user service."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from runclerk.cli import terminal
from runclerk.schemas.errors import RunclerkError
from runclerk.schemas.text import printable

if TYPE_CHECKING:
    from runclerk.systemd.managers import Manager

app = typer.Typer(
    help="Run the daemon as a systemd or launchd user service.",
    epilog="Example: runclerk service install",
    no_args_is_help=True,
)


class ManagerName(StrEnum):
    systemd = "systemd"
    launchd = "launchd"


Choice = Annotated[
    ManagerName | None, typer.Option("--manager", help="Default: launchd on macOS, else systemd.")
]


@contextmanager
def _manager(name: ManagerName | None) -> Iterator["Manager"]:
    from runclerk.systemd import managers

    try:
        yield managers.manager(name)
    except managers.ServiceError as error:
        raise RunclerkError(str(error)) from None


@app.command()
def install(name: Choice = None) -> None:
    """Write the service's file, enable it and start it.

    Example: runclerk service install
    """
    from runclerk.commands import install as command
    from runclerk.storage.state.app_paths import AppPaths

    with _manager(name) as manager:
        pid = command.install(AppPaths.find(), manager)
        advice = command.advice(AppPaths.find(), manager)
    terminal.show([printable(f"Installed {manager.path}."), f"The daemon is running (pid {pid})."])
    terminal.show(line for text in advice for line in terminal.wrapped(text, ""))


@app.command()
def uninstall(name: Choice = None) -> None:
    """Stop the service and remove its file.

    Example: runclerk service uninstall
    """
    from runclerk.commands import install as command
    from runclerk.daemon.control import client
    from runclerk.storage.state.app_paths import AppPaths

    with _manager(name) as manager:
        removed = command.uninstall(AppPaths.find(), manager)
    terminal.show(
        [printable(f"Removed {manager.path}.") if removed else "The service is not installed."]
    )
    state = AppPaths.find().state
    if os.path.isdir(f"{state}/history"):
        stays = f"The history, with copies of your notes and plans, stays in {state}."
        terminal.show([printable(stays), "Delete that folder when you no longer need it."])
    running = client.status(AppPaths.find())
    if running:
        terminal.show(
            [f"A daemon (pid {running['pid']}) runs outside the service; `runclerk stop` ends it."]
        )


@app.command("print")
def print_file(name: Choice = None) -> None:
    """Print the service's file without installing it.

    Example: runclerk service print --manager launchd
    """
    with _manager(name) as manager:
        terminal.show([manager.render().rstrip("\n")])

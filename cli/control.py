"""Commands that steer the daemon."""

import os
from typing import Annotated, Any

import typer

from runclerk.cli import options, terminal
from runclerk.schemas.errors import NoDaemonError, UsageError
from runclerk.schemas.text import counted, printable

OneRoot = Annotated[
    str,
    typer.Argument(metavar="ROOT", help="A workspace, or a project folder that holds some.", show_default=False),
]
AnyRoot = Annotated[str | None, typer.Argument(metavar="[ROOT]", help="Default: everything.", show_default=False)]


def _ask(command: str, path: str | None = None) -> dict[str, Any]:
    from runclerk.daemon.control import client
    from runclerk.storage.app_paths import AppPaths
    from runclerk.storage.spelling import real_path

    return client.ask(AppPaths.find(), command, 600, path=path and real_path(os.path.expanduser(path)))


def _tell_if_running(command: str, path: str) -> dict[str, Any] | None:
    try:
        return _ask(command, path)
    except NoDaemonError:
        return None


def add(root: OneRoot, layout: options.LayoutName = None) -> None:
    """Add a root to the settings.

    Example: runclerk add ~/code/shop
    """
    from runclerk.commands.session import Session
    from runclerk.engine import settings

    with Session() as session:
        workspaces, path = session.workspaces([root], layout), settings.absolute(root)
        changed = settings.edit_roots(session.places, path, present=True, layout=layout)
        lines = [printable(f"Added {path}." if changed else f"{path} is already a root.")]
        lines += [printable(f"  {found.layout.name}: {terminal.short_path(found.path)}") for found in workspaces]
        lines += [line for finding in session.root_findings for line in terminal.finding_lines(finding._asdict())]
    running = _tell_if_running("add", path)
    terminal.show(
        [
            *lines,
            "The daemon has taken it on." if running else "Start the daemon with `runclerk service install`.",
        ]
    )


def remove(root: OneRoot) -> None:
    """Remove a root from the settings. Its files stay.

    Example: runclerk remove ~/code/shop
    """
    from runclerk.engine import settings
    from runclerk.storage.app_paths import AppPaths

    path = settings.absolute(root)
    changed = settings.edit_roots(AppPaths.find(), path, present=False)
    reply = _tell_if_running("remove", path)
    if not changed and not (reply and reply["watched"]):
        raise UsageError(f"{path} is not a root; `runclerk status` lists them")
    terminal.show([printable(f"Removed {path}.")])


def pause(root: AnyRoot = None) -> None:
    """Stop writing, until `resume`.

    It returns once writing has stopped, and outlasts a restart.

    Example: runclerk pause ~/code/shop
    """
    terminal.show([f"Paused {counted(len(_ask('pause', root)['workspaces']), 'workspace')}."])


def resume(root: AnyRoot = None) -> None:
    """Carry on after `pause`, and catch up.

    Example: runclerk resume
    """
    terminal.show([f"Resumed {counted(len(_ask('resume', root)['workspaces']), 'workspace')}."])


def reload() -> None:
    """Make the daemon read its settings again.

    Bad settings are refused, and the old ones stay in force.

    Example: runclerk reload
    """
    _ask("reload")
    terminal.show(["Reloaded the settings."])


def stop() -> None:
    """Stop the daemon.

    Example: runclerk stop
    """
    from runclerk.daemon.control import client
    from runclerk.storage.app_paths import AppPaths

    terminal.show([f"Stopped the daemon (pid {client.stop(AppPaths.find())})."])

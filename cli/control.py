"""Commands that steer the daemon."""

import os
import sys
from typing import Annotated, Any

import typer

from runclerk.cli import options, terminal
from runclerk.schemas.errors import NoDaemonError, UsageError
from runclerk.schemas.text import counted, printable

OneRoot = Annotated[
    str,
    typer.Argument(metavar="ROOT", help="A root, as it was added.", show_default=False),
]
NewRoots = Annotated[
    list[str],
    typer.Argument(
        metavar="ROOT...",
        help="A folder of projects, a project or a workspace.",
        show_default=False,
    ),
]
AnyRoot = Annotated[
    str | None, typer.Argument(metavar="[ROOT]", help="Default: everything.", show_default=False)
]


def _ask(command: str, path: str | None = None) -> dict[str, Any]:
    from runclerk.daemon.control import client
    from runclerk.storage.state.app_paths import AppPaths
    from runclerk.storage.system.spelling import real_path

    return client.ask(
        AppPaths.find(), command, 600, path=path and real_path(os.path.expanduser(path))
    )


def _ask_if_running(command: str, path: str) -> dict[str, Any] | None:
    try:
        return _ask(command, path)
    except NoDaemonError:
        return None


def add(
    roots: NewRoots,
    layout: options.LayoutName = None,
    relocate: Annotated[
        bool, typer.Option("--relocate", help="Move runs that git tracks too, and stage that.")
    ] = False,
    events: Annotated[
        bool, typer.Option("--events", help="Tidy notes that git tracks too, and stage that.")
    ] = False,
) -> None:
    """Add roots to the settings, and list what they hold.

    Example: runclerk add ~/code
    """
    from runclerk.cli import add_screen
    from runclerk.commands import roots as command
    from runclerk.commands.session import Session

    added = []
    jobs = []
    if relocate:
        jobs.append("relocate")
    if events:
        jobs.append("events")
    can_ask = sys.stdin.isatty() and sys.stdout.isatty()
    with Session() as session:
        candidates = command.candidates(session, roots, layout, jobs)
        for candidate in candidates:
            path = candidate.root.path
            if candidate.doubtful:
                terminal.show(add_screen.warning(candidate.doubtful))
                if can_ask and not typer.confirm("Add it?"):
                    terminal.show([printable(f"{path} was not added.")])
                    continue
            changed = command.add(session, candidate, layout, jobs)
            terminal.show(
                [printable(f"Added {path}." if changed else f"{path} is already a root.")]
            )
            terminal.show(add_screen.table(candidate))
            added.append(path)
            for listed in candidate.workspaces:
                lines = command.lines_needed(listed.workspace) if can_ask else []
                if lines:
                    terminal.show(add_screen.ignore_lines(listed.workspace.path, lines))
                    if typer.confirm("Add them?"):
                        actions = command.add_lines(session, listed.workspace, lines)
                        terminal.show(
                            f"  {terminal.action_line(action._asdict())}" for action in actions
                        )
                terminal.show(add_screen.withheld(command.withheld(listed.workspace)))
        terminal.show(
            line
            for finding in session.root_findings
            for line in terminal.finding_lines(finding._asdict())
        )
    if added:
        running = all(_ask_if_running("add", path) for path in added)
        taken_on = f"The daemon has taken {'it' if len(added) == 1 else 'them'} on."
        terminal.show(
            [taken_on if running else "Start the daemon with `runclerk service install`."]
        )
    if len(added) < len(candidates):
        raise typer.Exit(1)


def remove(root: OneRoot) -> None:
    """Remove a root from the settings. Its files stay, and git shows them.

    Example: runclerk remove ~/code/shop
    """
    from runclerk.commands import roots
    from runclerk.commands.session import Session
    from runclerk.engine.config import config_file
    from runclerk.storage.state import project_folders, root_folders
    from runclerk.storage.state.app_paths import AppPaths
    from runclerk.storage.system.spelling import real_path

    path = config_file.absolute(root)
    changed = config_file.edit_roots(AppPaths.find(), path, present=False)
    reply = _ask_if_running("remove", path)
    if not changed and not (reply and reply["watched"]):
        raise UsageError(f"{path} is not a root; `runclerk status` lists them")
    project_folders.note(AppPaths.find(), real_path(path), holds_projects=False)
    root_folders.forget(AppPaths.find(), real_path(path))
    with Session() as session:
        roots.remove_exclude_rules(session, path)
    terminal.show([printable(f"Removed {path}.")])


def pause(root: AnyRoot = None) -> None:
    """Stop writing, until `resume`.

    It returns once writing has stopped, and outlasts a restart.

    Example: runclerk pause ~/code/shop
    """
    workspaces = _ask("pause", root)["workspaces"]
    terminal.show([f"Paused {counted(len(workspaces), 'workspace')}."])


def resume(root: AnyRoot = None) -> None:
    """Carry on after `pause`, and catch up.

    Example: runclerk resume
    """
    workspaces = _ask("resume", root)["workspaces"]
    terminal.show([f"Resumed {counted(len(workspaces), 'workspace')}."])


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
    from runclerk.storage.state.app_paths import AppPaths

    terminal.show([f"Stopped the daemon (pid {client.stop(AppPaths.find())})."])

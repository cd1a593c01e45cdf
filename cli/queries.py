"""Gets the answers of `runs`, `show` and `history`: from the daemon, or else from the files.

Python's imports are most of a command's time, so this module makes few until it has to.
"""

import os
from contextlib import suppress
from typing import Any

from runclerk.daemon.control import client
from runclerk.schemas.errors import RunclerkError
from runclerk.storage.state.app_paths import AppPaths


def _from_daemon(query: str, **arguments: Any) -> Any:
    """Return the daemon's result, or None if there is no daemon or it declines."""
    with suppress(RunclerkError, OSError):
        return client.ask(AppPaths.find(), "query", 10, query=query, **arguments).get("result")
    return None


def _is_same_anywhere(run: str) -> bool:
    """Return whether a run's name means nothing in the current folder."""
    return run.startswith("/") or not (run.startswith("~") or os.path.lexists(run.split("/")[0]))


def runs(root: str | None = None, **options: Any) -> dict[str, Any]:
    """Return what `commands.runs.listing` does."""
    listed: dict[str, Any] | None = None
    with suppress(OSError):  # The current folder may have been deleted.
        here = os.path.realpath(os.getcwd())
        folder = root and os.path.realpath(os.path.expanduser(root))
        listed = _from_daemon("runs", root=folder, here=here, options=options)
    if listed is not None:
        return listed
    from runclerk.commands import runs as command
    from runclerk.commands.session import Session

    with Session() as session:
        rows = command.every_run(session, session.workspaces([root] if root else []))
        return command.listing(session, rows, **options)


def show(run: str, **options: Any) -> dict[str, Any]:
    """Return what `commands.show.show` does."""
    details: dict[str, Any] | None = None
    if _is_same_anywhere(run):
        details = _from_daemon("show", run=run, options=options)
    if details is not None:
        return details
    from runclerk.commands import show as command
    from runclerk.commands.history.stored_runs import find_run_or_offer_restore
    from runclerk.commands.session import Session

    with Session() as session:
        return command.show(session, *find_run_or_offer_restore(session, run), **options)


def history(run: str, file: str | None = None) -> list[dict[str, Any]]:
    """Return a row for each stored version of a run's files, or of one."""
    rows: list[dict[str, Any]] | None = None
    if _is_same_anywhere(run):
        rows = _from_daemon("history", run=run, file=file)
    if rows is not None:
        return rows
    from runclerk.commands.history import file_versions
    from runclerk.commands.session import Session

    with Session() as session:
        return file_versions.rows(session, *file_versions.run_and_file(session, run, file))

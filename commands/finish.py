"""`run finish`: ends runs as completed, failed or abandoned, and leaves their age as it was."""

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from runclerk.commands import edit_run
from runclerk.commands.find_run import find_run
from runclerk.commands.runs import look_at_runs
from runclerk.commands.session import Session
from runclerk.engine.workspace import Workspace
from runclerk.model.context import RunContext
from runclerk.schemas.errors import RunclerkError


class Finished(NamedTuple):
    """The outcome of finishing one run."""

    path: str
    status: str = ""
    waiting: str | None = None
    error: RunclerkError | None = None


def choose(
    session: Session, names: Sequence[str], older_than: float | None
) -> dict[Workspace, list[str]]:
    """Return the named runs, by workspace.

    With an age, a name may be a root too, and only unfinished runs that have been quiet that long
    are chosen.
    """
    chosen: dict[Workspace, list[str]] = {}
    roots = []
    for name in names:
        try:
            workspace, relative = find_run(session, name)
            chosen.setdefault(workspace, []).append(relative)
        except RunclerkError:
            if older_than is None or not os.path.isdir(name):
                raise
            roots.append(name)
    if older_than is None:
        return chosen
    whole = session.workspaces(roots) if roots or not names else []
    return {
        workspace: [
            run
            for run in _quiet_runs(workspace, older_than)
            if workspace in whole or run in chosen[workspace]
        ]
        for workspace in dict.fromkeys([*chosen, *whole])
    }


def _quiet_runs(workspace: Workspace, seconds: float) -> list[str]:
    look_at_runs(workspace)
    limit = workspace.clock() - seconds
    unfinished = (run for run in workspace.table.summaries() if run.life in ("active", "unknown"))
    return sorted(run.relative for run in unfinished if run.last_change <= limit)


def check_all(workspace: Workspace, runs: Sequence[str], status: str | None) -> Iterator[Finished]:
    """Yield whether `finish_all` would refuse each run, and write nothing."""
    for relative in dict.fromkeys(runs):
        try:
            edit_run.check_finish(workspace, relative, status)
            yield Finished(workspace.top.path_of(relative))
        except RunclerkError as error:
            yield Finished(workspace.top.path_of(relative), error=error)


def finish_all(
    session: Session,
    workspace: Workspace,
    runs: Sequence[str],
    status: str | None,
    older_than: float | None,
) -> Iterator[Finished]:
    """Finish each run, and yield its outcome. One run's refusal does not stop the others."""

    def edit(run: RunContext) -> None:
        if older_than is not None and run.now - run.last_change < older_than:
            raise RunclerkError("it has just been written to, so it is left as it is")
        edit_run.mark_finished(run, workspace.layout, status)

    mode = edit_run.finish_mode(workspace)
    with edit_run.editing(session, workspace) as changed:
        for relative in dict.fromkeys(runs):
            try:
                place = edit_run.change_run(workspace, relative, "marked it finished", edit, mode)
            except RunclerkError as error:
                yield Finished(workspace.top.path_of(relative), error=error)
                continue
            changed.add(place)
            record = workspace.table.records[place]
            shown = record.summary.status if record.summary else ""
            yield Finished(workspace.top.path_of(place), shown, record.reason)

"""Decides whether a folder with a moved run's id is a late write, a new run, or a collision."""

import re

from runclerk.engine.contexts import read_run
from runclerk.engine.workspace import Workspace
from runclerk.handlers.relocation import collisions, late_writes
from runclerk.handlers.relocation import job as relocation
from runclerk.model.context import RunContext
from runclerk.model.mode import Mode
from runclerk.model.run import Run


def last_moved_from(workspace: Workspace, relative: str) -> str | None:
    """Return the place of the last run that moved away from this path."""
    layout = workspace.layout
    sidecar = workspace.sidecar
    usual = None if layout.in_completed(relative) else layout.completed_path(relative)
    if usual is None:
        return None
    moved_at = {}
    for place in (usual, sidecar.metadata(layout.key(relative)).get("successor")):
        if place and workspace.top.has_folder(place):
            move = sidecar.metadata(layout.key(place)).get("move", {})
            is_unrecorded = not move and layout.live_path(place) == relative  # As in a clone.
            if (
                layout.moves_itself
                or is_unrecorded
                or (move.get("from"), move.get("to")) == (relative, place)
            ):
                moved_at[place] = move.get("at", 0)
    return max(moved_at, key=moved_at.__getitem__, default=None)


def _is_bare(run: Run) -> bool:
    """Return whether a folder has neither a narrative nor a state file."""
    is_faulty = run.state.life == "broken" and (run.findings or run.waiting)
    return (
        run.state.declared_at is None and not is_faulty and not run.folder.stat(run.narrative_name)
    )


def late_write_to(workspace: Workspace, run: Run) -> str | None:
    """If this folder is only a late write, return the place of the run that it belongs to."""
    home = last_moved_from(workspace, run.relative) if _is_bare(run) else None
    if home is None:
        return None
    if run.settings.finish_after:  # With this setting, any run may be bare.
        with read_run(workspace, home, Mode()) as moved:
            return None if _is_bare(moved) else home
    return home


def late_folder_of(workspace: Workspace, relative: str) -> str | None:
    """Return the folder of late files that have yet to join a moved run, if there is one."""
    layout = workspace.layout
    if not layout.in_completed(relative):
        return None
    unnumbered = re.sub(r"\.\d+$", "", relative)
    for other in workspace.table.namesakes(unnumbered) + workspace.table.namesakes(relative):
        if workspace.top.has_folder(other) and last_moved_from(workspace, other) == relative:
            with read_run(workspace, other, Mode()) as run:
                if late_write_to(workspace, run):
                    return other
    return None


def run_meant_by(workspace: Workspace, relative: str) -> str:
    """Return the run that this run's id stands for now: the newest, and never a late write."""
    layout = workspace.layout
    live = [
        path
        for path in (relative, *workspace.duplicates(relative))
        if not layout.in_completed(path)
    ]
    if not live:
        origin = workspace.sidecar.metadata(layout.key(relative)).get("move", {}).get("from")
        is_reused = layout.reuses_ids and origin and layout.key(origin) == layout.key(relative)
        if not is_reused:
            return relative
        return last_moved_from(workspace, str(origin)) or relative
    if len(live) > 1:
        return relative
    if last_moved_from(workspace, live[0]):
        with read_run(workspace, live[0], Mode()) as run:
            home = late_write_to(workspace, run)
            if home:
                return home
    return live[0] if layout.reuses_ids else relative


def resolve_duplicates(workspace: Workspace, run: RunContext) -> str | None:
    """Join a late write with its run, and return that run's place.

    For any other folder return None, and report a collision if its id clashes with another's.
    """
    layout = workspace.layout
    home = None
    with run.guard("join it with its run"):
        home = late_write_to(workspace, run) if run.settings.relocate else None
        if home:
            late_writes.join_when_quiet(run, layout, home)
    if home or not run.duplicates:
        return home
    moved = next(filter(layout.in_completed, (run.relative, *run.duplicates)), None)
    is_reuse = layout.reuses_ids and moved and len(run.duplicates) == 1
    if moved == run.relative:
        run.collides = not is_reuse
        if run.collides:
            run.hold(f"{run.duplicates[0]} has the same id")
    elif not is_reuse or run.state.life == "finished":
        is_over = has_failed = False
        with run.guard("compare it with its duplicate"):
            if moved:
                with read_run(workspace, moved, Mode()) as other:
                    is_over, has_failed = (
                        other.state.life != "active",
                        relocation.has_failed(other, layout),
                    )
        run.collides = not (is_reuse and is_over)
        if not is_reuse:
            collisions.report(run, run.duplicates[0], other_failed=has_failed)
        elif run.collides:  # The moved run's pass reports it.
            run.hold(f"it collides with {moved}")
    return None

"""Reads a run's state with its layout, and applies `finish_after` to a run with no status."""

from runclerk.layouts.base import Layout
from runclerk.model.run import Run
from runclerk.model.state import RunState


def _is_silent(state: RunState) -> bool:
    return state.says_nothing or state.declared_at is None


def _was_moved_here(run: Run) -> bool:
    return run.open_folder.metadata.get("move", {}).get("to") == run.relative


def read_state(run: Run, layout: Layout) -> RunState | None:
    """Return the run's state with `finish_after` applied, or None if the folder is not a run."""
    state = layout.read(run)
    if state is None or not run.settings.finish_after or not _is_silent(state) or state.untouched:
        return state
    # A run that a person or its tool put among the finished ones stays finished, whatever is
    # written to it.
    if state.life != "active" and not (state.life == "finished" and _was_moved_here(run)):
        return state
    if run.now >= run.last_change + run.settings.finish_after:
        return state._replace(status="quiet", life="finished")
    return state if state.life == "active" else state._replace(status="active", life="active")


def finishes_at(run: Run) -> float | None:
    """Return when `finish_after` will finish this run if it stays quiet, or None if it will not."""
    is_waiting = run.settings.finish_after and run.state.life == "active" and _is_silent(run.state)
    return run.last_change + run.settings.finish_after if is_waiting else None

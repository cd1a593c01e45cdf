"""Reads a run's state with its layout, and applies the rules that hold in every layout."""

from runclerk.layouts.base import Layout
from runclerk.model.run import Run
from runclerk.model.state import RunState
from runclerk.schemas.text import counted


def _is_silent(state: RunState) -> bool:
    return state.says_nothing or state.declared_at is None


def _was_moved_here(run: Run) -> bool:
    return run.open_folder.metadata.get("move", {}).get("to") == run.relative


def read_state(run: Run, layout: Layout) -> RunState | None:
    """Return the run's state, or None if the folder is not a run."""
    run.unreadable = None
    if not run.file and layout.groups_runs(run.top, run.relative, run.listing):
        return None
    state = layout.read(run)
    return state and _unless_contradicted(run, layout, _with_finish_after(run, state))


def open_work(run: Run, state: RunState) -> str:
    """Return what in the run says that it is not finished, or "" if nothing does."""
    if run.unreadable:
        return f"{run.unreadable} cannot be read"
    if state.progress and state.progress[0] < state.progress[1]:
        done, total = state.progress
        return f"only {done} of its {counted(total, 'task')} {'is' if done == 1 else 'are'} done"
    return state.why


def _unless_contradicted(run: Run, layout: Layout, state: RunState) -> RunState:
    """Keep a run open that reads as finished, but has open tasks or a file that cannot be read.

    A run that has failed, been put away, or been finished by a person is over all the same.
    """
    if state.life != "finished":
        return state
    cause = open_work(run, state)
    if not cause:
        return state
    is_over = (
        layout.condition(state.status, finished=True) == "failed"
        or layout.in_completed(run.relative)
        or state.overrules_tasks
        or run.open_folder.metadata.get("finished_by_hand")
    )
    if is_over:
        return state._replace(why="")
    has_stopped = layout.condition(state.status, finished=False) == "stopped"
    why = f"it says {state.status}, but {cause}" if state.status != "complete" else cause
    return state._replace(status="stopped" if has_stopped else "unfinished", life="active", why=why)


def _with_finish_after(run: Run, state: RunState) -> RunState:
    """Finish a run that states no status once it has been quiet for `finish_after`."""
    if not run.settings.finish_after or not _is_silent(state) or state.untouched:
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

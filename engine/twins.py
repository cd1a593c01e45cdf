"""What a pass does with a folder that has another run's id."""

from runclerk.engine.contexts import read_run
from runclerk.engine.workspace import Workspace
from runclerk.handlers import collisions, relocation, strays
from runclerk.model.context import RunContext
from runclerk.model.mode import Mode


def settle_twins(workspace: Workspace, run: RunContext, *, is_run: bool) -> str | None:
    """Report a collision; or, if the folder is only a late writer's or a second copy, return the run it belongs to."""
    layout = workspace.layout
    if not run.twins:
        return None
    if layout.in_completed(run.relative):
        run.hold(f"{run.twins[0]} has the same id")
        return None
    moved = next((twin for twin in run.twins if layout.in_completed(twin)), None)
    finished_at, has_failed = None, False
    with run.guard("compare it with its namesake"):
        if moved:
            with read_run(workspace, moved, Mode()) as other:
                finished_at, has_failed = other.state.declared_at, relocation.has_failed(other, layout)
            if run.mode.fix and collisions.remove_if_same(run, layout, moved):
                return moved
    if moved and (not is_run or (run.state.declared_at is None and run.state.life != "broken")):
        are_strays = True
        with run.guard("merge it into its run"):
            are_strays = strays.merge_strays(run, layout, moved, finished_at, could_be_run=is_run)
        if are_strays:
            return moved
    collisions.report(run, run.twins[0], other_failed=has_failed)
    return None

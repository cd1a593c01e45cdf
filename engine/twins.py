"""What a pass does with a folder that has another run's id."""

from runclerk.engine.workspace import Workspace
from runclerk.handlers import relocation
from runclerk.model.context import RunContext
from runclerk.model.mode import Mode


def settle_twins(workspace: Workspace, run: RunContext, *, is_run: bool) -> str | None:
    """Report a collision; or, if the folder holds only a late writer's files, return the run that they belong to."""
    layout = workspace.layout
    if not run.twins:
        return None
    if layout.in_completed(run.relative):
        run.hold(f"{run.twins[0]} has the same id")
        return None
    home = next((twin for twin in run.twins if layout.in_completed(twin)), None)
    if home and (not is_run or (run.state.declared_at is None and run.state.life != "broken")):
        are_strays = True
        with run.guard("merge it into its run"):
            with workspace.read_run(home, Mode()) as other:
                finished_at = other.state.declared_at
            are_strays = relocation.merge_strays(run, layout, home, finished_at)
        if are_strays:
            return home
    relocation.report_collision(run, run.twins[0])
    return None

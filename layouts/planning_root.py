"""planning-with-files with its one plan at a project's top."""

from runclerk.layouts import phases
from runclerk.layouts.builtin import SPECS
from runclerk.layouts.custom import Custom
from runclerk.model.run import Run
from runclerk.model.state import RunState, words


class PlanningRoot(Custom):
    spec = SPECS["planning-root"]

    def read(self, run: Run) -> RunState | None:
        if (state := super().read(run)) is None:
            return None
        plan = run.text(self.plan_file)
        state, found = state._replace(title=words(phases.title(plan)) or state.title), phases.read(plan)
        if not found:
            return state._replace(status="unknown", life="unknown")
        open_phases = [phase.name for phase in found if not phase.closed]
        state = state._replace(
            declared_at=run.last_change, says_nothing=False, progress=(len(found) - len(open_phases), len(found))
        )
        if open_phases:
            return state._replace(status="in_progress", phase=words(open_phases[0]))
        return state._replace(status="complete", life="finished")

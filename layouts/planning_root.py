"""planning-with-files with its one plan at a project's top."""

from runclerk.layouts.builtin import SPECS
from runclerk.layouts.custom import Custom
from runclerk.layouts.planning import plan_state
from runclerk.model.run import Run
from runclerk.model.state import RunState


class PlanningRoot(Custom):
    spec = SPECS["planning-root"]

    def read(self, run: Run) -> RunState | None:
        if (state := super().read(run)) is None:
            return None
        by_phases = plan_state(run.text(self.plan_file), run.last_change)
        return by_phases._replace(title=by_phases.title or state.title, extra=state.extra)

"""The Ralph shell loop."""

from typing import Any

from runclerk.layouts.custom import Custom
from runclerk.layouts.progress.tasks import Progress
from runclerk.layouts.specs import SPECS
from runclerk.layouts.state_fields import field_at
from runclerk.model.run import Run


class RalphLoop(Custom):
    spec = SPECS["ralph-loop"]

    def title(self, run: Run, document: Any) -> str:
        """Return the run's title, or nothing for an archived run.

        The script archives a run after prd.json was replaced, so the copy may describe the next
        one.
        """
        return "" if self.run_places.is_archived(run.relative) else super().title(run, document)

    def progress(self, run: Run, document: Any) -> Progress | None:
        """Count the stories, unless an archived run's prd.json is the next run's."""
        branch = str(field_at(document, ["branchName"])).removeprefix("ralph/")
        if self.run_places.is_archived(run.relative) and not run.relative.endswith(f"-{branch}"):
            return None
        return super().progress(run, document)

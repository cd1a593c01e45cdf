"""Get Shit Done: a phase is finished when each plan has its summary, unless its verification says otherwise."""

import re
from typing import Any

from runclerk.layouts import tasks
from runclerk.layouts.builtin import SPECS
from runclerk.layouts.custom import Custom
from runclerk.layouts.statuses import status_word
from runclerk.model import markdown
from runclerk.model.run import Run
from runclerk.model.state import RunState, words

_NUMBER = r"\d{6}-[0-9a-z]{3}-|(?:[A-Z]+-)?\d+[A-Za-z]?(?:\.\d+)*-"
_FRONT_MATTER = rb"(?s)\s*---\s*?\n(.*?)\n---"
_STATUS = rb"(?im)^status:[ \t]*[\"']?([\w-]+)"
_DRAFTS = ("-OUTLINE.md", ".pre-bounce.md")


def _status(data: bytes, *, anywhere: bool = False) -> str:
    body = markdown.split_bom(data[:65536])[1]
    front = re.match(_FRONT_MATTER, body)
    found = re.search(_STATUS, front[1] if front else body if anywhere else b"")
    return status_word(found[1].decode()) if found else ""


class Gsd(Custom):
    spec = SPECS["gsd"]

    def title(self, run: Run, document: Any) -> str:
        name = run.relative.rpartition("/")[2]
        number = re.match(_NUMBER, name)
        return words(name[number.end() if number else 0 :].replace("-", " "))

    def progress(self, run: Run, document: Any) -> tasks.Progress:
        """A superseded plan needs no summary, and a summary that says `blocked` ends nothing."""
        plans, summaries = tasks.task_files(run.listing.files, self.spec)
        return tasks.count_pairs(
            [plans[path] for path in plans if not path.endswith(_DRAFTS) and _status(run.text(path)) != "superseded"],
            [summaries[path] for path in summaries if _status(run.text(path)) != "blocked"],
        )

    def read(self, run: Run) -> RunState | None:
        state = super().read(run)
        if state is None or self.run_places.is_archived(run.relative):
            return state
        if run.relative.split("/")[-2] == "quick":
            is_summed_up = not state.progress and tasks.task_files(run.listing.files, self.spec)[1]
            return state._replace(status="complete", life="finished", says_nothing=False) if is_summed_up else state
        reports = sorted(path for path in run.listing.files if re.fullmatch(r"([^/]+-)?VERIFICATION\.md", path))
        # The phase's own report has the shortest name. Others are for one plan, or for a correction.
        verdict = _status(run.text(min(reports, key=len)), anywhere=True) if reports else ""
        if state.life == "finished" and verdict not in ("", "passed"):
            return state._replace(status=verdict, life="active")
        return state

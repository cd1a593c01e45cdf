"""The layout of Get Shit Done.

A phase is finished when each plan has its summary, unless its verification says otherwise.
"""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from runclerk.layouts.custom import Custom
from runclerk.layouts.places import find_workspaces
from runclerk.layouts.progress import tasks
from runclerk.layouts.specs import SPECS
from runclerk.layouts.statuses import status_word
from runclerk.layouts.tools.planning.layout import has_plans
from runclerk.model import markdown
from runclerk.model.run import Run
from runclerk.model.state import RunState, words
from runclerk.storage.folder import Folder

_NUMBER = r"\d{6}-[0-9a-z]{3}-|(?:[A-Z]+-)?\d+[A-Za-z]?(?:\.\d+)*-"
_FRONT_MATTER = rb"(?s)\s*---\s*?\n(.*?)\n---"
_STATUS = rb"(?im)^status:[ \t]*[\"']?([\w-]+)"
_DRAFTS = ("-OUTLINE.md", ".pre-bounce.md")
_PLAN_NUMBER = r"\d+[A-Za-z]?(?: \d+[A-Za-z]?)+\b"
_EARLY_SIGNS = ("codebase", "phases", "PROJECT.md", "STATE.md", "ROADMAP.md", "config.json")
"""GSD fills .planning over many minutes, and may stop after mapping the code."""


def _by_number(names: list[str], others: list[str]) -> list[str]:
    """Return the names, with each one that has no match in `others` cut to its number.

    `04-01-login-PLAN.md` is ended by `04-01-SUMMARY.md`.
    """
    shortened = []
    for name in names:
        number = re.match(_PLAN_NUMBER, name)
        shortened.append(number[0] if number and name not in others else name)
    return shortened


def _status(data: bytes, *, anywhere: bool = False) -> str:
    """Return the status in a file's front matter; with `anywhere`, in a file that has none."""
    body = markdown.split_bom(data[:65536])[1]
    front = re.match(_FRONT_MATTER, body)
    if front:
        found = re.search(_STATUS, front[1])
    elif anywhere:
        found = re.search(_STATUS, body)
    else:
        found = None
    return status_word(found[1].decode()) if found else ""


class Gsd(Custom):
    spec = SPECS["gsd"]
    _early_spec = replace(spec, signs=_EARLY_SIGNS)

    def find(self, root: Folder, *, thorough: bool) -> Iterable[str]:
        """Return GSD's workspaces. One early sign is enough where there are no other plans."""
        early = find_workspaces(root, self._early_spec)
        if not early:
            return []
        certain = find_workspaces(root, self.spec)
        return certain or [path for path in early if not has_plans(root, path)]

    def title(self, run: Run, document: Any) -> str:
        name = run.relative.rpartition("/")[2]
        number = re.match(_NUMBER, name)
        return words(name[number.end() if number else 0 :].replace("-", " "))

    def progress(self, run: Run, document: Any) -> tasks.Progress:
        """Count the plans that have a summary, and all plans.

        A superseded plan needs no summary, and a summary that says `blocked` ends nothing.
        """
        plans, summaries = tasks.task_files(run.listing.files, self.spec)
        due = [
            plans[path]
            for path in plans
            if not path.endswith(_DRAFTS) and _status(run.text(path)) != "superseded"
        ]
        ends = [summaries[path] for path in summaries if _status(run.text(path)) != "blocked"]
        return tasks.count_pairs(_by_number(due, ends), _by_number(ends, due))

    def read(self, run: Run) -> RunState | None:
        state = super().read(run)
        if state is None or self.run_places.is_archived(run.relative):
            return state
        if run.relative.split("/")[-2] == "quick":
            is_summed_up = not state.progress and tasks.task_files(run.listing.files, self.spec)[1]
            if is_summed_up:
                return state._replace(status="complete", life="finished", says_nothing=False)
            return state
        reports = sorted(
            path for path in run.listing.files if re.fullmatch(r"([^/]+-)?VERIFICATION\.md", path)
        )
        # The phase's own report has the shortest name. Others are for one plan, or for a
        # correction.
        verdict = _status(run.text(min(reports, key=len)), anywhere=True) if reports else ""
        if state.life == "finished" and verdict not in ("", "passed"):
            return state._replace(status=verdict, life="active")
        return state

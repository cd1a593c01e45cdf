"""The layout of Get Shit Done.

A phase is finished when each plan has its summary, and its verification has passed. Where it has
no verification, the roadmap decides.
"""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from runclerk.layouts.custom import Custom
from runclerk.layouts.places import Look, find_workspaces, has_signs
from runclerk.layouts.progress import tasks
from runclerk.layouts.specs import SPECS
from runclerk.layouts.statuses import status_word
from runclerk.layouts.tools.gsd import roadmap
from runclerk.layouts.tools.planning.layout import gsd_projects, has_plans
from runclerk.model.context import PassContext
from runclerk.model.run import Run
from runclerk.model.state import RunState, words
from runclerk.storage.folder import Folder, joined

_NUMBER = r"\d{6}-[0-9a-z]{3}-|(?:[A-Z]+-)?\d+[A-Za-z]?(?:\.\d+)*-"
_FRONT_MATTER = rb"(?s)\s*---\s*?\n(.*?)\n---"
_STATUS = rb"(?im)^[-*> ]*status\**:[^\w\n]*([\w-]+)"
_REPORT = re.compile(r"([^/]+-)?VERIFICATION\.md", re.IGNORECASE)
_PASSED = ("passed", "complete", "completed")
_NOT_DONE = ("blocked", "halted")
_ROADMAP = "ROADMAP.md"
_DRAFTS = ("-outline.md", ".pre-bounce.md")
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
    body = data[:65536]
    front = re.match(_FRONT_MATTER, body)
    if front:
        found = re.search(_STATUS, front[1])
    elif anywhere:
        found = re.search(_STATUS, body)
    else:
        found = None
    return status_word(found[1].decode()) if found else ""


def _verdict(run: Run) -> str | None:
    """Return the status that the run's verification gives, or None if it has no such file."""
    reports = sorted(filter(_REPORT.fullmatch, run.listing.files))
    if not reports:
        return None
    # The phase's own report has the shortest name. Others are for one plan, or for a correction.
    return _status(run.markdown(min(reports, key=len)), anywhere=True)


def _closed_phases(context: PassContext, home: str) -> frozenset[str]:
    """Return the numbers of the closed phases, by the roadmaps in this folder."""
    top = context.top
    archive = joined(home, "milestones")
    paths = [top.spelled(joined(home, _ROADMAP))]
    paths += [f"{archive}/{name}" for name in top.names(archive) if name.endswith(_ROADMAP)]
    current, *shipped = (context.as_utf8(path, top.read_bytes(path)) for path in paths)
    return roadmap.closed_phases(current, shipped)


class Gsd(Custom):
    spec = SPECS["gsd"]
    _early_spec = replace(spec, signs=_EARLY_SIGNS)
    _unsigned_spec = replace(spec, signs=())

    def __init__(self) -> None:
        super().__init__()
        self._closed: dict[str, frozenset[str]] = {}
        """By folder of phases, the numbers of those that the roadmap beside it has closed."""

    def survey(self, context: PassContext, look: Look) -> list[str]:
        containers = super().survey(context, look)
        closed = {}
        for container in containers:
            home, _, name = container.rpartition("/")
            if name.lower() == "phases":
                with context.guard("read it", _ROADMAP, reading=True):
                    closed[container] = _closed_phases(context, home or ".")
        self._closed = closed
        return containers

    def notices(self, folder: str, name: str) -> bool:
        return name.lower().endswith(_ROADMAP.lower())

    def context(self) -> object:
        return {container: sorted(numbers) for container, numbers in self._closed.items()}

    def find(self, root: Folder, *, thorough: bool) -> Iterable[str]:
        """Return GSD's workspaces. One early sign is enough where there are no other plans."""
        certain = find_workspaces(root, self.spec)
        return certain or [
            path
            for path in find_workspaces(root, self._unsigned_spec)
            if (has_signs(root, path, self._early_spec) or gsd_projects(root, path))
            and not has_plans(root, path)
        ]

    def title(self, run: Run, document: Any) -> str:
        name = run.relative.rpartition("/")[2]
        number = re.match(_NUMBER, name)
        return words(name[number.end() if number else 0 :].replace("-", " "))

    def progress(self, run: Run, document: Any) -> tasks.Progress:
        """Count the plans that have a summary, and all plans.

        A superseded plan needs no summary, and a summary that is blocked or halted ends nothing.
        """
        plans, summaries = tasks.task_files(run.listing.files, self.spec)
        due = [
            plans[path]
            for path in plans
            if not path.lower().endswith(_DRAFTS) and _status(run.markdown(path)) != "superseded"
        ]
        ends = [
            summaries[path] for path in summaries if _status(run.markdown(path)) not in _NOT_DONE
        ]
        return tasks.count_pairs(_by_number(due, ends), _by_number(ends, due))

    def read(self, run: Run) -> RunState | None:
        state = super().read(run)
        if state is None or self.run_places.is_archived(run.relative):
            return state
        container, _, name = run.relative.rpartition("/")
        summaries = tasks.task_files(run.listing.files, self.spec)[1]
        statuses = [_status(run.markdown(path)) for path in summaries]
        stopped = next((status for status in statuses if status in _NOT_DONE), None)
        has_open_plans = state.progress is not None and state.life != "finished"
        if stopped or has_open_plans:
            return state._replace(status=stopped or state.status, life="active")
        verdict = _verdict(run)
        if verdict is None and container.lower().endswith("quick"):
            is_done = bool(summaries)
        elif verdict is None:
            is_done = roadmap.number_of(name) in self._closed.get(container, ())
        else:
            is_done = verdict in _PASSED
        if is_done:
            declared_at = run.last_change
            return state._replace(
                status="complete", life="finished", says_nothing=False, declared_at=declared_at
            )
        if verdict is None and not summaries:
            return state
        why = (
            f"its verification says {verdict}" if verdict else "it has no verification that passed"
        )
        return state._replace(status=verdict or "unverified", life="active", why=why)

"""Any folder of runs, with an optional run.json or DONE file in each."""

import dataclasses
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import Any

from runclerk.layouts.base import Layout, set_fields
from runclerk.layouts.places import Look
from runclerk.layouts.progress import phases
from runclerk.layouts.projects import PROJECT_FILES, is_home
from runclerk.layouts.specs import SPECS
from runclerk.layouts.statuses import status_word
from runclerk.model import markdown
from runclerk.model.context import PassContext, RunContext
from runclerk.model.run import Run
from runclerk.model.state import RunState, words
from runclerk.schemas.errors import Busy, Problem, RunclerkError, Withheld
from runclerk.schemas.text import command, timestamp
from runclerk.storage import documents
from runclerk.storage.folder import MIB, Folder, changed_at, joined
from runclerk.storage.listing import SIDECAR
from runclerk.storage.writes import deletion, moves, replace

_STATE = str(SPECS["plain"].state_file)
_MARKER = str(SPECS["plain"].marker_file)
_PROBE_LIMIT = 200
_BY_ITS_PLAN = "complete"


def remove_marker(run: RunContext, marker: str) -> None:
    """Take away a file that marks a run as finished.

    If it holds text, or may yet, it is renamed instead of deleted.
    """
    marker = run.spelled(marker)
    seen = deletion.look(run.folder, marker)
    if not any(status.st_size for status in seen.statuses()):
        with suppress(Busy, Problem):  # `command > DONE` is empty until the command prints.
            run.open_folder.require_visible_writers()
            deletion.delete(run.open_folder, seen)
            return
    moves.move(run.folder, marker, f"{marker}.until-{timestamp(run.now).replace(':', '')}")


def _keys(document: dict[str, Any]) -> dict[str, str]:
    return {key.strip().lower(): key for key in document}


def _progress_of_plan(run: Run) -> tuple[int, int] | None:
    """Return the progress of the run's plan, unless no part of that has a box or a status."""
    plan = run.markdown(Plain.plan_file)
    return _count_phases(plan) if 0 < len(plan) <= MIB else None


@lru_cache(maxsize=8)
def _count_phases(plan: bytes) -> tuple[int, int] | None:
    marks = [phase.closed for phase in phases.read(plan)]
    is_marked = any(mark is not None for mark in marks)
    return (marks.count(True), len(marks)) if is_marked else None


def _title_of_plan(run: Run) -> str:
    """Return the plan's title, for a run whose narrative does not begin with one."""
    if run.mtime_of(Plain.plan_file) is None or markdown.title(run.text()):
        return ""
    return words(phases.title(run.markdown(Plain.plan_file)))


class Plain(Layout):
    spec = SPECS["plain"]
    reuses_ids = True
    has_groups = True

    def __init__(self) -> None:
        self._live = "."

    def objection(self, root: Folder) -> str | None:
        """Return why this root must not be assumed to be a folder of runs, or None if it may be."""
        if is_home(root.path):
            return "it is a home folder or /"
        mark = next(filter(root.has_file, (_STATE, f".state/{_STATE}")), None)
        if mark:
            return f"it holds {mark}, so it looks like one run and not a folder of runs"
        for name in root.subfolders():
            with suppress(PermissionError):
                if not name.startswith(".") and root.has_folder(f"{name}/{SIDECAR}"):
                    return f"its folder {name} is a workspace already"
        for folder in (".", *self.runs_in(root)):
            try:
                marks = PROJECT_FILES.intersection(root.names(folder))
            except PermissionError:
                continue
            if marks:
                return (
                    f"it holds {joined(folder, min(marks))}, "
                    "so it looks like a project and not a folder of runs"
                )
        return None

    def runs_in(self, root: Folder) -> Iterator[str]:
        """Yield the folders that would be runs."""
        top = root.subfolders()
        yield from (name for name in top if self.is_run_name(".", name))
        for container in self.run_places.containers(
            lambda folder: top if folder == "." else root.subfolders(folder)
        ):
            names = root.subfolders(container) if container in top else ()
            yield from (
                joined(container, name) for name in names if self.is_run_name(container, name)
            )

    def has_own_marks(self, root: Folder) -> bool:
        """Return whether a run here has one of this layout's state files.

        The layout is then more than a fallback.
        """
        for run in islice(self.runs_in(root), _PROBE_LIMIT):
            with suppress(PermissionError):
                # jj-flow 1.0 has a run.json too.
                if "RALPH-" not in run and any(
                    root.has_file(f"{run}/{name}") for name in self.state_files
                ):
                    return True
        return False

    def survey(self, context: PassContext, look: Look) -> list[str]:
        spelled = {name.lower(): name for name in look(".")}
        self._live = next((spelled[name] for name in ("tasks", "active") if name in spelled), ".")
        return super().survey(context, look)

    def live_path(self, relative: str) -> str:
        if self.run_places.is_in_group(relative):
            return relative
        return joined(self._live, self.key(relative))

    def read(self, run: Run) -> RunState:
        fields: dict[str, Any] = {}
        declared_at = run.mtime_of(_MARKER)
        stated_at = None
        loaded = run.load(_STATE)
        if loaded:
            document, content = loaded
            if not isinstance(document, dict):
                run.check(_STATE, document, "plain-run")
            fields = {word: document[key] for word, key in _keys(document).items()}
            # Beside a status, `state` may mean anything.
            key = "state" if fields.get("status") is None else "status"
            fields["status"] = fields.get(key)
            if not isinstance(fields["status"], str | None):  # The validator is slow to import.
                run.check(_STATE, {key: fields["status"]}, "plain-run")
            stated_at = changed_at(content.status)
            declared_at = max(declared_at or 0, stated_at)
        status = status_word(fields.get("status"))
        is_marked = self.marker_holds(run, status, stated_at)
        says_nothing = not (status or is_marked)
        is_put_away = self.in_completed(run.relative) or self.is_shelved(run.relative)
        status, life = self.life_of(status, is_marked=is_marked or (says_nothing and is_put_away))
        progress = _progress_of_plan(run)
        if says_nothing and life == "active" and progress and progress[0] == progress[1]:
            status = _BY_ITS_PLAN
            life = "finished"
            says_nothing = False
        return RunState(
            "unknown" if life == "unknown" else status,
            life,
            words(fields.get("title")) or _title_of_plan(run),
            words(fields.get("phase")),
            declared_at,
            progress=progress,
            says_nothing=says_nothing,
            reason=words(fields.get("reason")),
        )

    def refuses_move(self, run: RunContext) -> str | None:
        if run.state.declared_at is None and run.state.status == _BY_ITS_PLAN:
            remedy = command("run", "finish", run.path)
            raise Withheld(f"only its plan says that it has finished; {remedy} moves it")
        return None

    def finish(self, run: RunContext) -> None:
        self._declare(run, "completed")

    def finish_as(self, run: RunContext, status: str) -> None:
        self._declare(run, status)

    def reopen(self, run: RunContext) -> None:
        self._declare(run, "running")
        remove_marker(run, _MARKER)

    def _declare(self, run: RunContext, status: str) -> None:
        loaded = run.load(_STATE)
        if loaded:
            keys = _keys(loaded[0])
            set_fields(
                run, _STATE, {(keys.get("status") or keys.get("state") or "status",): status}
            )
        else:
            replace.create(run.open_folder, _STATE, documents.pretty({"status": status}))


class ObservedPlain(Plain):
    """A `runs/` that the search found, whose runs have only `run.json`.

    It is only observed, since experiment trackers write that file too.
    """

    spec = dataclasses.replace(
        Plain.spec, name="plain-observed", variant_of=Plain.name, observed=True
    )

    @staticmethod
    def explanation(workspace: str) -> str:
        """Return the message that says why the workspace is only observed, and what to do."""
        remedy = command("add", workspace)
        return (
            "this folder is only observed, since no run in it has progress.md or DONE; "
            f"{remedy} has it tidied"
        )

    def check_finish(self, run: RunContext, status: str) -> None:
        raise RunclerkError(self.explanation(run.top.path))

    def _declare(self, run: RunContext, status: str) -> None:
        self.check_finish(run, status)

"""A layout that is all data.

It comes from a `[layouts.NAME]` table of the settings, or is a built-in one that needs no code.
"""

import os
from typing import Any, Literal

from runclerk.layouts import state_fields
from runclerk.layouts.base import Layout, set_fields
from runclerk.layouts.progress import tasks
from runclerk.layouts.projects import project_around
from runclerk.layouts.statuses import ACTIVE, status_word
from runclerk.layouts.tools.plain.layout import remove_marker
from runclerk.model.context import RunContext
from runclerk.model.run import Run
from runclerk.model.state import Life, RunState, words
from runclerk.schemas.errors import Problem, RunclerkError
from runclerk.schemas.layout_spec import LayoutSpec
from runclerk.storage.folder import changed_at
from runclerk.storage.writes import replace


def _field(document: Any, dotted: str | Literal[False]) -> Any:
    return state_fields.field_at(document, dotted.split(".")) if dotted else None


class Custom(Layout):
    """A layout that reads, finishes and reopens runs as its spec says."""

    def __init__(self, shape: LayoutSpec | None = None) -> None:
        """Take `shape` as this instance's `spec`. A subclass that sets `spec` can omit it."""
        if shape:
            self.spec = shape

    @property
    def place(self) -> str | None:
        """Where its workspace lies in a root."""
        return " or ".join(self.spec.places) or None

    def defaults(self) -> dict[str, Any]:
        # In a single-run folder the overview would be one of the run's own artifacts.
        return {"overview": not self.is_single_run, **super().defaults()}

    def is_output(self, path: str) -> bool:
        patterns = self.spec.output_patterns
        return self.matches_output(path, patterns) if patterns else super().is_output(path)

    def read(self, run: Run) -> RunState | None:
        spec = self.spec
        document = None
        if spec.run_files and run.mtime_of(spec.run_files[0]) is None:
            return None
        declared_at = marked_at = run.mtime_of(spec.marker_file) if spec.marker_file else None
        if spec.state_file and (loaded := run.load(spec.state_file)):
            document = loaded[0]
            if not isinstance(document, dict) or isinstance(
                _field(document, spec.state_field), dict | list
            ):
                message = f"field {spec.state_field}: it should be a word in a table of fields"
                raise self._bad_state(run, message, "state_field")
            declared_at = max(declared_at or 0, changed_at(loaded[1].status))
        status = status_word(_field(document, spec.state_field))
        progress = self.progress(run, document)
        if progress and progress[1]:
            declared_at = declared_at or run.last_change
        else:
            progress = None
        says_nothing = not (status or marked_at or progress)
        is_marked = bool(marked_at) or (says_nothing and self._was_shelved(run))
        life: Life
        if self.run_places.is_archived(run.relative):
            status = "archived"
            life = "finished"
            says_nothing = False
        elif not (status or is_marked) and progress and progress[0] == progress[1]:
            status = "complete"
            life = "finished"
        else:
            status, life = self.life_of(status, is_marked=is_marked)
        extra = (("id", os.path.basename(run.top.path)),) if run.relative == "." else ()
        title = self.title(run, document)
        if spec.observed and not title:  # A tool's one folder is known by its project.
            folder = project_around(run.top.path, spec) if run.relative == "." else run.relative
            title = words(os.path.basename(folder))
        return RunState(
            status,
            life,
            title,
            "",
            declared_at,
            extra,
            progress=progress,
            says_nothing=says_nothing,
        )

    def title(self, run: Run, document: Any) -> str:
        """Return the run's title. `document` is what the state file holds, or None."""
        spec = self.spec
        heading = ""
        if spec.title_file:
            heading = tasks.title_in(tasks.markdown_of(run, spec.title_file), spec)
        return heading or words(_field(document, spec.title_field))

    def progress(self, run: Run, document: Any) -> tasks.Progress | None:
        """Return how many of the run's tasks are done and their total, or None if unknown."""
        spec = self.spec
        if spec.tasks_file:
            return tasks.count_boxes(tasks.markdown_of(run, spec.tasks_file), spec)
        if spec.tasks_field and document is not None:
            counts = tasks.count_items(document, spec.tasks_field, self.finished_words)
            if counts:
                return counts
            if not self.run_places.is_archived(run.relative):
                raise self._bad_state(run, f"it has no list for {spec.tasks_field}", "tasks_field")
        if spec.task_files:
            return tasks.count_pairs(
                *(found.values() for found in tasks.task_files(run.listing.files, spec))
            )
        return None

    def plan_of(self, run: Run) -> str:
        plans, ends = tasks.task_files(sorted(run.listing.files), self.spec)
        open_plans = (path for path, name in plans.items() if name not in ends.values())
        return next(open_plans, max(plans, default=self.plan_file))

    def _bad_state(self, run: Run, message: str, key: str) -> Problem:
        fix = f"Correct the file, or {key} under [layouts.{self.name}]."
        return Problem("bad-state", run.folder.path_of(self.spec.state_file or "."), message, fix)

    def _was_shelved(self, run: Run) -> bool:
        """Return whether a run that states no status is finished because of where it lies.

        A run that has lost its marker is not.
        """
        lost_marker = (
            self.spec.marker_file
            and run.open_folder.metadata.get("move", {}).get("to") == run.relative
        )
        return self.in_completed(run.relative) and not (lost_marker or run.mode.force_move)

    def check_finish(self, run: RunContext, status: str) -> None:
        spec = self.spec
        if status != "completed":
            if spec.observed or not spec.state_file:
                super().finish_as(run, status)
            if status not in self.finished_words:
                raise RunclerkError(
                    f'"{status}" is not among the finished_values or failed_values of {self.name}'
                )
        elif spec.observed:
            super().finish(run)
        elif spec.marker_file and not (spec.state_file and run.state.life == "finished"):
            return
        elif not spec.state_file:
            raise RunclerkError(
                f"the {self.name} layout has no state_file or marker_file "
                "in which to mark it finished"
            )
        self._declaration(run, self._spelling(status))

    def finish(self, run: RunContext) -> None:
        if run.state.life == "finished":
            return
        self.check_finish(run, "completed")
        if self.spec.marker_file:
            replace.create(run.open_folder, self.spec.marker_file, b"")
        else:
            set_fields(run, *self._declaration(run, self._spelling("completed")))

    def finish_as(self, run: RunContext, status: str) -> None:
        if status == "completed" and not (self.spec.state_file and run.state.life == "finished"):
            self.finish(run)
        else:
            self.check_finish(run, status)
            set_fields(run, *self._declaration(run, self._spelling(status)))

    def _spelling(self, status: str) -> str:
        """Return the tool's own word for a status."""
        if status == "completed":
            return next(iter(self.spec.finished_values), status)
        values = (*self.spec.failed_values, *self.spec.finished_values)
        return next((value for value in values if status_word(value) == status), status)

    def reopen(self, run: RunContext) -> None:
        if self.spec.observed or self.run_places.is_archived(run.relative):
            raise RunclerkError(
                f"in the {self.shown_name} layout only the tool that owns a run can reopen it"
            )
        if self.spec.state_file and self._status_on_file(run):
            status = next(iter(self.spec.active_values), min(ACTIVE - self.finished_words))
            set_fields(run, *self._declaration(run, status))
        if self.spec.marker_file:
            remove_marker(run, self.spec.marker_file)

    def _status_on_file(self, run: Run) -> bool:
        document = run.load_table(self.spec.state_file or "")
        return status_word(_field(document, self.spec.state_field)) in self.finished_words

    def _declaration(self, run: Run, status: str) -> tuple[str, dict[tuple[str, ...], object]]:
        """Return the file and the field value that declare this status.

        Raise RunclerkError if runclerk cannot edit them.
        """
        path = self.spec.state_file
        dotted = self.spec.state_field
        current = _field(run.load_table(path), dotted) if path else None
        if not path or not dotted or not path.lower().endswith(".json") or current is None:
            where = f"{dotted} in {path}" if path else "its state"
            raise RunclerkError(
                "runclerk edits only an existing field of a JSON file; "
                f'set {where} to "{status}" by hand'
            )
        value: object = status
        if isinstance(current, bool):  # The tool that owns the file expects the same type back.
            value = not current
        elif isinstance(current, int) and status.removeprefix("-").isdecimal():
            value = int(status)
        return path, {tuple(dotted.split(".")): value}

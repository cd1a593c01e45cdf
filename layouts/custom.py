"""A layout that is all data.

It comes from a `[layouts.NAME]` table of the settings, or is a built-in one that needs no code.
"""

import os
import re
from typing import Any, Literal

from runclerk.layouts import state_fields
from runclerk.layouts.base import Layout, set_fields
from runclerk.layouts.progress import tasks
from runclerk.layouts.projects import project_around
from runclerk.layouts.statuses import ACTIVE, FAILED, FINISHED, status_word
from runclerk.layouts.tools.plain.layout import remove_marker
from runclerk.model import markdown
from runclerk.model.context import RunContext
from runclerk.model.run import Run
from runclerk.model.state import Life, RunState, words
from runclerk.schemas.errors import Problem, RunclerkError
from runclerk.schemas.layout_spec import LayoutSpec
from runclerk.storage import documents
from runclerk.storage.folder import changed_at
from runclerk.storage.writes import replace

_SAYS_IN_PROGRESS = re.compile(rb"(?im)^[>* ]*status[:* ]+[^\w\n]*in.progress")
_DOCUMENTS = (".json", ".yaml", ".yml", ".toml")


def _field(document: Any, dotted: str | Literal[False]) -> Any:
    return state_fields.field_at(document, dotted.split(".")) if dotted else None


class Custom(Layout):
    """A layout that reads, finishes and reopens runs as its spec says."""

    has_groups = True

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
        needed = () if run.file else spec.run_files[:1] or spec.run_signs
        if needed and not any(run.mtime_of(name) is not None for name in needed):
            return None
        document, stated_at = self._document(run)
        status = status_word(_field(document, spec.state_field))
        marked_at = run.mtime_of(spec.marker_file) if spec.marker_file else None
        declared_at = max(filter(None, (marked_at, stated_at)), default=None)
        progress = self.progress(run, document)
        # Many tools that write a plan as one file never tick its boxes.
        if progress and progress[1] and (progress[0] or not run.file):
            declared_at = declared_at or run.last_change
        else:
            progress = None
        says_nothing = not (status or marked_at or progress)
        is_marked = self.marker_holds(run, status, stated_at)
        is_marked = is_marked or (says_nothing and self._was_shelved(run))
        is_all_done = progress is not None and progress[0] == progress[1]
        life: Life
        if self.run_places.is_archived(run.relative):
            status = "archived"
            life = "finished"
            says_nothing = False
        elif is_all_done and (not (status or is_marked) or self._has_stopped(status)):
            status = status if status in self.finished_words else "complete"
            life = "finished"
        else:
            status, life = self.life_of(status, is_marked=is_marked)
        return RunState(
            status,
            life,
            self.title(run, document) or self._title_by_name(run),
            "",
            declared_at,
            (("id", str(run.id)),) if run.relative == "." or run.file else (),
            progress=progress,
            says_nothing=says_nothing,
            reason=words(_field(document, spec.reason_field)),
            why=self._other_open_work(run) if is_all_done and life == "finished" else "",
        )

    def _has_stopped(self, status: str) -> bool:
        return self.condition(status, finished=False) == "stopped"

    def _document(self, run: Run) -> tuple[Any, float | None]:
        """Return what the run's state file holds and when it was written, or two Nones.

        A Markdown file that is a run has its state in its front matter, if anywhere.
        """
        spec = self.spec
        if run.file and not run.file.lower().endswith(_DOCUMENTS):
            return self._front_matter(run, run.file), None
        name = run.file or spec.state_file
        loaded = run.load(name) if name else None
        if not loaded:
            return None, None
        document, content = loaded
        status = _field(document, spec.state_field)
        if not isinstance(document, dict) or isinstance(status, dict | list):
            message = f"field {spec.state_field}: it should be a word in a table of fields"
            raise self._bad_state(run, message, "state_field")
        return document, changed_at(content.status)

    def _front_matter(self, run: Run, name: str) -> Any:
        """Return what a Markdown file's front matter holds, or None.

        Much front matter is not strict YAML. That is a fault only if it has a status.
        """
        header = markdown.front_matter(run.markdown(name))
        try:
            return documents.parse("header.yaml", header) if header else None
        except ValueError as error:
            if b"status:" in header.lower():
                run.report("bad-state", name, f"its front matter: {error}", "Correct it.")
                run.unreadable = name
            return None

    def _title_by_name(self, run: Run) -> str:
        """Return the title of an observed run whose files give none."""
        if not self.spec.observed:
            return ""
        if run.relative == ".":  # A tool's one folder is known by its project.
            return words(os.path.basename(project_around(run.top.path, self.spec)))
        return words(run.id)

    def _markdown(self, run: Run, name: str | None) -> bytes:
        """Return the file that one of the spec's keys names, or the run's one file."""
        if run.file:
            name = None if run.file.lower().endswith(_DOCUMENTS) else run.file
        return run.markdown(name) if name else b""

    def _other_open_work(self, run: Run) -> str:
        """Return a few words on what shows open work although each task is ticked, if anything."""
        text = self._markdown(run, self.spec.tasks_file)
        if run.file and _SAYS_IN_PROGRESS.search(text[:2000]):
            return "it says that it is in progress"
        count = tasks.count_open_boxes(text, self.spec)
        name = run.file or self.spec.tasks_file
        return f"{name} has {count:,} open {'box' if count == 1 else 'boxes'}" if count else ""

    def title(self, run: Run, document: Any) -> str:
        """Return the run's title. `document` is what the state file holds, or None."""
        heading = tasks.title_in(self._markdown(run, self.spec.title_file), self.spec)
        return heading or words(_field(document, self.spec.title_field))

    def progress(self, run: Run, document: Any) -> tasks.Progress | None:
        """Return how many of the run's tasks are done and their total, or None if unknown."""
        spec = self.spec
        if spec.tasks_field and document is not None:
            done = set(map(status_word, spec.finished_values)) or FINISHED - FAILED
            counts = tasks.count_items(document, spec, done)
            if counts and (counts[1] or not run.file):
                return counts
            if not (run.file or self.run_places.is_archived(run.relative)):
                raise self._bad_state(run, f"it has no list for {spec.tasks_field}", "tasks_field")
        if spec.tasks_file or run.file:
            return tasks.count_boxes(self._markdown(run, spec.tasks_file), spec)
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
        return Problem(
            "bad-state", run.folder.path_of(run.file or self.spec.state_file or "."), message, fix
        )

    def _was_shelved(self, run: Run) -> bool:
        """Return whether a run that states no status is finished because of where it lies.

        A run that has lost its marker is not.
        """
        lost_marker = (
            self.spec.marker_file
            and run.open_folder.metadata.get("move", {}).get("to") == run.relative
        )
        is_put_away = self.in_completed(run.relative) or self.is_shelved(run.relative)
        return is_put_away and not (lost_marker or run.mode.force_move)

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
            if run.mtime_of(self.spec.marker_file):  # A newer state has overruled it.
                remove_marker(run, self.spec.marker_file)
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

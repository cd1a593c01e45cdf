"""A layout that the settings describe, under `[layouts.<name>]`."""

import os
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any

from runclerk.layouts import base
from runclerk.layouts.base import Layout, Look, set_fields
from runclerk.layouts.plain import ACTIVE, FINISHED, remove_marker, status_word
from runclerk.model.context import PassContext, RunContext
from runclerk.model.run import Run
from runclerk.model.state import Life, RunState, words
from runclerk.schemas.errors import Problem, RunclerkError
from runclerk.schemas.policy import CustomShape
from runclerk.storage import replace
from runclerk.storage.folder import Folder, changed_at, is_within, joined
from runclerk.storage.listing import IGNORED_FOLDERS


def _field(document: Any, dotted: str) -> Any:
    return base.field_at(document, dotted.split("."))


class Custom(Layout):
    def __init__(self, shape: CustomShape) -> None:
        self.name, self._shape = shape.name, shape
        self.is_single_run = shape.runs == "."
        self.state_files = tuple(path for path in (shape.state_file, shape.marker_file) if path)
        self._finished = {status_word(value) for value in shape.finished_values} or FINISHED
        self._active = {status_word(value) for value in shape.active_values}
        *parents, self._run_pattern = shape.runs.split("/")
        # `jobs/*/runs/*` has a base (`jobs/*`) in which the live folder (`runs`) and the completed one lie.
        self._depth = max((index + 1 for index, part in enumerate(parents) if set(part) & set("*?[")), default=0)
        self._base, self._live = "/".join(parents[: self._depth]) or ".", "/".join(parents[self._depth :])

    def find(self, root: Folder, *, thorough: bool) -> Iterable[str]:
        workspace = self._shape.workspace
        if not workspace:
            return ()
        parts, tail = workspace.split("/"), root.path.split("/")[-workspace.count("/") - 1 :]
        is_named = len(tail) == len(parts) and parts[-1] != "*" and all(map(base.name_matches, tail, parts))
        return base.glob_folders(root.subfolders, workspace) or (["."] if is_named else [])

    @property
    def place(self) -> str | None:
        """Where the settings say that its workspace lies in a root."""
        return self._shape.workspace

    def survey(self, context: PassContext, look: Look) -> list[str]:
        if self.is_single_run:
            return []
        places = [self._live, *([self._shape.completed_folder] if self._shape.completed_folder else [])]
        patterns = ["/".join(part for part in (self._base, place) if part not in ("", ".")) for place in places]
        return [folder for pattern in patterns for folder in base.glob_folders(look, pattern or ".")]

    def is_run_name(self, container: str, name: str) -> bool:
        below = "/".join(joined(container, name).split("/")[self._depth :])
        places = self._shape.completed_folder or "", self._live
        in_the_way = any(is_within(place, below) for place in places)
        return base.name_matches(name, self._run_pattern) and not in_the_way and name not in IGNORED_FOLDERS

    def defaults(self) -> dict[str, Any]:
        # In a single-run folder the overview would be one of the run's own artifacts.
        return {"overview": not self.is_single_run}

    def _placed(self, relative: str, place: str) -> str:
        parts = relative.split("/")
        return "/".join([*parts[: self._depth], *([place] if place else []), parts[-1]])

    def key(self, relative: str) -> str:
        return self._placed(relative, "")

    def in_completed(self, relative: str) -> bool:
        return relative == self.completed_path(relative)

    def completed_path(self, relative: str) -> str | None:
        return self._placed(relative, self._shape.completed_folder) if self._shape.completed_folder else None

    def live_path(self, relative: str) -> str:
        return self._placed(relative, self._live)

    def is_output(self, path: str) -> bool:
        if not self._shape.output_patterns:
            return super().is_output(path)
        names = (path, os.path.basename(path))
        matched = any(fnmatchcase(name, pattern) for pattern in self._shape.output_patterns for name in names)
        return matched and not (self.is_state(path) or path.endswith((".md", ".gz")) or path.startswith(".state/"))

    def read(self, run: Run) -> RunState:
        shape, status, title = self._shape, "", ""
        declared_at = marked_at = run.mtime_of(shape.marker_file) if shape.marker_file else None
        if shape.state_file and (loaded := run.load(shape.state_file)):
            value = _field(loaded[0], shape.state_field)
            if not isinstance(loaded[0], dict) or isinstance(value, dict | list):
                message = f"field {shape.state_field}: it should be a word in a table of fields"
                fix = f"Correct the file, or state_field under [layouts.{self.name}]."
                raise Problem("bad-state", run.folder.path_of(shape.state_file), message, fix)
            status, title = status_word(value), words(_field(loaded[0], shape.title_field))
            declared_at = max(declared_at or 0, changed_at(loaded[1].status))
        life: Life = "unknown"
        if status in self._finished:
            life = "finished"
        elif marked_at or (not status and self._was_shelved(run)):
            status, life = "done", "finished"
        elif not status or not self._active or status in self._active:
            life = "active"
        extra = (("id", os.path.basename(run.top.path)),) if self.is_single_run else ()
        return RunState(status or "active", life, title, "", declared_at, extra)

    def _was_shelved(self, run: Run) -> bool:
        """Whether a run that says nothing of itself is finished by its place. One that lost its marker is not."""
        lost_marker = self._shape.marker_file and run.site.memo.get("move", {}).get("to") == run.relative
        return self.in_completed(run.relative) and not (lost_marker or run.mode.force_move)

    def finish(self, run: RunContext) -> None:
        if run.state.life == "finished":
            return
        if self._shape.marker_file:
            replace.create(run.site, self._shape.marker_file, b"")
        else:
            self._declare(run, next(iter(self._shape.finished_values), "completed"))

    def reopen(self, run: RunContext) -> None:
        if self._shape.state_file and self._status_on_file(run):
            self._declare(run, next(iter(self._shape.active_values), min(ACTIVE - self._finished)))
        if self._shape.marker_file:
            remove_marker(run, self._shape.marker_file)

    def _status_on_file(self, run: Run) -> bool:
        document = run.load_table(self._shape.state_file or "")
        return status_word(_field(document, self._shape.state_field)) in self._finished

    def _declare(self, run: RunContext, status: str) -> None:
        path, dotted = self._shape.state_file, self._shape.state_field
        current = _field(run.load_table(path), dotted) if path else None
        if not path or not path.lower().endswith(".json") or current is None:
            where = f"{dotted} in {path}" if path else "its state"
            raise RunclerkError(
                f'runclerk edits only an existing field of a JSON file; set {where} to "{status}" by hand'
            )
        value: object = status
        if isinstance(current, bool):  # The tool that owns the file expects the same type back.
            value = not current
        elif isinstance(current, int) and status.removeprefix("-").isdecimal():
            value = int(status)
        set_fields(run, path, {tuple(dotted.split(".")): value})

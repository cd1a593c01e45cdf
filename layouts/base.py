"""The interface of a layout. A `LayoutSpec` gives its data; a subclass adds what data cannot say."""

import dataclasses
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase, translate
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from runclerk.layouts.event_log import EventLog as EventLog
from runclerk.layouts.overview_spec import Column as Column
from runclerk.layouts.overview_spec import Groups as Groups
from runclerk.layouts.overview_spec import OverviewSpec as OverviewSpec
from runclerk.layouts.places import Look, RunPlaces, find_workspaces
from runclerk.layouts.state_fields import set_fields as set_fields
from runclerk.layouts.statuses import FINISHED, is_among, is_failure, status_word
from runclerk.model.context import PassContext, RunContext
from runclerk.model.run import NARRATIVE, Run
from runclerk.model.state import Condition, Life, RunState, Summary
from runclerk.schemas.errors import Busy, Problem, RunclerkError
from runclerk.schemas.layout_spec import JOBS, LayoutSpec
from runclerk.storage.folder import Folder

if TYPE_CHECKING:
    from runclerk.commands.eject.plan import Plan

Value = TypeVar("Value")

_OUTPUTS = ("*.log", "*.out", "*.err", "stdout", "stderr", "stdout.txt", "stderr.txt")
_SPEC_KEYS = {
    **{
        field.name: field.name
        for field in dataclasses.fields(LayoutSpec)
        if field.name != "defaults"
    },
    "outputs": "output_patterns",
    "home": "workspace",
}
"""The key of the spec that each class attribute stands for."""


class _FromSpec(Generic[Value]):
    """An attribute of a layout, or of its class, that is read from the spec."""

    def __init__(self, read: Callable[[LayoutSpec], Value]) -> None:
        self._read = read

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, layout: "Layout | None", owner: "type[Layout]") -> Value:
        if layout is None:
            return self._read(owner.spec)
        value = self._read(layout.spec)
        vars(layout)[self._name] = value  # Passes ask for it once for each file.
        return value


def _state_files(spec: LayoutSpec) -> tuple[str, ...]:
    return tuple(filter(None, (spec.state_file, spec.marker_file, *spec.state_files)))


def _hidden_folder(spec: LayoutSpec) -> str | None:
    return next((place for place in spec.places if re.fullmatch(r"\.[^*?\[]+", place)), None)


class Prunable(NamedTuple):
    relative: str
    reason: str
    warning: str = ""
    copied: Collection[str] = ()
    """Its files whose text is elsewhere too. `prune` names the others."""


class Layout:
    """How one tool arranges its runs. All of its data is in `spec`.

    A subclass sets `spec`, or sets some of the spec's keys as class attributes.
    """

    spec = LayoutSpec("", completed_folder="completed", not_runs=("archive",))
    name = _FromSpec(lambda spec: spec.name)
    state_files = _FromSpec(_state_files)
    """Patterns. A change to these in a finished run is normal, and they are never compressed."""
    event_logs = _FromSpec(lambda spec: spec.event_logs)
    """Patterns. These do not count against quiet either."""
    outputs = _FromSpec(lambda spec: spec.output_patterns or _OUTPUTS)
    """Patterns for the names of files to compress."""
    plan_file = _FromSpec(lambda spec: spec.plan_file)
    narrative = _FromSpec(lambda spec: spec.narrative)
    home = _FromSpec(_hidden_folder)
    """The hidden folder in a project where its workspace lives. It may appear inside another workspace."""
    is_single_run = _FromSpec(lambda spec: "." in spec.run_globs)
    """Whether the workspace is itself a run."""
    folder_words: tuple[str, ...] = ()
    """Words in a folder's name, apart from "runs", that make the search look for a workspace in it."""
    home_comes_first = False
    """Whether `home` may exist before it is a workspace, so that the search has to follow its entries."""
    row_schema = "manifest"
    """The name of the JSON Schema in `schemas/` that the values which agents set on manifest rows must fit."""
    rows_have_size = True
    """False where the manifest is in the tool's own format, whose rows have no `size`."""
    leaves_link = False
    """Whether a moved run must stay reachable at its old path."""
    moves_itself = False
    """Whether the owning tool moves a run as it finishes it."""
    guards_folder_mtime = False
    """Whether the owning tool acts on a run folder's mtime, which then has to survive a crash."""
    reuses_ids = False
    """Whether a new run may take the id of one that has moved. Otherwise that is a collision."""
    finish_moves = False
    """Whether `run finish` moves a run even with relocation off."""

    def __init_subclass__(cls) -> None:
        """Put the keys that the subclass gives as attributes into its spec."""
        own = {name: value for name, value in vars(cls).items() if not hasattr(value, "__get__")}
        given = {key: own[name] for name, key in _SPEC_KEYS.items() if name in own}
        if given:
            cls.spec = dataclasses.replace(cls.spec, **given)

    @property
    def shown_name(self) -> str:
        """The tool's name, which its variants share."""
        return self.spec.variant_of or self.name

    # Finding workspaces and runs

    @cached_property
    def run_places(self) -> RunPlaces:
        return RunPlaces(self.spec)

    def find(self, root: Folder, *, thorough: bool) -> Iterable[str]:
        """This layout's workspaces in a root, as relative paths; "." is the root itself.

        `thorough` allows a costlier search, beyond the places where such a workspace usually lies.
        """
        return find_workspaces(root, self.spec)

    def expects(self, root: Folder) -> bool:
        """Whether the root looks as if such a workspace is on its way."""
        return any(
            root.path.endswith(f"/{name}") or root.has_folder(name) for name in self.spec.precursors
        )

    def survey(self, context: PassContext, look: Look) -> list[str]:
        """The folders that hold runs. Called again whenever the workspace's structure changes."""
        return self.run_places.containers(look)

    def is_run_name(self, container: str, name: str) -> bool:
        return self.run_places.is_run_name(container, name)

    def notices(self, folder: str, name: str) -> bool:
        """Whether a change to this entry, outside any run, calls for a new survey."""
        return False

    def defaults(self) -> dict[str, Any]:
        """Settings that differ from runclerk's own defaults."""
        observing = {**dict.fromkeys(JOBS, False), "stale_after": 0} if self.spec.observed else {}
        return {**observing, **self.spec.defaults}

    def context(self) -> object:
        """What the last survey learned that bears on every run. When it changes, each run gets a new pass."""
        return None

    def key(self, relative: str) -> str:
        """Return a run's identity, which is the same before and after a move."""
        return self.run_places.key(relative)

    def read(self, run: Run) -> RunState | None:
        """The run's state; None if the folder is not a run. Raises Problem for a faulty state file."""
        raise NotImplementedError

    def plan_of(self, run: Run) -> str:
        """The file that has the run's current plan."""
        return self.plan_file

    def condition(self, status: str, *, finished: bool) -> Condition | None:
        """What more a run's status says: that it is running or blocked, or that it ended badly."""
        spec = self.spec
        if is_among(status, ("blocked", *spec.blocked_values)):
            return "blocked"
        if finished:
            return "failed" if is_failure(status) or is_among(status, spec.failed_values) else None
        return "running" if is_among(status, spec.running_values) else None

    def is_running(self, status: str, *, finished: bool) -> bool:
        """Return whether the run says that it is running, or is active and says nothing more."""
        if finished:
            return False
        return (
            self.condition(status, finished=False) == "running" or status_word(status) == "active"
        )

    @cached_property
    def finished_words(self) -> set[str]:
        """The statuses that end a run, well or badly."""
        values = (*(self.spec.finished_values or FINISHED), *self.spec.failed_values)
        return set(map(status_word, values))

    def life_of(self, status: str, *, is_marked: bool) -> tuple[str, Life]:
        """Return the status to show, and what it comes to, from a run's status word and its marker."""
        if status in self.finished_words:
            return status, "finished"
        if is_marked:
            return "done", "finished"
        if not status:
            return "active", "active"
        is_active = not self.spec.active_values or is_among(status, self.spec.active_values)
        return status, "active" if is_active else "unknown"

    # Manifest and events

    def looks_like_event(self, line: str) -> bool:
        """Return whether the tool would take this line of a note for an event, whatever the grammars say."""
        return False

    def default_row(self, relative: str, path: str) -> Mapping[str, Any]:
        """Values for a new manifest row, where they can be inferred."""
        return {}

    def files_without_rows(self, run: Run) -> Mapping[str, str]:
        """Files that another file of the run stands for, each with as much of its digest as that one gives."""
        return {}

    def event_log(self, run: Run) -> EventLog | None:
        return None if self.spec.refusal("events") else EventLog()

    def update_generated_parts(self, run: RunContext, narrative: bytes) -> bytes:
        """The narrative, free of machine lines, with its generated parts brought up to date."""
        return narrative

    def is_state(self, path: str) -> bool:
        return _matches(path, self.state_files) or self.is_event_log(path)

    def is_event_log(self, path: str) -> bool:
        return _matches(path, self.event_logs)

    def is_output(self, path: str) -> bool:
        return _matches(path.rpartition("/")[2].lower(), self.outputs) and not self._is_spared(path)

    def matches_output(self, path: str, patterns: Sequence[str]) -> bool:
        """The same by globs from the settings, which are for a file's name or its path."""
        names = (path, os.path.basename(path))
        matched = any(fnmatchcase(name, pattern) for pattern in patterns for name in names)
        return matched and not (path.endswith((".md", ".gz")) or self._is_spared(path))

    def _is_spared(self, path: str) -> bool:
        is_text = path in (self.narrative, self.plan_file)
        return (
            is_text
            or path.startswith(".state/")
            or self.is_state(path)
            or _matches(path, self.spec.never_compress)
        )

    # Relocation

    def in_completed(self, relative: str) -> bool:
        """Return whether the run lies among the finished ones, or in its tool's archive."""
        return relative == self.completed_path(relative) or self.run_places.is_archived(relative)

    def completed_path(self, relative: str) -> str | None:
        """Return where the run goes when it has finished; None if this layout moves no run."""
        folder = self.spec.completed_folder
        return self.run_places.moved(relative, folder) if folder else None

    def live_path(self, relative: str) -> str:
        """Return where the run belongs while it is active."""
        return self.run_places.moved(relative, None) if self.spec.completed_folder else relative

    def refuses_move(self, run: RunContext) -> str | None:
        """Why this finished run has to stay where it is for now."""
        return None

    def after_move(self, run: RunContext, origin: str, when: float) -> None:
        """Follow-up at the new place. It is repeated after a crash, so it must be idempotent."""

    # Chores

    def run_chores(self, run: RunContext) -> None:
        """The layout's own checks and writes for a run."""

    def workspace_chores(self, context: PassContext, runs: Sequence[Summary]) -> OverviewSpec:
        """The layout's own checks and writes for the workspace."""
        english, chinese = (
            phrase.replace(NARRATIVE, self.narrative) for phrase in OverviewSpec().resume
        )
        return OverviewSpec(resume=(english, chinese))

    def note_actions(self, context: PassContext) -> None:
        """Tell the owning tool what a pass did."""

    def doctor_checks(self, context: PassContext) -> None:
        """Checks that only `doctor` makes."""

    def side_folders(self, top: Folder) -> Iterable[str]:
        """Folders that hold no runs and are not watched, whose files `doctor` searches for secrets."""
        return ()

    # Commands that a person gives: `run finish`, `run reopen`, `run archive` and `prune`

    def finish(self, run: RunContext) -> None:
        raise RunclerkError(
            f"in the {self.shown_name} layout only the tool that owns a run can finish it"
        )

    def finish_as(self, run: RunContext, status: str) -> None:
        """`status` is completed, failed, abandoned, or the word by which this run once said that it had failed."""
        if status != "completed":
            raise RunclerkError(f"in the {self.shown_name} layout a run cannot be marked {status}")
        self.finish(run)

    def check_finish(self, run: RunContext, status: str) -> None:
        """Raise what `finish_as` would, and write nothing. A layout with refusals of its own adds them here."""
        if status != "completed" and type(self).finish_as is Layout.finish_as:
            Layout.finish_as(self, run, status)
        if type(self).finish is Layout.finish:
            self.finish(run)

    def reopen(self, run: RunContext) -> None:
        raise RunclerkError(
            f"in the {self.shown_name} layout a finished run cannot be reopened; start a new one"
        )

    def archive(self, run: RunContext, commit: str | None) -> str:
        """Close the run for good, and name the file that will hold its record."""
        raise RunclerkError(
            f"the {self.shown_name} layout has no archive step; use `runclerk run finish`"
        )

    def archive_message(self, run: Run) -> str:
        """Return the message for the commit of the run's record."""
        return f"Archive {run.id}"

    def note_archive_commit(self, run: RunContext, commit: str | None) -> None:
        """Write in the run which commit holds its record."""

    def plan_eject(self, plan: "Plan") -> None:
        """Add the steps that undo this layout's own writes."""

    def prunable(self, context: PassContext, runs: Sequence[Summary]) -> Iterator[Prunable]:
        """What `prune` may delete."""
        return iter(())


class GroupedLayout(Layout):
    """A layout whose runs lie in `<group>/runs/`, and move to `<group>/completed/` leaving a link."""

    spec = LayoutSpec("")
    leaves_link = True

    @cached_property
    def run_places(self) -> RunPlaces:
        return RunPlaces(self.spec, grouped=True)

    def key(self, relative: str) -> str:
        parts = relative.split("/")
        return "/".join([*parts[:-2], parts[-1]])

    def completed_path(self, relative: str) -> str:
        group, _, name = relative.rsplit("/", 2)
        return f"{group}/{self.spec.completed_folder or 'completed'}/{name}"

    def in_completed(self, relative: str) -> bool:
        return relative.count("/") > 1 and relative == self.completed_path(relative)

    def live_path(self, relative: str) -> str:
        group, _, name = relative.rsplit("/", 2)
        return f"{group}/runs/{name}"

    def event_log(self, run: Run) -> None:
        return None


def _matches(path: str, patterns: tuple[str, ...]) -> bool:
    return any_of(patterns).match(path) is not None


@cache
def any_of(patterns: tuple[str, ...]) -> re.Pattern[str]:
    """Only a pattern with a `*` is a glob."""
    return re.compile(
        "|".join(translate(each) if "*" in each else rf"{re.escape(each)}\Z" for each in patterns)
        or "(?!)"
    )


def begins_with(folder: Folder, path: str, start: bytes) -> bool:
    try:
        with folder.open_file(path) as descriptor:
            return os.read(descriptor, len(start)) == start
    except (OSError, Problem, Busy):
        return False

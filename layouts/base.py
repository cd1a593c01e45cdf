"""The interface of a layout.

A `LayoutSpec` gives its data, and a subclass of `Layout` adds what data cannot express.
"""

import dataclasses
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase, translate
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from runclerk.layouts import groups
from runclerk.layouts.event_log import EventLog as EventLog
from runclerk.layouts.overview_spec import Column as Column
from runclerk.layouts.overview_spec import Groups as Groups
from runclerk.layouts.overview_spec import OverviewSpec as OverviewSpec
from runclerk.layouts.places import Look, RunPlaces, find_workspaces
from runclerk.layouts.state_fields import set_fields as set_fields
from runclerk.layouts.statuses import FINISHED, is_among, is_failure, status_word
from runclerk.model import waits
from runclerk.model.context import PassContext, RunContext
from runclerk.model.run import NARRATIVE, Run
from runclerk.model.state import Condition, Life, RunState, Summary
from runclerk.schemas.errors import Busy, Problem, RunclerkError
from runclerk.schemas.layout_spec import JOBS, LayoutSpec
from runclerk.storage.folder import Folder
from runclerk.storage.listing import Listing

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
    """Return the spec's first place that is a hidden path without wildcards, if any."""
    for place in spec.places:
        if re.fullmatch(r"\.[^*?\[]+", place):
            return place
    return None


class Prunable(NamedTuple):
    """A folder that `prune` may delete, and the reason why."""

    relative: str
    reason: str
    warning: str = ""
    copied: Collection[str] = ()
    """The files in it whose content also exists elsewhere. `prune` names the others."""


class Layout:
    """How one tool arranges its runs. All of its data is in `spec`.

    A subclass sets `spec`, or sets some of the spec's keys as class attributes. It overrides
    the hooks below where its tool needs more than the spec can express.
    """

    spec = LayoutSpec("", completed_folder="completed", not_runs=("archive",))
    name = _FromSpec(lambda spec: spec.name)
    state_files = _FromSpec(_state_files)
    """Patterns for state files, which may change in a finished run and are never compressed."""
    event_logs = _FromSpec(lambda spec: spec.event_logs)
    """Patterns for event logs: state files whose changes do not restart a run's quiet period."""
    outputs = _FromSpec(lambda spec: spec.output_patterns or _OUTPUTS)
    """Patterns for the names of files to compress."""
    plan_file = _FromSpec(lambda spec: spec.plan_file)
    narrative = _FromSpec(lambda spec: spec.narrative)
    home = _FromSpec(_hidden_folder)
    """The hidden folder in a project where its workspace lives.

    It may appear inside another workspace.
    """
    is_single_run = _FromSpec(lambda spec: "." in spec.run_globs)
    """Whether the workspace is itself a run."""
    folder_words: tuple[str, ...] = ()
    """Words in a folder's name, apart from "runs", that make the search look in that folder."""
    home_comes_first = False
    """Whether `home` may exist before it is a workspace, so the search must follow its entries."""
    row_schema = "manifest"
    """The name of the JSON Schema in `schemas/` for the values that agents set on manifest rows."""
    rows_have_size = True
    """False where the manifest is in the tool's own format, whose rows have no `size`."""
    has_groups = False
    """Whether people may sort its runs into folders of their own, such as `v2/`."""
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
        """The object that knows where the spec puts live, completed and archived runs."""
        return RunPlaces(self.spec)

    def find(self, root: Folder, *, thorough: bool) -> Iterable[str]:
        """Return this layout's workspaces in a root, as relative paths; "." is the root itself.

        Called whenever a folder is searched for workspaces. `thorough` allows a costlier search,
        beyond the places where such a workspace usually lies.
        """
        return find_workspaces(root, self.spec)

    def expects(self, root: Folder) -> bool:
        """Return whether the root looks as if a workspace of this layout will appear in it.

        Called when a search has found no workspace. If it is true, runclerk waits for one instead
        of taking the root itself for the workspace.
        """
        return any(
            root.path.endswith(f"/{name}") or root.has_folder(name) for name in self.spec.precursors
        )

    def survey(self, context: PassContext, look: Look) -> list[str]:
        """Return the folders that hold runs, relative to the workspace.

        Called each time the runs are listed: at first, and whenever the workspace's structure
        changes. `look` lists a folder's subfolders and watches it from then on.
        """
        return self.run_places.containers(look)

    def is_run_name(self, container: str, name: str) -> bool:
        """Return whether a folder of this name in `container` may be a run.

        Called for each subfolder of the folders that `survey` returns, and for new ones.
        """
        return self.run_places.is_run_name(container, name)

    def groups_runs(self, top: Folder, relative: str, listing: Listing | None = None) -> bool:
        """Return whether a folder with a run's name is no run, but only holds others.

        Called for each such folder when the runs are listed, and with its `listing` in a pass.
        """
        spec = self.spec
        if not self.has_groups or relative == "." or spec.task_files or spec.run_files:
            return False
        if listing and len(listing.folders) == 1:
            return False
        return groups.is_group(top, relative, self._signs_of_a_run, may_have_files=spec.observed)

    @cached_property
    def _signs_of_a_run(self) -> tuple[str, ...]:
        return groups.signs_of_a_run(self.spec)

    def is_shelved(self, relative: str) -> bool:
        """Return whether a person has put the run in a group such as `done/`."""
        return self.run_places.is_in_group(relative) and groups.is_shelved(relative)

    def notices(self, folder: str, name: str) -> bool:
        """Return whether a change to this file means that the runs must be listed again.

        Called by the daemon when a file changes in a watched folder outside any run.
        """
        return False

    def defaults(self) -> dict[str, Any]:
        """Return the settings that differ from runclerk's own defaults.

        Called when the workspace's settings are worked out. The user's settings override these.
        """
        observing = {**dict.fromkeys(JOBS, False), "stale_after": 0} if self.spec.observed else {}
        return {**observing, **self.spec.defaults}

    def context(self) -> object:
        """Return whatever `survey` last learned that affects every run.

        Called after the runs are listed. When the value changes, each run gets a new pass.
        """
        return None

    def key(self, relative: str) -> str:
        """Return a run's identity, which is the same before and after a move.

        Called whenever a run's metadata, history or queued work is looked up by its path.
        """
        return self.run_places.key(relative)

    def read(self, run: Run) -> RunState | None:
        """Return the run's state, or None if the folder is not a run.

        Called in each pass over a run, and by commands that open one. Every layout must implement
        it. Raise Problem for a faulty state file.
        """
        raise NotImplementedError

    def plan_of(self, run: Run) -> str:
        """Return the path, within the run, of the file that has its current plan.

        Called by `show`.
        """
        return self.plan_file

    def condition(self, status: str, *, finished: bool) -> Condition | None:
        """Return "running", "blocked", "stopped" or "failed" if the status says so, or else None.

        Called when a run is summarised, and before a finished run moves.
        """
        spec = self.spec
        if is_among(status, ("blocked", *spec.blocked_values)):
            return "blocked"
        if finished:
            return "failed" if is_failure(status) or is_among(status, spec.failed_values) else None
        if is_among(status, spec.stopped_values):
            return "stopped"
        return "running" if is_among(status, spec.running_values) else None

    def is_running(self, status: str, *, finished: bool) -> bool:
        """Return whether the run says that it is running, or is active and says nothing more.

        Called when a command lists runs.
        """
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
        """Return the status to show, and whether the run is active, finished or unknown.

        A helper for `read`. `is_marked` says whether the run has a marker of being finished.
        """
        if status in self.finished_words:
            return status, "finished"
        if is_marked:
            return "done", "finished"
        if not status:
            return "active", "active"
        is_active = not self.spec.active_values or is_among(status, self.spec.active_values)
        return status, "active" if is_active else "unknown"

    def marker_holds(self, run: Run, status: str, stated_at: float | None) -> bool:
        """Return whether the run has its marker file, and no newer state says that it is active.

        A helper for `read`. `stated_at` is when the state file with this status was written.
        """
        marked_at = run.mtime_of(self.spec.marker_file) if self.spec.marker_file else None
        if marked_at is None or not (status and stated_at):
            return marked_at is not None
        if self.in_completed(run.relative):
            marked_at = max(marked_at, run.open_folder.metadata.get("move", {}).get("at", 0))
        is_newer = stated_at > marked_at + waits.WRITTEN_TOGETHER
        return not (is_newer and self.life_of(status, is_marked=False)[1] == "active")

    # Manifest and events

    def looks_like_event(self, line: str) -> bool:
        """Return whether the tool would mistake this line of a note for an event.

        Called by `run note`, which refuses such a line even if no grammar matches it.
        """
        return False

    def default_row(self, relative: str, path: str) -> Mapping[str, Any]:
        """Return the values that can be inferred for the manifest row of a file.

        Called when a row is made or refreshed. `relative` is the run's path in the workspace, and
        `path` is the file's path in the run.
        """
        return {}

    def files_without_rows(self, run: Run) -> Mapping[str, str]:
        """Return the files that need no manifest row, because another file of the run lists them.

        Each maps to as much of its digest as that other file gives. Called when the manifest is
        updated, and when `doctor` verifies it.
        """
        return {}

    def event_log(self, run: Run) -> EventLog | None:
        """Return the log that the run's machine lines move to, or None if they must stay.

        Called before the narrative is tidied, and by `run note`, which needs such a log.
        """
        return None if self.spec.refusal("events") else EventLog()

    def update_generated_parts(self, run: RunContext, narrative: bytes) -> bytes:
        """Return the narrative with its generated parts brought up to date.

        Called when the narrative is tidied, with its machine lines already taken out. It may be
        called twice in a pass, and must not write the file itself.
        """
        return narrative

    def is_state(self, path: str) -> bool:
        """Return whether this path in a run is a state file or an event log.

        Called for a run's files during a pass, to tell which may change after it has finished.
        """
        return _matches(path, self.state_files) or self.is_event_log(path)

    def is_event_log(self, path: str) -> bool:
        """Return whether this path in a run is an event log.

        Called when a run's quiet period is measured, and by `show`.
        """
        return _matches(path, self.event_logs)

    def is_output(self, path: str) -> bool:
        """Return whether this path in a run is output that may be compressed.

        Called by the compression job, unless the settings give patterns of their own.
        """
        return _matches(path.rpartition("/")[2].lower(), self.outputs) and not self._is_spared(path)

    def matches_output(self, path: str, patterns: Sequence[str]) -> bool:
        """Return whether this path is output according to the given globs.

        Called in place of `is_output` when the settings give patterns. A glob may match the file's
        name or its path.
        """
        names = (path, os.path.basename(path))
        matched = any(fnmatchcase(name, pattern) for pattern in patterns for name in names)
        return matched and not (path.endswith((".md", ".gz")) or self._is_spared(path))

    def _is_spared(self, path: str) -> bool:
        """Return whether this file must never be compressed."""
        is_text = path.lower() in (self.narrative.lower(), self.plan_file.lower())
        return (
            is_text
            or path.startswith(".state/")
            or self.is_state(path)
            or _matches(path, self.spec.never_compress)
        )

    # Relocation

    def in_completed(self, relative: str) -> bool:
        """Return whether the run lies among the finished ones, or in its tool's archive.

        Called often, by most jobs and commands, so it should go by the path alone.
        """
        return relative == self.completed_path(relative) or self.run_places.is_archived(relative)

    def completed_path(self, relative: str) -> str | None:
        """Return where the run goes when it has finished, or None if this layout moves no run.

        Called when a move is planned, and by `in_completed`.
        """
        folder = self.spec.completed_folder
        if not folder or self.run_places.is_in_group(relative):  # A person chose its place.
            return None
        return self.run_places.moved(relative, folder)

    def live_path(self, relative: str) -> str:
        """Return where the run belongs while it is active.

        Called when a run is to move back out of the completed folder, or its origin is needed.
        """
        return self.run_places.moved(relative, None) if self.completed_path(relative) else relative

    def refuses_move(self, run: RunContext) -> str | None:
        """Return why this finished run has to stay where it is for now, or None if it may move.

        Called before a run moves to the completed folder.
        """
        return None

    def after_move(self, run: RunContext, origin: str, when: float) -> None:
        """Do the layout's follow-up work after a run has moved from `origin` at the time `when`.

        Called at the new place, after a move in either direction. It is repeated after a crash, so
        it must be idempotent.
        """

    # The layout's own checks and writes

    def run_chores(self, run: RunContext) -> None:
        """Make the layout's own checks and writes for a run.

        Called in a pass over a run whose state could be read, after its machine lines have moved
        and before the run itself does.
        """

    def workspace_chores(self, context: PassContext, runs: Sequence[Summary]) -> OverviewSpec:
        """Make the layout's own checks and writes for the workspace, and describe its overview.

        Called at the start of each workspace pass, with a summary of every run.
        """
        english, chinese = (
            phrase.replace(NARRATIVE, self.narrative) for phrase in OverviewSpec().resume
        )
        return OverviewSpec(resume=(english, chinese))

    def note_actions(self, context: PassContext) -> None:
        """Report to the owning tool what a pass did, which is in `context.actions`.

        Called at the end of a pass over a run, if it did anything and was not a dry run.
        """

    def doctor_checks(self, context: PassContext) -> None:
        """Make the layout's extra checks, and report their findings on `context`.

        Called only by `doctor`.
        """

    def side_folders(self, top: Folder) -> Iterable[str]:
        """Return further folders whose files should be searched for secrets.

        Called by `doctor`. These folders hold no runs and are not watched.
        """
        return ()

    # Commands that a person gives: `run finish`, `run reopen`, `run archive` and `prune`

    def finish(self, run: RunContext) -> None:
        """Mark the run as finished in the tool's own files. By default, refuse.

        Called by `finish_as` for the status "completed". With `finish_moves`, `run finish` also
        calls it when there is no status to set.
        """
        raise RunclerkError(
            f"in the {self.shown_name} layout only the tool that owns a run can finish it"
        )

    def finish_as(self, run: RunContext, status: str) -> None:
        """Mark the run as finished with the given status. By default, accept only "completed".

        Called by `run finish`. `status` is completed, failed, abandoned, or the word by which this
        run once said that it had failed.
        """
        if status != "completed":
            raise RunclerkError(f"in the {self.shown_name} layout a run cannot be marked {status}")
        self.finish(run)

    def check_finish(self, run: RunContext, status: str) -> None:
        """Raise what `finish_as` would raise, and write nothing.

        Called by `run finish` before it changes anything. A layout with refusals of its own adds
        them here.
        """
        if status != "completed" and type(self).finish_as is Layout.finish_as:
            Layout.finish_as(self, run, status)
        if type(self).finish is Layout.finish:
            self.finish(run)

    def reopen(self, run: RunContext) -> None:
        """Mark the run as active in the tool's own files. By default, refuse.

        Called by `run reopen` for a run that is not active.
        """
        raise RunclerkError(
            f"in the {self.shown_name} layout a finished run cannot be reopened; start a new one"
        )

    def archive(self, run: RunContext, commit: str | None) -> str:
        """Close the run for good, and return the path of the file that will hold its record.

        Called by `run archive`. The path is relative to the workspace, and `commit` is the
        repository's HEAD, if there is one. By default, refuse.
        """
        raise RunclerkError(
            f"the {self.shown_name} layout has no archive step; use `runclerk run finish`"
        )

    def archive_message(self, run: Run) -> str:
        """Return the message for the commit of the run's record.

        Called by `run archive` after `archive`, unless the user gave a message.
        """
        return f"Archive {run.id}"

    def note_archive_commit(self, run: RunContext, commit: str | None) -> None:
        """Write in the run which commit holds its record.

        Called by `run archive --commit` once it has made that commit.
        """

    def plan_eject(self, plan: "Plan") -> None:
        """Add the steps that undo this layout's own writes.

        Called by `eject`, after it has planned how to undo the moves and the common files.
        """

    def prunable(self, context: PassContext, runs: Sequence[Summary]) -> Iterator[Prunable]:
        """Yield the folders that may be deleted, without deleting anything.

        Called by `prune` when it makes its plan.
        """
        return iter(())


class GroupedLayout(Layout):
    """A layout whose runs move from `<group>/runs/` to `<group>/completed/`, leaving a link."""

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
        folder = self.spec.completed_folder or "completed"
        return self.run_places.as_spelled(f"{group}/{folder}/") + name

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
    """Return a regular expression that matches any of the patterns.

    Only a pattern with a `*` is a glob. Letter case does not matter.
    """
    choices = [translate(each) if "*" in each else rf"{re.escape(each)}\Z" for each in patterns]
    return re.compile("|".join(choices) or "(?!)", re.IGNORECASE)


def begins_with(folder: Folder, path: str, start: bytes) -> bool:
    """Return whether the file can be read and begins with these bytes."""
    try:
        with folder.open_file(path) as descriptor:
            return os.read(descriptor, len(start)) == start
    except (OSError, Problem, Busy):
        return False

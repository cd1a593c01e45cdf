"""The interface of a layout. A new one overrides `find` and `read`, and whatever else differs from here."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase, translate
from functools import cache
from typing import Any, NamedTuple

from runclerk.model.context import PassContext, RunContext
from runclerk.model.run import Run
from runclerk.model.state import RunState, Summary
from runclerk.schemas.errors import Busy, Problem, RunclerkError
from runclerk.storage import documents, replace
from runclerk.storage.folder import Folder, joined
from runclerk.storage.listing import IGNORED_FOLDERS

Look = Callable[[str], list[str]]
"""Lists a folder's subfolders, and watches it from then on."""
Phrase = tuple[str, str]
"""English and Chinese."""


class EventLog:
    """Where a run's machine lines go, and in what form."""

    path = ".state/events.log"
    ordered = False
    """Whether its readers need older lines first."""

    def encode(self, lines: Sequence[bytes]) -> list[bytes]:
        """One row for each line. Every line ends in a newline."""
        return list(lines)

    def merge(self, log: bytes, offset: int) -> bytes:
        """The log, with the rows that were moved into it from `offset` on in their right places."""
        return log


class Column(NamedTuple):
    cell: str
    """run, title, state, status, heading, artifacts, changed, or a key of the run's `extra`."""
    heading: Phrase


RUN = Column("run", ("Run", "运行"))
TITLE = Column("title", ("Title", "标题"))
STATE = Column("state", ("Phase / status", "阶段 / 状态"))
LATEST = Column("heading", ("Latest", "最近进展"))
ARTIFACTS = Column("artifacts", ("Artifacts", "产物"))
CHANGED = Column("changed", ("Last change", "更新"))
COLUMNS = (RUN, TITLE, STATE, LATEST, ARTIFACTS, CHANGED)


class Groups(NamedTuple):
    """A table of what runs belong to, such as missions. A run names its group in `extra`."""

    title: Phrase
    headings: Sequence[Phrase]
    rows: Sequence[tuple[str, str, Sequence[str]]]
    """Name, folder and cells."""


class OverviewSpec(NamedTuple):
    """What a layout contributes to the overview."""

    resume: Phrase = (
        "Pick a run below. Read the last 30 lines of its `progress.md`, then its `index.json` for its files.",
        "在下表选一个运行：先读其 `progress.md` 的最后 30 行，再读 `index.json` 了解全部文件。",
    )
    active: Sequence[Column] = COLUMNS
    finished: Sequence[Column] = COLUMNS
    pointers: Sequence[tuple[str, Phrase]] = (
        ("completed", ("finished runs", "已完成的运行")),
        ("archive", ("the archive", "归档")),
    )
    """Paths in the workspace; those that exist are listed."""
    groups: Groups | None = None


class Prunable(NamedTuple):
    relative: str
    reason: str
    warning: str = ""


class Layout:
    name: str
    state_files: tuple[str, ...] = ()
    """Patterns. A change to these in a finished run is normal, and they are never compressed."""
    event_logs: tuple[str, ...] = (".state/events.log", ".state/events.jsonl")
    """Patterns. These do not count against quiet either."""
    outputs: tuple[str, ...] = ("*.log", "*.out", "*.err", "stdout", "stderr", "stdout.txt", "stderr.txt")
    """Patterns for the names of files to compress."""
    plan_file = "task_plan.md"
    row_schema = "manifest"
    rows_have_size = True
    leaves_link = False
    """Whether a moved run must stay reachable at its old path."""
    moves_itself = False
    """Whether the owning tool moves a run as it finishes it."""
    guards_folder_mtime = False
    """Whether the owning tool acts on a run folder's mtime, which then has to survive a crash."""
    finish_moves = False
    """Whether `run finish` moves a run even with relocation off."""
    home: str | None = None
    """The hidden folder in a project where its workspace lives. It may appear inside another workspace."""
    is_single_run = False
    """Whether the workspace is itself its only run."""

    # Finding workspaces and runs

    def find(self, root: Folder, *, thorough: bool) -> Iterable[str]:
        """This layout's workspaces in a root, as relative paths; "." is the root itself."""
        if self.home and root.path.endswith(f"/{self.home}"):
            yield "."
        if self.home and root.has_folder(self.home):
            yield self.home

    def expects(self, root: Folder) -> bool:
        """Whether the root looks as if such a workspace is on its way."""
        return False

    def survey(self, context: PassContext, look: Look) -> list[str]:
        """The folders that hold runs. Called again whenever the workspace's structure changes."""
        return [".", "completed"]

    def is_run_name(self, container: str, name: str) -> bool:
        reserved = container == "." and name in ("completed", "archive")
        return not (reserved or name.startswith(".") or name in IGNORED_FOLDERS)

    def notices(self, folder: str, name: str) -> bool:
        """Whether a change to this entry, outside any run, calls for a new survey."""
        return False

    def defaults(self) -> dict[str, Any]:
        """Settings that differ from runclerk's own defaults."""
        return {}

    def context(self) -> object:
        """What the last survey learned that bears on every run."""
        return None

    def key(self, relative: str) -> str:
        """A run's identity, the same before and after a move."""
        return relative.rpartition("/")[2]

    def read(self, run: Run) -> RunState | None:
        """The run's state; None if the folder is not a run. Raises Problem for a faulty state file."""
        raise NotImplementedError

    # Manifest and events

    def default_row(self, relative: str, path: str) -> Mapping[str, Any]:
        """Values for a new manifest row, where they can be inferred."""
        return {}

    def event_log(self, run: Run) -> EventLog | None:
        return EventLog()

    def update_generated_parts(self, run: RunContext, narrative: bytes) -> bytes:
        """The narrative, free of machine lines, with its generated parts brought up to date."""
        return narrative

    def is_state(self, path: str) -> bool:
        return _matches(path, self.state_files) or self.is_event_log(path)

    def is_event_log(self, path: str) -> bool:
        return _matches(path, self.event_logs)

    def is_output(self, path: str) -> bool:
        matched = _matches(path.rpartition("/")[2].lower(), self.outputs)
        return matched and not path.startswith(".state/") and not self.is_state(path)

    # Relocation

    def in_completed(self, relative: str) -> bool:
        return relative.split("/")[-2:-1] == ["completed"]

    def completed_path(self, relative: str) -> str | None:
        return f"completed/{self.key(relative)}"

    def live_path(self, relative: str) -> str:
        return self.key(relative)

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
        return OverviewSpec()

    def note_actions(self, context: PassContext) -> None:
        """Tell the owning tool what a pass did."""

    def doctor_checks(self, context: PassContext) -> None:
        """Checks that only `doctor` makes."""

    def side_folders(self, top: Folder) -> Iterable[str]:
        """Folders that hold no runs and are not watched, whose files `doctor` searches for secrets."""
        return ()

    # By hand

    def finish(self, run: RunContext) -> None:
        raise RunclerkError(f"in the {self.name} layout only the tool that owns a run can finish it")

    def reopen(self, run: RunContext) -> None:
        raise RunclerkError(f"in the {self.name} layout a finished run cannot be reopened; start a new one")

    def archive(self, run: RunContext, commit: str | None) -> str:
        """Close the run for good, and name the file that will hold its record."""
        raise RunclerkError(f"the {self.name} layout has no archive step; use `runclerk run finish`")

    def prunable(self, context: PassContext, runs: Sequence[Summary]) -> Iterator[Prunable]:
        return iter(())


class GroupedLayout(Layout):
    """A layout whose runs lie in `<group>/runs/`, and move to `<group>/completed/` leaving a link."""

    leaves_link = True

    def is_run_name(self, container: str, name: str) -> bool:
        return not name.startswith(".")

    def key(self, relative: str) -> str:
        group, _, name = relative.rsplit("/", 2)
        return f"{group}/{name}"

    def completed_path(self, relative: str) -> str:
        return "{0}/completed/{2}".format(*relative.rsplit("/", 2))

    def live_path(self, relative: str) -> str:
        return "{0}/runs/{2}".format(*relative.rsplit("/", 2))

    def event_log(self, run: Run) -> None:
        return None


def _matches(path: str, patterns: tuple[str, ...]) -> bool:
    return _any_of(patterns).match(path) is not None


@cache
def _any_of(patterns: tuple[str, ...]) -> re.Pattern[str]:
    """Only a pattern with a `*` is a glob."""
    return re.compile(
        "|".join(translate(each) if "*" in each else rf"{re.escape(each)}\Z" for each in patterns) or "(?!)"
    )


def glob_folders(subfolders: Look, pattern: str) -> list[str]:
    """The folders that match a pattern with one `*` for each level. As in a shell, `*` skips hidden names."""
    found = ["."]
    for part in pattern.split("/") if pattern != "." else ():
        found = [joined(parent, name) for parent in found for name in subfolders(parent) if name_matches(name, part)]
    return found


def name_matches(name: str, pattern: str) -> bool:
    return fnmatchcase(name, pattern) and (pattern.startswith(".") or not name.startswith("."))


def begins_with(folder: Folder, path: str, start: bytes) -> bool:
    try:
        with folder.open_file(path) as descriptor:
            return os.read(descriptor, len(start)) == start
    except (OSError, Problem, Busy):
        return False


def field_at(document: Any, keys: Iterable[str]) -> Any:
    """The value under a path of keys; None if the document has no such path."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def set_fields(run: RunContext, path: str, values: Mapping[tuple[str, ...], Any], *, keep_mtime: bool = False) -> None:
    """Change values in a JSON state file, and nothing else in it."""
    if seen := run.folder.read(path):
        if not isinstance(run.parse(path, seen), dict):  # Its owner may be rewriting it in place.
            raise Busy(f"{path} is being written by someone else")
        replace.replace(run.site, path, seen, documents.edit_json(seen.data, values), keep_mtime=keep_mtime)

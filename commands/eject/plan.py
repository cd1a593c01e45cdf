"""The steps that take runclerk out of a workspace, and what has to stay."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import NamedTuple

from runclerk.commands.eject.evidence import Evidence
from runclerk.engine.contexts import pass_context
from runclerk.engine.workspace import Workspace
from runclerk.model.mode import Mode
from runclerk.schemas.errors import RunclerkError
from runclerk.storage.folder import Content, is_within
from runclerk.storage.writes import deletion, replace, undo
from runclerk.storage.writes.journal import JournaledFolder
from runclerk.storage.writes.sidecar import fingerprint

_WRITE_TAKES = 2.0
ASKED = Mode(skip_waits=True)
LOOK = ASKED._replace(dry_run=True, skip_hashing=True)


class Stage(IntEnum):
    """The order of the steps: files are dealt with where they lie now, and then their runs move."""

    UNPACK = 1
    RESTORE = 2
    REMOVE = 3
    MOVE = 4
    RELINK = 5
    CLEAR = 6
    UNHIDE = 7


class Step(NamedTuple):
    stage: Stage
    path: str
    """Relative to the workspace."""
    detail: str
    write: Callable[[], object] | None
    """None for a removal: those are made all at once."""


class Left(NamedTuple):
    """A path that `eject` leaves as it is, and why."""

    path: str
    reason: str
    blocks: bool = False
    """Whether it is still to be undone, by another `eject` once the cause has gone."""


class Plan:
    """The steps for one workspace, and what they leave behind."""

    def __init__(self, workspace: Workspace, evidence: Evidence) -> None:
        self.workspace = workspace
        self.top = workspace.top
        self.layout = workspace.layout
        self.evidence = evidence
        self.context = pass_context(workspace, ASKED)
        # runclerk writes nothing for a run that is a single file.
        self.runs = sorted(run for run in workspace.table.runs if not workspace.run_file(run))
        self.steps: list[Step] = []
        self.left: list[Left] = []
        self.homes: dict[str, str] = {}
        """Where each folder that moves is going."""
        self.leftovers: set[str] = set()
        """The folders that hold nothing but the manifest of a run that has gone."""
        self.removals: dict[str, deletion.Tree] = {}
        self.mtimes: dict[str, int] = {}
        """The mtimes to give to files, where `evidence` does not have them."""
        self.first_uses: dict[str, float] = {}
        """The folders that runclerk may have made, each with when it first put something there."""
        self.packed: set[str] = set()
        """Every file that runclerk is known to have compressed."""

    @property
    def is_blocked(self) -> bool:
        return any(each.blocks for each in self.left)

    def add(self, stage: Stage, path: str, detail: str, write: Callable[[], object]) -> None:
        self.steps.append(Step(stage, path, detail, write))

    def leave(self, path: str, reason: str, *, blocks: bool = False) -> None:
        """Record that a path stays. With `blocks`, the eject is unfinished until it is undone."""
        self.left.append(Left(path, reason, blocks))

    def look(self, path: str) -> tuple[deletion.Seen, Content | None]:
        """Return what `remove` needs to be sure that a file has not changed, and its content."""
        if not self.top.has_file(path):
            return deletion.Seen(self.top, {}), None
        return deletion.look(self.top, path), self.top.read(path, 1 << 30)

    def remove(self, seen: deletion.Seen, what: str) -> None:
        """Add a step that removes each path in `seen`."""
        self.removals.update(seen.trees)
        self.steps += [Step(Stage.REMOVE, path, what, None) for path in seen.trees]

    def restore(self, path: str, seen: Content, data: bytes, mtime_ns: int, detail: str) -> None:
        """Add a step that replaces a file's content with `data`, and sets its mtime."""
        open_folder = self.context.open_folder
        self.add(
            Stage.RESTORE,
            path,
            detail,
            lambda: replace.replace(open_folder, path, seen, data, mtime_ns=mtime_ns),
        )

    def rewrite(self, path: str, detail: str, write: Callable[[], object]) -> None:
        """Add a step that gives a file its old text."""
        self.add(Stage.RESTORE, path, detail, write)

    def unpack(self, path: str, detail: str, write: Callable[[], object]) -> None:
        """Add a step that gives back what runclerk packed or rolled."""
        self.add(Stage.UNPACK, path, detail, write)

    def undo_write(self, path: str) -> bytes | None:
        """Plan to undo runclerk's write to a file of the workspace, if nobody has written since.

        Return what the file will hold.
        """
        seen, content = self.look(path)
        original = undo.original(self.context.open_folder, path)
        logged = [
            each for each in self.evidence.of_kind("created", "updated") if each["path"] == path
        ]
        if (
            content is None
            or (original and original.data == content.data)
            or not (original or logged)
        ):
            return content and content.data
        if original and fingerprint(content.data) in original.written:
            if original.data is None:
                self.remove(seen, "runclerk made it")
            else:
                self.restore(
                    path,
                    content,
                    original.data,
                    original.mtime_ns,
                    "as it was before runclerk's repair",
                )
            return original.data
        if original or not 0 <= content.status.st_mtime - logged[-1]["time"] < _WRITE_TAKES:
            self.leave(path, "runclerk wrote it, but someone has changed it since")
        elif len(logged) == 1 and logged[0]["kind"] == "created":
            self.remove(seen, "runclerk made it")
            return None
        else:
            self.leave(path, "an earlier runclerk brought it up to date, and kept no copy")
        return content.data

    def note_use(self, path: str, when: float) -> None:
        """Record that runclerk put something at `path` at this time, for each folder above it."""
        while path := os.path.dirname(path):
            self.first_uses[path] = min(when, self.first_uses.get(path, when))

    def home_of(self, path: str) -> str:
        """Return where a path will be after the moves."""
        folder = path
        while folder and folder not in self.homes:
            folder = os.path.dirname(folder)
        return self.homes[folder] + path[len(folder) :] if folder else path

    def has_trouble_in(self, folder: str) -> bool:
        return any(each.blocks and is_within(each.path, folder) for each in self.left)

    @contextmanager
    def open_folder(self, relative: str) -> Iterator[JournaledFolder]:
        with self.top.child(relative) as folder:
            yield self.workspace.open_folder(folder, relative)

    @contextmanager
    def guard(self, path: str) -> Iterator[None]:
        """Record an error as blocking this path, so that it stops no other."""
        try:
            yield
        except RunclerkError as error:
            self.leave(path, str(error).removeprefix(f"{self.top.path_of(path)}: "), blocks=True)
        except OSError as error:
            self.leave(path, error.strerror or str(error), blocks=True)

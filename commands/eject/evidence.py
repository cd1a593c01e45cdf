"""Reads what runclerk has done in a workspace from the undo log and the activity log.

The runs' metadata says the rest.
"""

import os
from collections.abc import Iterable
from typing import Any

from runclerk.storage.folder import Folder, is_inside
from runclerk.storage.state.activity import Kind
from runclerk.storage.system.identity import identity_of
from runclerk.storage.writes import undo

_CLOCK_TICK = 0.02


class Evidence:
    """The logged moves, compressions and changes of mtime in one workspace."""

    def __init__(self, top: Folder, actions: Iterable[dict[str, Any]]) -> None:
        self._top = top
        self.notes = list(undo.notes(top))
        self.actions: list[dict[str, Any]] = []
        for action in actions:
            if action["kind"] == "ejected":  # What was logged before has been undone.
                self.actions.clear()
            else:
                self.actions.append({**action, "path": os.path.relpath(action["path"], top.path)})
        self.moves: dict[str, tuple[str, float]] = {}
        """By a folder's place: its place before runclerk's first move, and the last move's time."""
        self.remnants: dict[str, tuple[str, float]] = {}
        """The origin and the time of the move of each Ralph remnant. These are not runs."""
        self.rolled = {note["rolled"] for note in self.notes if "rolled" in note}
        self.compressed: list[tuple[str, str]] = []
        """Each file's run, at its place of that time, and its path in the run."""
        self._mtimes: dict[str, list[list[Any]]] = {}
        for action in self.actions:
            self._read(action)
        for note in self.notes:
            if "shelved" in note:
                self.remnants[note["shelved"]] = note["origin"], note["at"]
            for path, pair in note.get("mtimes", {}).items():
                self._mtimes.setdefault(path, []).append(pair)

    @property
    def folders(self) -> list[str]:
        """The paths whose mtimes were noted."""
        return [path for path in self._mtimes if is_inside(path)]

    def of_kind(self, *kinds: Kind) -> list[dict[str, Any]]:
        """Return the logged actions of these kinds, oldest first."""
        return [action for action in self.actions if action["kind"] in kinds]

    def _read(self, action: dict[str, Any]) -> None:
        facts = action["facts"]
        match action["kind"]:
            case "moved":
                first_place, _ = self.moves.pop(facts["origin"], (facts["origin"], 0))
                self.moves[facts["to"]] = first_place, action["time"]
            case "shelved":
                self.remnants[facts["to"]] = facts["origin"], action["time"]
            case "compressed":
                run = action["path"].removesuffix(facts["file"]).rstrip("/") or "."
                self.compressed.append((run, facts["file"]))
            case "rolled":
                self.rolled.add(facts["to"])

    def mtime_without_runclerk(self, path: str, mtime_ns: int) -> int:
        """Return the mtime that a path would have without runclerk.

        Go back through runclerk's own changes, as far as the last that anyone else made.
        """
        pairs = (pair for pair in self._mtimes.get(path, ()) if None not in pair)
        for before, after in sorted(pairs, key=lambda pair: pair[::-1], reverse=True):
            # Runs move several at a time, so these spans overlap.
            if mtime_ns == after or before < mtime_ns < after:
                mtime_ns = before
        return mtime_ns

    def born_after(self, folder: str, when: float) -> bool | None:
        """Return whether a folder was created after `when`.

        Return None where the disk does not say, or the whole workspace is a later copy.
        """
        with self._top.child(folder) as opened:
            born = identity_of(opened.descriptor)[1] / 1e9
            top_born = identity_of(self._top.descriptor)[1] / 1e9
        return born > when if born and top_born <= when + _CLOCK_TICK else None

    def made(self, path: str, first_use: float) -> bool:
        """Return whether runclerk made a file or folder.

        The first release noted nothing, so without a note a folder's age decides.
        """
        pairs = self._mtimes.get(path, [])
        if any(before is None for before, _ in pairs):
            return True
        if not self._top.has_folder(path):
            return False
        is_new = self.born_after(path, first_use - _CLOCK_TICK)
        return not pairs if is_new is None else is_new

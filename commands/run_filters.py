"""Which rows `runs` shows, and in what order."""

import os
import time
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from runclerk.schemas.errors import UsageError
from runclerk.schemas.text import suggestion

Row = dict[str, Any]

ACTIVITIES = ("overwritten", "blocked", "stalled", "failed", "working", "idle", "finished")
_OF_ACTIVE_RUNS = {"working", "idle", "stalled"}
ORDERS: dict[str, Callable[[Row], Any]] = {
    "age": lambda row: 0,
    "activity": lambda row: min(map(ACTIVITIES.index, _activities(row))),
    "project": lambda row: (os.path.basename(row["project"]).casefold(), row["project"]),
    "id": lambda row: row["id"].casefold(),
    "size": lambda row: -row["bytes"],
    "progress": lambda row: (
        -row["progress"]["done"] / (row["progress"]["total"] or 1) if row["progress"] else 1
    ),
}
"""The sort key for each value of `--sort`. Ties go to the newest run."""


def status_word(status: str) -> str:
    """Return a status in its usual spelling. The layouts are loaded only if this is needed."""
    from runclerk.layouts import statuses

    return statuses.status_word(status)


def _activities(row: Row) -> set[str]:
    return {row["activity"], "overwritten"} if row["overwritten"] else {row["activity"]}


def _states(row: Row) -> set[str]:
    """Return the values of `--state` that match a row. A deleted run's row has only its status."""
    word = status_word(row["status"])
    is_finished = row.get("finished")
    states = {
        word,
        "finished" if is_finished else "active",
        *({row.get("activity", "")} & _OF_ACTIVE_RUNS),
    }
    if row["running"]:
        states.add("running")
    if row.get("waiting"):
        states.add("waiting")
    return states


def _places(row: Row) -> list[str]:
    """Return the paths of a row's project and worktree, and the two joined as tables show them."""
    project, worktree = row["project"], row.get("worktree")
    return [project, worktree, f"{project}@{os.path.basename(worktree)}"] if worktree else [project]


def one_of(option: str, word: str, choices: Collection[str]) -> str:
    """Return the choice that `word` names, in any letter case, or raise UsageError."""
    chosen = word.strip().lower()
    if chosen not in choices:
        raise UsageError(f'{option}: there is no "{word}"; {suggestion(word, choices)}')
    return chosen


def activities(lists: Iterable[str]) -> frozenset[str]:
    """Parse the comma-separated values of `--activity`."""
    return frozenset(
        one_of("--activity", word, ACTIVITIES) for words in lists for word in words.split(",")
    )


def in_order(rows: list[Row], order: str | None) -> list[Row]:
    """Return the rows sorted by `order`. By default the unfinished runs come first."""
    key = ORDERS[order] if order else lambda row: row["finished"]
    return sorted(rows, key=lambda row: (key(row), -row["last_write"]))


@dataclass
class Filter:
    """The options of `runs` that choose its rows."""

    state: str | None = None
    activities: Collection[str] = ()
    project: str | None = None
    """A project's or worktree's path, or the end of that."""
    project_path: str = ""
    """The folder that `project` is, if it is a path from the user's current folder."""
    older_than: float | None = None
    newer_than: float | None = None

    def keeps(self, row: Row) -> bool:
        """Return whether the row meets every condition."""
        age = time.time() - row["last_change"]
        return (
            (not self.state or status_word(self.state) in _states(row))
            and (not self.activities or not _activities(row).isdisjoint(self.activities))
            and (not self.project or self._is_in_project(row))
            and (self.older_than is None or age >= self.older_than)
            and (self.newer_than is None or age <= self.newer_than)
        )

    def _is_in_project(self, row: Row) -> bool:
        ending = _folded(f"/{self.project}".rstrip("/"))
        return any(
            path == self.project_path or _folded(path).endswith(ending) for path in _places(row)
        )

    def hints(self, rows: list[Row]) -> Iterator[str]:
        """Yield a hint for a state or a project that no run has, since it may be mistyped."""
        if self.state:
            usual = {"active", "running", "finished", "waiting", *_OF_ACTIVE_RUNS}
            known = usual | {status_word(row["status"]) for row in rows}
            if status_word(self.state) not in known:
                yield f'No run has the state "{self.state}"; {suggestion(self.state, known)}'
        if self.project and not any(map(self._is_in_project, rows)):
            names = {os.path.basename(path) for row in rows for path in _places(row)}
            hint = suggestion(
                self.project, names, "`runclerk runs --sort project` lists the projects"
            )
            yield f'No run is in the project "{self.project}"; {hint}'


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()

"""The activity log: one line of JSON for each action and transition, in files of bounded size.

New lines go to `activity.jsonl`, which becomes `.1` when it is full. Before the previous `.1` is
dropped, its lines that are not routine pass to `activity.kept.jsonl`, which rotates in the same
way.
"""

import json
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from runclerk.schemas.transition import Transition
from runclerk.storage.state import old_activity
from runclerk.storage.state.app_paths import AppPaths
from runclerk.storage.system import locks

ACTIVITY_VERSION = 2
FILE_LIMIT = 4 << 20
_NAME = "activity.jsonl"
_KEPT_NAME = "activity.kept.jsonl"
ROUTINE_JOBS = frozenset({"manifest", "overview"})
_SHORT_LIVED = ROUTINE_JOBS | {"events", "appeared"}


Kind = Literal[
    "created", "updated", "removed", "moved", "shelved", "joined", "compressed", "rolled",
    "bundled", "opened-round", "updated-table", "excluded", "ejected",
]  # fmt: skip


class Action(NamedTuple):
    """One write. `detail` and `reason` are for people; programs read `kind` and `facts`."""

    time: float
    job: str
    workspace: str
    run: str | None
    path: str
    detail: str
    reason: str
    kind: Kind | None = None
    """Set on the actions that `eject` has to know about."""
    facts: Mapping[str, str] = {}
    """What more the kind needs, such as a move's `origin` and `to`."""


_ACTION_KEYS = set(Action._fields) - set(Action._field_defaults)


def record(places: AppPaths, actions: Iterable[Action | Transition]) -> None:
    """Append the actions to the log, and rotate it if it is full."""
    lines = "".join(
        json.dumps({"version": ACTIVITY_VERSION, **action._asdict()}) + "\n" for action in actions
    )
    if not lines:
        return
    with suppress(OSError):  # A full disk is reported by the jobs, and must not stop them here.
        path = f"{places.state}/{_NAME}"
        with open(
            path if os.path.exists(path) else places.in_state(_NAME), "ab", buffering=0
        ) as file:
            file.write(lines.encode())
            if file.tell() > FILE_LIMIT:
                _rotate(path, file.fileno())


def _rotate(path: str, descriptor: int) -> None:
    """Rename the full log to `.1`.

    Several writers may find the log full at once. Only the first rotates it, or the full one would
    be replaced.
    """
    if locks.take(descriptor) and os.path.samestat(os.stat(path), os.fstat(descriptor)):
        with suppress(OSError):
            _keep_notable(f"{path}.1")
        os.replace(path, f"{path}.1")


def _keep_notable(path: str) -> None:
    notable_path = f"{os.path.dirname(path)}/{_KEPT_NAME}"
    with open(path, "rb") as older, open(notable_path, "a") as file:
        notable = (
            each
            for each in _parse(older, True)
            if each.get("job", each.get("transition")) not in _SHORT_LIVED
        )
        file.writelines(json.dumps(entry) + "\n" for entry in notable)
        if file.tell() > FILE_LIMIT:
            os.replace(notable_path, f"{notable_path}.1")


def _parse(lines: Iterable[bytes], transitions: bool) -> Iterator[dict[str, Any]]:
    for line in lines:
        with suppress(ValueError):
            # A full disk or a power cut leaves part of a line, or NULs, in front of the next entry.
            entry = json.loads(line[max(0, line.rfind(b'{"version": ')) :])
            if not isinstance(entry, dict):
                continue
            if entry.keys() >= _ACTION_KEYS:
                yield entry if "kind" in entry else old_activity.upgrade(entry)
            elif transitions and "transition" in entry:
                yield entry


def erase_titles(places: AppPaths, workspace: str, key: str) -> set[str]:
    """Blank a run's titles in the log, under any of its names. Return the paths that it has had.

    Each line keeps its length, so that those who append to the log or follow it notice nothing.
    """
    keys = {key}
    moves = [each for each in read(places, transitions=True) if each.get("previous_key")]
    for move in reversed(moves):
        if move["workspace"] == workspace and move["key"] in keys:
            keys.add(move["previous_key"])
    paths = set()
    # In the order in which lines move on, so that a rotation meanwhile hides none.
    for name in (_NAME, f"{_NAME}.1", _KEPT_NAME, f"{_KEPT_NAME}.1"):
        with suppress(FileNotFoundError), open(f"{places.state}/{name}", "r+b") as file:
            end = 0
            for line in file.readlines():
                start, end = end, end + len(line)
                for entry in _parse([line], True):
                    if entry.get("workspace") == workspace and entry.get("key") in keys:
                        paths.add(entry["path"])
                        blank = json.dumps({**entry, "title": ""}).encode()
                        os.pwrite(file.fileno(), blank.ljust(len(line) - 1), start)
    return paths


def has_dropped_lines(places: AppPaths) -> bool:
    """Return whether rotation has ever dropped routine lines."""
    return any(os.path.exists(f"{places.state}/{name}") for name in (_KEPT_NAME, f"{_KEPT_NAME}.1"))


def read(
    places: AppPaths, *, follow: bool = False, transitions: bool = False
) -> Iterator[dict[str, Any]]:
    """Yield every action, oldest first. With `follow`, then wait for more, across rotations."""
    path = f"{places.state}/{_NAME}"
    for name in (f"{_KEPT_NAME}.1", _KEPT_NAME, f"{_NAME}.1"):
        with suppress(FileNotFoundError), open(f"{places.state}/{name}", "rb") as older:
            yield from _parse(older, transitions)
    while True:
        with suppress(FileNotFoundError), open(path, "rb") as file:
            partial = b""
            rotated = False
            while not rotated:
                rotated = not os.path.exists(path) or not os.path.samestat(
                    os.stat(path), os.fstat(file.fileno())
                )
                *lines, partial = (partial + file.read()).split(b"\n")
                yield from _parse(lines, transitions)
                if not follow:
                    return
                time.sleep(0.1)
        if not follow:
            return
        time.sleep(0.1)

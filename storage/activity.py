"""The activity log: one line of JSON for each thing that runclerk did, in two files of bounded size."""

import json
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from runclerk.schemas.transition import Transition
from runclerk.storage import locks
from runclerk.storage.app_paths import AppPaths

ACTIVITY_VERSION = 1
FILE_LIMIT = 4 << 20
_NAME = "activity.jsonl"


class Action(NamedTuple):
    time: float
    job: str
    workspace: str
    run: str | None
    path: str
    detail: str
    reason: str


def record(places: AppPaths, actions: Iterable[Action | Transition]) -> None:
    lines = "".join(json.dumps({"version": ACTIVITY_VERSION, **action._asdict()}) + "\n" for action in actions)
    if not lines:
        return
    with suppress(OSError):  # A full disk is reported by the jobs, and must not stop them here.
        path = f"{places.state}/{_NAME}"
        with open(path if os.path.exists(path) else places.in_state(_NAME), "ab", buffering=0) as file:
            file.write(lines.encode())
            if file.tell() > FILE_LIMIT:
                _rotate(path, file.fileno())


def _rotate(path: str, descriptor: int) -> None:
    """Several writers may find the log full at once. Only the first rotates it, or the full one would be replaced."""
    if locks.take(descriptor) and os.path.samestat(os.stat(path), os.fstat(descriptor)):
        os.replace(path, f"{path}.1")


def _parse(lines: Iterable[bytes]) -> Iterator[dict[str, Any]]:
    for line in lines:
        with suppress(ValueError):
            # A full disk or a power cut leaves part of a line, or NULs, in front of the next entry.
            entry = json.loads(line[max(0, line.rfind(b'{"version": ')) :])
            if isinstance(entry, dict) and entry.keys() >= set(Action._fields):
                yield entry


def read(places: AppPaths, *, follow: bool = False) -> Iterator[dict[str, Any]]:
    """Every entry, oldest first. With `follow`, it then waits for new ones, across rotations."""
    path = f"{places.state}/{_NAME}"
    with suppress(FileNotFoundError), open(f"{path}.1", "rb") as older:
        yield from _parse(older)
    while True:
        with suppress(FileNotFoundError), open(path, "rb") as file:
            partial, rotated = b"", False
            while not rotated:
                rotated = not os.path.exists(path) or not os.path.samestat(os.stat(path), os.fstat(file.fileno()))
                *lines, partial = (partial + file.read()).split(b"\n")
                yield from _parse(lines)
                if not follow:
                    return
                time.sleep(0.1)
        if not follow:
            return
        time.sleep(0.1)

"""Finds out which conversations still have a process."""

import os
import struct
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from runclerk.agents.protocol import Session
from runclerk.agents.transcript import opened
from runclerk.storage.folder import is_within

_START_SLACK = 10.0
"""A process's start is known only roughly."""
_SETTLED = 5.0
"""A younger process may yet become another program."""
_LOOK_EVERY = 1.0
_LOOK_EVERY_FOR_NONE = 6.0
_SERVER_WORDS = frozenset({"serve", "web", "acp", "--acp", "--experimental-acp"})


def is_running(pid: int, start_ticks: str, alive_at: float) -> bool:
    """Return whether a process is still there, and is not a later one with the same pid.

    Linux has its start in ticks. Elsewhere it must have started before it was `alive_at`.
    """
    if sys.platform == "linux":
        try:
            with open(f"/proc/{pid}/stat", "rb") as file:
                fields = file.read().rpartition(b")")[2].split()
        except (FileNotFoundError, ProcessLookupError):
            return False
        return fields[0] != b"Z" and start_ticks in ("", fields[19].decode())
    import psutil

    with suppress(psutil.Error):
        process = psutil.Process(pid)
        is_zombie = process.status() == psutil.STATUS_ZOMBIE
        return not is_zombie and process.create_time() < alive_at + _START_SLACK
    return False


def lock_holders(paths: Iterable[str]) -> dict[str, int | None]:
    """Return the files that have an flock, each with its holder's pid if that is known.

    No lock is taken, since a client that wanted it at that moment would fail.
    """
    if sys.platform != "linux":
        return {path: None for path in paths if _is_locked_on_macos(path)}
    with open("/proc/locks") as listing:
        locks = [line.split() for line in listing if "FLOCK" in line and "->" not in line]
    # On btrfs and overlayfs the device here is not the one that `stat` gives.
    pids = {int(lock[5].rpartition(":")[2]): int(lock[4]) for lock in locks}
    holders: dict[str, int | None] = {}
    for path in paths:
        with suppress(OSError, KeyError):
            holders[path] = pids[os.stat(path).st_ino] or None
    return holders


def _is_locked_on_macos(path: str) -> bool:
    """Ask `fcntl`, which sees an flock there too."""
    import fcntl

    layout = "qqihh"
    with suppress(OSError), opened(path) as file:
        answer = fcntl.fcntl(file, fcntl.F_GETLK, struct.pack(layout, 0, 0, 0, fcntl.F_WRLCK, 0))
        return bool(struct.unpack(layout, answer)[3] != fcntl.F_UNLCK)
    return False


class _Process(NamedTuple):
    pid: int
    parent: int
    started: float
    folder: str
    """Its working folder, or nothing if it is another program's."""
    is_server: bool
    """Whether it may hold any number of conversations, in any folder."""


class ProgramProcesses:
    """The processes of one program, for a client that records no pid."""

    def __init__(self, program: str) -> None:
        self._program = program
        self._settled: dict[int, _Process] = {}
        self._found: list[_Process] = []
        self._paired: dict[str, tuple[int | None, float]] = {}
        """By session: the pid that it last had, and when it had last been written to."""
        self._found_at = 0.0
        self._newest_start = 0.0

    def has_newcomer(self, now: float) -> bool:
        """Return whether a process has started since the last call, and had time to write."""
        starts = (each.started for each in self._running(now) if now - each.started > _SETTLED)
        before = self._newest_start
        self._newest_start = max([before, *starts])
        return self._newest_start > before

    def pair(self, sessions: list[Session], now: float) -> list[Session]:
        """Return the sessions, with those alive that have a process.

        A process has the newest conversation in its folder that was written to since it started.
        """
        if not sessions:
            return []
        newest = max(session.last_sign for session in sessions)
        if not self._found and newest > self._found_at:
            self._found_at = 0
        free = list(self._running(now))
        before = self._paired
        self._paired = {}
        paired = []
        for session in sorted(sessions, key=lambda session: -session.last_sign):
            had, last_sign = before.get(session.id, (None, 0.0))
            fitting = [each for each in free if _may_hold(each, session)]
            if had and last_sign == session.last_sign:  # Only a write shows that another has it.
                fitting = [each for each in fitting if each.pid == had]
            process = min(fitting, key=partial(_distance, session, had), default=None)
            if process and not process.is_server:
                free.remove(process)
            self._paired[session.id] = process.pid if process else had, session.last_sign
            paired.append(session._replace(is_alive=True, pid=process.pid) if process else session)
        return paired

    def _running(self, now: float) -> list[_Process]:
        """Return the program's processes, without the helpers that each has started."""
        if abs(now - self._found_at) > (_LOOK_EVERY if self._found else _LOOK_EVERY_FOR_NONE):
            import psutil

            self._found_at = now
            pids = psutil.pids()
            seen = {pid: self._settled.get(pid) or self._inspect(pid) for pid in pids}
            self._settled = {
                pid: each for pid, each in seen.items() if each and now - each.started > _SETTLED
            }
            ours = {pid: each for pid, each in seen.items() if each and each.folder}
            tops = (each for each in ours.values() if each.parent not in ours)
            self._found = [each for each in tops if is_running(each.pid, "", now)]
        return self._found

    def _inspect(self, pid: int) -> _Process | None:
        import psutil

        try:
            process = psutil.Process(pid)
            words = process.cmdline()
            folder = process.cwd() if self._is_program(words) else ""
            is_server = not _SERVER_WORDS.isdisjoint(words)
            return _Process(pid, process.ppid(), process.create_time(), folder, is_server)
        except psutil.AccessDenied:
            return _Process(pid, 0, 0, "", False)
        except psutil.Error:
            return None

    def _is_program(self, words: list[str]) -> bool:
        """Return whether a command line runs the program, itself or through an interpreter."""
        paths = [word for word in words if not word.startswith("-")][:2]
        names = (os.path.basename(path).lstrip(".").partition(".")[0] for path in paths)
        return f"/{self._program}-cli/" in " ".join(paths) or self._program in names


def _may_hold(process: _Process, session: Session) -> bool:
    is_there = process.is_server or is_within(process.folder, session.folder)
    return is_there and process.started < session.last_sign + _START_SLACK


def _distance(session: Session, had: int | None, process: _Process) -> float:
    """Return how unlikely a process is to be a session's, of several that may be."""
    return -1 if process.pid == had else abs(session.began - process.started)

"""Finds a `tar`, `cp` or `rm` at work in a folder.

Reading gives no events, yet `tar` fails if the folder changes.

This needs Linux's /proc. Elsewhere, only the wait for quiet keeps runclerk out of their way.
"""

import os
import threading
import time
from contextlib import suppress

from runclerk.storage.folder import is_within

_COPIERS = frozenset({"tar", "gtar", "bsdtar", "zip", "cp", "rsync", "mv", "rm", "git"})
_SHELLS = frozenset({"sh", "bash", "dash", "zsh", "fish"})
_STARTING = 2.0
"""For so long a new process may still turn into another program. A shell may do so at any time."""
_LONGEST = 600.0
"""A copier that takes longer is not waited for: it may be stuck at a prompt."""
_FRESH = 0.01

_lock = threading.Lock()
_programs: dict[str, tuple[str, float]] = {}
"""By pid: the program's name, and since when it has been seen under that name."""
_open_paths: list[tuple[str, str]] = []
_looked_at = 0.0


def copier_in(folder: str, workspace: str) -> str | None:
    """Return the name of a copier that has the workspace, or something in `folder`, open."""
    global _looked_at
    with _lock:
        if time.monotonic() - _looked_at > _FRESH:
            _open_paths[:] = _look()
            _looked_at = time.monotonic()
        for name, path in _open_paths:
            if path == workspace or is_within(path, folder):
                return name
        return None


def _look() -> list[tuple[str, str]]:
    """Return the name of each running copier with each path that it has open."""
    now = time.monotonic()
    before = _programs.copy()
    found = list[tuple[str, str]]()
    _programs.clear()
    if not os.path.isdir("/proc/self/fd"):
        return found
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            name, since = before.get(pid, ("", now))
            if now - since < _STARTING or name in _SHELLS:
                with open(f"/proc/{pid}/comm", "rb", buffering=0) as file:
                    latest = os.fsdecode(file.read(64)).rstrip()
                if latest != name:
                    name = latest
                    since = now
            _programs[pid] = name, since
            if name in _COPIERS and now - since < _LONGEST:
                for descriptor in os.listdir(f"/proc/{pid}/fd"):
                    with suppress(OSError):
                        link = f"/proc/{pid}/fd/{descriptor}"
                        # Its output may be a log in the run. Git counts while it goes through
                        # folders, as to delete.
                        if int(descriptor) > 2 and (name != "git" or os.path.isdir(link)):
                            found.append((name, os.readlink(link)))
    return found

"""Raises the limit on open files, and says how many workspaces it allows.

Each workspace holds a few descriptors, and a folder of projects may have hundreds of workspaces.
macOS allows 256 descriptors at first.
"""

import resource
from collections.abc import Sequence
from contextlib import suppress

from runclerk.schemas.errors import Finding
from runclerk.schemas.text import counted

_WANTED = (65_536, 10_240)
"""macOS refuses more than the second."""
_RESERVED = 100
"""Descriptors for the databases, git, clients, and the passes that are under way."""
WHILE_READ = 1
WHILE_MANAGED = 5
"""The descriptors that one workspace takes in a command, and in the daemon."""


def raise_limit_on_open_files() -> None:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    for wanted in _WANTED:
        limit = wanted if most < 0 else min(most, wanted)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, most))
            return


def room_for_workspaces(descriptors_each: int) -> int:
    """Return how many workspaces can be open at once, and leave enough descriptors to work."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return max(1, (limit - _RESERVED) // descriptors_each)


def limit_finding(left_out: Sequence[str]) -> Finding:
    """Return the finding for the workspaces that there was no room for."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    others = f" and {counted(len(left_out) - 1, 'other workspace')}" if left_out[1:] else ""
    message = f"the limit of {limit:,} open files leaves no room for this{others}"
    fix = "Raise the hard limit (`ulimit -Hn`, or LimitNOFILE for the service), and start again."
    return Finding("open-files-limit", left_out[0], message, fix, reading=True)

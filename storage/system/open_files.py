"""Raises the limit on open files.

Each workspace holds a few descriptors, and a folder of projects may have hundreds of workspaces.
macOS allows 256 descriptors at first.
"""

import resource
from contextlib import suppress

_WANTED = (65_536, 10_240)
"""macOS refuses more than the second."""


def raise_limit_on_open_files() -> None:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    for wanted in _WANTED:
        limit = wanted if most < 0 else min(most, wanted)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, most))
            return

"""Each workspace holds a few descriptors, and a folder of projects may have hundreds. macOS allows 256 at first."""

import resource
from contextlib import suppress

_WANTED = (65_536, 10_240)
"""macOS refuses more than the second."""


def raise_limit_on_open_files() -> None:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    for wanted in _WANTED:
        with suppress(ValueError, OSError):
            resource.setrlimit(
                resource.RLIMIT_NOFILE, (wanted if most < 0 else min(most, wanted), most)
            )
            return

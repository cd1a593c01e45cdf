"""Keeps runclerk from downloading the files that iCloud has taken off the disk.

Such a file is still listed with its size. Reading it would fetch it, and hashing a folder of runs
would so fill the disk that macOS had just cleared.
"""

import sys

_MATERIALIZE_DATALESS_FILES = 3
_SCOPE_PROCESS = 0
_OFF = 1


def refuse_downloads() -> None:
    """On macOS, make a read of such a file fail at once, with EDEADLK."""
    if sys.platform == "darwin":
        import ctypes

        set_policy = getattr(ctypes.CDLL(None), "setiopolicy_np", None)
        if set_policy:
            set_policy(_MATERIALIZE_DATALESS_FILES, _SCOPE_PROCESS, _OFF)

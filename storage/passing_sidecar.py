"""A `.runclerk/` for one write that a person asked for, in a workspace where runclerk otherwise writes nothing."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from runclerk.storage.folder import Folder
from runclerk.storage.listing import SIDECAR
from runclerk.storage.sidecar import Sidecar

_LOCK_TIMEOUT = 2.0


@contextmanager
def passing_sidecar(top: Folder) -> Iterator[Sidecar]:
    """It goes again, unless it holds more than its lock: a rescued file, or another workspace's memos."""
    sidecar = Sidecar(top)
    sidecar.acquire(timeout=_LOCK_TIMEOUT)
    try:
        yield sidecar
    finally:
        files = {name for _, _, names in os.walk(top.path_of(SIDECAR)) for name in names}
        if files <= {"lock", ".gitignore"}:
            with top.keeping_mtime():
                shutil.rmtree(SIDECAR, ignore_errors=True, dir_fd=top.descriptor)
        sidecar.release()

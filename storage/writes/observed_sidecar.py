"""The lock, journal and metadata of a workspace in which runclerk writes nothing.

They lie in runclerk's state folder.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from runclerk.schemas.errors import Finding
from runclerk.storage.folder import Folder
from runclerk.storage.listing import SIDECAR
from runclerk.storage.state.app_paths import AppPaths
from runclerk.storage.writes.sidecar import OwnedElsewhere, Sidecar, fingerprint

_CLOSED = -1


class OutsideSidecar(Sidecar):
    """A sidecar in the state folder.

    Its staging may be on another file system than the workspace, so it cannot serve a write there.
    """

    def __init__(self, places: AppPaths, address: str) -> None:
        super().__init__(
            Folder(_CLOSED, f"{places.state}/observed/{fingerprint(os.fsencode(address))[:32]}")
        )
        self._places = places
        self._address = address

    def acquire(self, *, timeout: float = 0, sign: bool = False) -> None:
        self.release()
        self._places.in_state("observed")  # That makes the state folder, for its owner only.
        os.makedirs(self.top.path, exist_ok=True)
        try:
            self.top = Folder.open(self.top.path)
            super().acquire(timeout=timeout, sign=sign)
        except OwnedElsewhere as owned:
            raise OwnedElsewhere(self._address, owned.pid) from None
        finally:
            if self.owned:
                self._open.callback(self._close_top)
            else:
                self._close_top()

    def discard(self) -> None:
        """Delete this sidecar's folder."""
        shutil.rmtree(self.top.path, ignore_errors=True)

    def _close_top(self) -> None:
        opened = self.top
        self.top = Folder(_CLOSED, self.top.path)
        if opened.descriptor != _CLOSED:
            opened.close()

    def metadata(self, key: str) -> dict[str, Any]:
        if self.owned:
            return super().metadata(key)
        try:
            with Folder.open(self.top.path) as folder:
                return Sidecar(folder).metadata(key)
        except OSError:
            return {}

    def rescue_findings(self) -> list[Finding]:
        return []


_LOCK_TIMEOUT = 2.0


@contextmanager
def passing_sidecar(top: Folder) -> Iterator[Sidecar]:
    """Yield a locked sidecar inside the workspace, and delete it afterwards.

    It stays if it holds more than its lock: a rescued file, or another workspace's metadata.
    """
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

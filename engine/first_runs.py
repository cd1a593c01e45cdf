"""Tells a workspace that an agent has begun from one that was copied in, by when runs were made."""

from collections.abc import Iterable
from contextlib import suppress

from runclerk.model import waits
from runclerk.schemas.errors import RunclerkError
from runclerk.storage.folder import Folder
from runclerk.storage.system.identity import birth_of, born_at


def began_after(since: float, top: Folder, runs: Iterable[str]) -> bool:
    """Return whether a workspace was made after `since`, and its first run came alone.

    A copy brings its runs all at once. Where times of birth are not known, the answer is no.
    """
    if birth_of(top.descriptor) <= since:
        return False
    births = sorted(_birth_of_run(top, relative) for relative in runs)
    if len(births) < 2:
        return bool(births)
    return births[1] - births[0] > waits.RUNS_COPIED_TOGETHER


def _birth_of_run(top: Folder, relative: str) -> float:
    with suppress(OSError, RunclerkError), top.child(relative) as folder:
        return birth_of(folder.descriptor)
    return born_at(top, relative)

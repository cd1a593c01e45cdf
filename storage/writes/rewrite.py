"""Rewrites a file that others append to, by the safest means that its file system offers."""

from runclerk.schemas.errors import Busy, Problem
from runclerk.storage.writes import rewrite_by_swap, rewrite_in_place
from runclerk.storage.writes.change import Change
from runclerk.storage.writes.journal import JournaledFolder


def read_whole(site: JournaledFolder, path: str) -> bytes:
    """The content to plan a change on, with any bytes that an earlier swap diverted."""
    if site.sequences(rewrite_in_place.KIND):
        raise Busy("an interrupted rewrite has to be finished first")
    source = rewrite_by_swap.merged(site, path)
    data = source.data if source else b""
    rewrite_in_place.require_whole(site, path, data)
    return data


def is_unfinished(site: JournaledFolder, path: str) -> bool:
    """Whether the file on disk may differ from what `read_whole` gives."""
    swapped = (entry.facts["path"] for entry in site.entries(rewrite_by_swap.KIND))
    return bool(site.sequences(rewrite_in_place.KIND)) or path in swapped


def rewrite(site: JournaledFolder, change: Change) -> None:
    status = site.folder.stat(change.path)
    if status and status.st_nlink > 1:
        message = "it has another name (a hard link), which a rewrite would change or part from"
        raise Problem("hard-linked", site.folder.path_of(change.path), message, "Replace it with a copy.")
    site.require_visible_writers()
    try:
        if not site.lease or site.sequences(rewrite_by_swap.KIND) or not rewrite_in_place.rewrite(site, change):
            rewrite_by_swap.rewrite(site, change)
    except FileNotFoundError:
        raise Busy(f"{change.path} is being replaced") from None

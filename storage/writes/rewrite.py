"""Rewrites a file that others append to, by the safest means that its file system offers."""

from runclerk.schemas.errors import Busy, Problem
from runclerk.storage.writes import rewrite_by_swap, rewrite_in_place
from runclerk.storage.writes.change import Change
from runclerk.storage.writes.journal import JournaledFolder


def read_whole(open_folder: JournaledFolder, path: str) -> bytes:
    """Return the content to plan a change on, with any bytes that an earlier swap diverted."""
    if open_folder.sequences(rewrite_in_place.KIND):
        raise Busy("an interrupted rewrite has to be finished first")
    source = rewrite_by_swap.merged(open_folder, path)
    data = source.data if source else b""
    rewrite_in_place.require_whole(open_folder, path, data)
    return data


def is_unfinished(open_folder: JournaledFolder, path: str) -> bool:
    """Return whether the file on disk may differ from what `read_whole` gives."""
    swapped = (entry.facts["path"] for entry in open_folder.entries(rewrite_by_swap.KIND))
    return bool(open_folder.sequences(rewrite_in_place.KIND)) or path in swapped


def rewrite(open_folder: JournaledFolder, change: Change) -> None:
    """Apply the change in place under a lease where possible, or else by a swap."""
    status = open_folder.folder.stat(change.path)
    if status and status.st_nlink > 1:
        message = "it has another name (a hard link), which a rewrite would change or part from"
        raise Problem(
            "hard-linked",
            open_folder.folder.path_of(change.path),
            message,
            "Replace it with a copy.",
        )
    open_folder.require_visible_writers()
    try:
        if (
            not open_folder.lease
            or open_folder.sequences(rewrite_by_swap.KIND)
            or not rewrite_in_place.rewrite(open_folder, change)
        ):
            rewrite_by_swap.rewrite(open_folder, change)
    except FileNotFoundError:
        raise Busy(f"{change.path} is being replaced") from None

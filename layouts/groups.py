"""Tells a run from a folder that only groups runs, such as `completed/` or `v2/`."""

import os
from collections.abc import Collection

from runclerk.schemas.layout_spec import LayoutSpec
from runclerk.storage.folder import Folder
from runclerk.storage.listing import IGNORED_FOLDERS

DEEPEST_GROUP = 3
_MOST_PROBED = 200
_SHELVES = frozenset({"completed", "complete", "done", "closed", "archive", "archived", "archives"})


def signs_of_a_run(spec: LayoutSpec) -> tuple[str, ...]:
    """Return the names of the files that show a folder to be a run of this layout."""
    names = (
        *spec.run_signs,
        spec.narrative,
        spec.state_file,
        spec.plan_file,
        spec.marker_file,
        spec.title_file,
        spec.tasks_file,
        *spec.state_files,
    )
    return tuple(dict.fromkeys(name for name in names if name and "*" not in name))


def is_shelved(relative: str) -> bool:
    """Return whether a run lies in a folder whose name says that its runs are over."""
    return not _SHELVES.isdisjoint(relative.lower().split("/")[:-1])


def is_group(top: Folder, path: str, signs: Collection[str], *, may_have_files: bool) -> bool:
    """Return whether a folder has no sign of being a run, and holds folders that do.

    Without `may_have_files`, any file but a README makes it a run.
    """
    # Nearly every folder is a run, and this shows it without a listing.
    if any(os.access(f"{path}/{sign}", os.F_OK, dir_fd=top.descriptor) for sign in signs):
        return False
    files, folders = _entries(top, path)
    lowered = {sign.lower() for sign in signs}
    if not lowered.isdisjoint(files):
        return False
    if not may_have_files and any(not name.startswith((".", "readme")) for name in files):
        return False
    return _holds_a_run(top, path, folders, lowered, DEEPEST_GROUP)


def _holds_a_run(top: Folder, path: str, folders: list[str], signs: set[str], depth: int) -> bool:
    for name in folders[:_MOST_PROBED]:
        files, below = _entries(top, f"{path}/{name}")
        if not signs.isdisjoint(files):
            return True
        if depth > 1 and _holds_a_run(top, f"{path}/{name}", below, signs, depth - 1):
            return True
    return False


def _entries(top: Folder, path: str) -> tuple[set[str], list[str]]:
    """Return a folder's files in lower case, and its folders that may be runs."""
    try:
        with top.child(path) as folder, os.scandir(folder.descriptor) as listing:
            entries = {entry.name: entry.is_dir(follow_symlinks=False) for entry in listing}
    except OSError:  # Its pass reports a folder that cannot be read.
        return set(), []
    files = {name.lower() for name, is_folder in entries.items() if not is_folder}
    folders = (name for name, is_folder in entries.items() if is_folder)
    return files, [name for name in folders if name[0] != "." and name not in IGNORED_FOLDERS]

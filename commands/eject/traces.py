"""Finds the workspaces that a search misses: deleted, renamed, excluded, or taken off the roots."""

import os
from collections.abc import Collection
from contextlib import suppress

from runclerk.git import exclude_file, repositories
from runclerk.schemas.errors import RunclerkError
from runclerk.storage.folder import is_within
from runclerk.storage.listing import SIDECAR


def former_workspaces(root: str, found: Collection[str], logged: Collection[str]) -> set[str]:
    """Return the folders that still have a `.runclerk/` or exclude rules, apart from `found`.

    Only folders in the root and its worktrees count.
    """
    folders = {root, *found, *(folder for folder in logged if is_within(folder, root))}
    tops = {root}
    with_rules = set[str]()
    for repository in set(filter(None, map(repositories.ignoring_repository_of, folders))):
        with suppress(OSError, RunclerkError):  # A workspace's own plan names that trouble.
            is_main = is_within(repository.top, root) and not repository.worktree
            others = repository.other_checkouts() if is_main else []
            tops.update(others)
            for checkout in filter(None, (repository, *map(repositories.repository_of, others))):
                names = exclude_file.workspaces_in(checkout.common_folder, checkout.worktree)
                with_rules |= {os.path.normpath(f"{checkout.top}/{name}") for name in names}
    traced = {folder for folder in (*with_rules, *logged) if os.path.isdir(f"{folder}/{SIDECAR}")}
    # Rules alone are not enough where the folder is there: a run that is a repository has some too.
    traced |= {folder for folder in with_rules if folder in logged or not os.path.isdir(folder)}
    return {folder for folder in traced - {*found} if any(is_within(folder, top) for top in tops)}

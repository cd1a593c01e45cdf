"""Checks that a job takes no file out from under `.npmignore`, so that `npm pack` would ship it.

Where there is no such file npm goes by `.gitignore`, which `visibility.py` checks.
"""

import os
from collections.abc import Callable, Mapping
from functools import cache

from runclerk.git import check_ignore, repositories
from runclerk.schemas.errors import Withheld
from runclerk.storage.folder import is_within

_NAME = ".npmignore"
_RECHECK = 60


def require_still_ignored(
    workspace: str, pairs: Mapping[str, str], refusal: str, moving: str = ""
) -> None:
    """Raise Withheld if npm leaves out a file at its old path, but not at its new one.

    Paths are absolute. The rules inside a folder that is `moving` go with it, and do not count.
    """
    repository = repositories.ignoring_repository_of(workspace)
    if repository is None:
        return
    rules_in = cache(_rules_in)

    def is_ignored(path: str) -> bool:
        for gitignore in reversed(check_ignore.gitignores_above(repository, path)):
            folder = os.path.dirname(gitignore)
            rules = None if moving and is_within(folder, moving) else rules_in(folder)
            verdict = rules(os.path.relpath(path, folder)) if rules else None
            if verdict is not None:
                return verdict
        return False

    for old, new in pairs.items():
        if is_ignored(old) and not is_ignored(new):
            name = repository.relative(new)
            reason = f"{refusal}, since {_NAME} would not cover {name}; add a rule there that does"
            raise Withheld(reason, _RECHECK)


def _rules_in(folder: str) -> Callable[[str], bool | None] | None:
    """Return what a folder's rules say of a path: ignored, not ignored, or None for nothing."""
    lines = check_ignore.lines_of(f"{folder}/{_NAME}")
    if not lines:
        return None
    from pathspec import GitIgnoreSpec

    rules = GitIgnoreSpec.from_lines(lines)
    return lambda path: rules.check_file(path).include

"""Matches folders against a root's `exclude` patterns."""

import os
import re
from collections.abc import Callable, Sequence

from runclerk.storage.folder import is_within
from runclerk.storage.system.spelling import real_path


def excluder(base: str, patterns: Sequence[str]) -> Callable[[str], bool]:
    """Return a function that says whether a folder's path is excluded.

    The patterns are gitignore's, relative to `base`. A whole path, as with `~`, works too.
    """
    if not patterns:
        return lambda path: False
    from pathspec import GitIgnoreSpec

    matches = GitIgnoreSpec.from_lines(each.removeprefix("./") for each in patterns).match_file
    whole = [
        real_path(os.path.expanduser(each)) for each in patterns if re.match(r"~/|/[^/*]+/.", each)
    ]
    matches_whole = GitIgnoreSpec.from_lines(f"{each}/" for each in whole).match_file

    def is_excluded(path: str) -> bool:
        if any(is_within(path, each) for each in whole) or matches_whole(f"{path}/"):
            return True
        if path == base:
            return False
        # Outside the root, where a worktree may lie, only a folder's own name is matched.
        relative = path[len(base) :] if is_within(path, base) else os.path.basename(path)
        return matches(f"{relative}/")

    return is_excluded


def pattern_for(path: str, base: str) -> str:
    """Return a pattern that matches just this folder."""
    literal = f"/{os.path.relpath(path, base)}/" if is_within(path, base) else path
    escaped = re.sub(r"([\\*?\[])", r"\\\1", literal)
    # The settings can hold neither a byte that is not UTF-8 nor, in a pattern, a line break.
    return re.sub("[\n\r\ud800-\udfff]", "?", escaped)

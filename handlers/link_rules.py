"""Ignore rules for the files that a tool will write through the link at a moved run's old path.

Git sees such a file under the new path only, where `runs/*/.env` does not match. So before the move, git is asked about
each ending of the user's rules as if that were a file in the run, and those that it would stop ignoring get a rule.
"""

import os
import re
from collections.abc import Iterator

from runclerk.storage import git, git_exclude, git_ignore
from runclerk.storage.folder import Folder, is_inside, joined
from runclerk.storage.git import Repository

_WILDCARD = re.compile(r"[*?\[]")


def for_later_files(top: Folder, source: str, destination: str) -> list[str]:
    repository, old, new = git.ignoring_repository_of(top.path), top.path_of(source), top.path_of(destination)
    if repository is None or git_ignore.matches(repository, [old])[0].ignores:
        return []  # A run that is ignored as a whole gets one rule for its folder.
    pairs = [
        (line, ending)
        for line in _users_lines(repository, old)
        for ending in _endings(line)
        if _can_ask(f"{old}/{_example(ending)}") and _can_ask(f"{new}/{_example(ending)}")
    ]
    before, after = (
        git_ignore.matches(repository, [f"{folder}/{_example(ending)}" for _, ending in pairs]) for folder in (old, new)
    )
    decided = [(*pair, now) for pair, was, now in zip(pairs, before, after, strict=True) if was.pattern == pair[0]]
    # An exception in a `.gitignore` that still holds there outranks the exclude file.
    shown = {ending for line, ending, now in decided if line[0] == "!" and not _is_lasting_exception(now)}
    ignored = {ending for line, ending, now in decided if not (line[0] == "!" or now.ignores)}
    # The block does not keep the rules' order, which decides between two that both have a wildcard.
    if any(map(_WILDCARD.search, shown)):
        ignored, shown = {ending for ending in ignored if not _WILDCARD.search(ending)}, set()
    rules = [repository.rule_for(new, ending) for ending in sorted(ignored)]
    return rules + [f"!{repository.rule_for(new, ending)}" for ending in sorted(shown) if rules]


def _is_lasting_exception(match: git_ignore.Match) -> bool:
    return match.pattern.startswith("!") and match.source.endswith("/.gitignore")


def _users_lines(repository: Repository, folder: str) -> set[str]:
    """Those of the exclude file, and of each `.gitignore` above the folder."""
    texts, relative = [git_exclude.users_text(repository.common_folder)], repository.relative(folder)
    with Folder.open(repository.top) as checkout:
        while relative:
            relative = os.path.dirname(relative)
            if checkout.has_file(path := joined(relative or ".", ".gitignore")):
                texts.append(checkout.read_bytes(path).removeprefix(b"\xef\xbb\xbf"))
    return {os.fsdecode(line).rstrip(" ") for text in texts for line in text.splitlines() if not line.startswith(b"#")}


def _endings(line: str) -> Iterator[str]:
    """What follows each slash, and the `!` of an exception. Any other rule matches at the new place too."""
    for start in re.finditer("(^!|/)(?=[^/])", line):
        if is_inside(_example(ending := line[start.end() :])):
            yield ending


def _example(pattern: str) -> str:
    """A file that the pattern ignores. `*` and `?` match themselves, and a set its first member."""
    return git.unescaped(re.sub(r"(?<!\\)\[(\w)[^]]*]", r"\1", pattern)) + "file" * pattern.endswith("/")


def _can_ask(path: str) -> bool:
    """Git refuses a path that leads through a link."""
    return os.path.realpath(folder := os.path.dirname(path)) == folder

"""Asks git which rule ignores a path.

One `git check-ignore` process answers for a whole burst of passes.
"""

import os
import time
from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from runclerk.git import exclude_file
from runclerk.git.repositories import Repository, stamp_at
from runclerk.storage.folder import Stamp, is_within, stamp_of
from runclerk.storage.system.short_lived import ShortLived

_BATCH = 100
_FIELDS = 4
"""Each answer has the rule's file, line and pattern, and then the path."""
_SETTINGS_TRUSTED_FOR = 300
"""Git's settings may include other files, whose changes are noticed after so many seconds."""


class Cover(IntEnum):
    """How well a path is ignored. A file must never go from a higher cover to a lower one."""

    NONE = 0
    """Git shows it, or only hides it as a file of runclerk's."""
    OLD_RULE = 1
    """By a rule that an earlier runclerk wrote for it."""
    THIS_CLONE = 2
    """By the user's `info/exclude` or global file, which packagers and other clones do not read."""
    EVERYWHERE = 3
    """By a `.gitignore`."""


class Match(NamedTuple):
    """The rule that decides on a path."""

    source: str = ""
    """The file that holds the rule."""
    pattern: str = ""
    cover: Cover = Cover.NONE

    @property
    def is_exception(self) -> bool:
        return self.pattern.startswith("!")


class _Checker:
    """A running `git check-ignore` process.

    Git reads the exclude files and the top `.gitignore` once, and the other ignore files whenever
    it enters their folders.
    """

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._exclude_file = f"{repository.common_folder}/info/exclude"
        self._users_lines = set(exclude_lines(repository))
        self._old_rules = old_rules(repository)
        self._git = repository.start(
            "check-ignore", "-z", "--stdin", "--no-index", "--verbose", "--non-matching"
        )

    def close(self) -> None:
        self._git.close()

    def ask(self, paths: Sequence[str]) -> list[Match]:
        """Return the deciding rule for each absolute path."""
        matches = []
        # The first name takes git out of the folders that it was last in.
        names = [f"./{name}" for name in (".gitignore", *map(self._repository.relative, paths))]
        for start in range(0, len(names), _BATCH):
            matches += self._answers(names[start : start + _BATCH])
        return matches[1:]

    def _answers(self, names: list[str]) -> list[Match]:
        question = os.fsencode("".join(f"{name}\0" for name in names))
        output = self._git.ask(question, lambda answer: answer.count(0) >= _FIELDS * len(names))
        fields = os.fsdecode(output).split("\0")
        if fields[3::_FIELDS] != names:
            raise self._repository.unreadable("check-ignore", output)
        answers = zip(fields[0:-1:_FIELDS], fields[2::_FIELDS], strict=True)
        return [self._match(*answer) for answer in answers]

    def _match(self, source: str, pattern: str) -> Match:
        if not pattern:
            return Match()
        if source.endswith("info/exclude"):
            source = self._exclude_file
            cover = Cover.THIS_CLONE
            if pattern not in self._users_lines:
                cover = Cover.OLD_RULE if pattern in self._old_rules else Cover.NONE
        else:
            # Git names a `.gitignore` from the top, and the global file as the settings do.
            is_in_tree = os.path.basename(source) == ".gitignore" and not os.path.isabs(source)
            cover = Cover.EVERYWHERE if is_in_tree else Cover.THIS_CLONE
            source = os.path.join(self._repository.top, source)
        return Match(source, pattern, Cover.NONE if pattern.startswith("!") else cover)


_checkers = ShortLived[_Checker](3, _Checker.close)


def patterns_in(data: bytes) -> list[str]:
    """Return the rules of an ignore file, spelled as git reports them."""
    patterns = []
    for line in map(os.fsdecode, data.removeprefix(b"\xef\xbb\xbf").splitlines()):
        pattern = line.rstrip(" ")
        if pattern.endswith("\\") and pattern != line:
            pattern += " "
        if pattern and not pattern.startswith("#"):
            patterns.append(pattern)
    return patterns


def lines_of(path: str) -> list[str]:
    """Return the rules of the ignore file at a path, or none if it is absent."""
    if not os.path.isfile(path):
        return []
    with open(path, "rb") as file:
        return patterns_in(file.read())


def exclude_lines(repository: Repository) -> list[str]:
    """Return the user's own rules in `info/exclude`."""
    path = f"{repository.common_folder}/info/exclude"
    if os.path.islink(path):  # runclerk writes through no link, so they are all the user's.
        return lines_of(path)
    return patterns_in(exclude_file.users_text(repository.common_folder))


def old_rules(repository: Repository) -> frozenset[str]:
    """Return the `kept` rules of every workspace in the repository."""
    if os.path.islink(f"{repository.common_folder}/info/exclude"):
        return frozenset()
    return frozenset().union(
        *(rules.kept for rules in exclude_file.all_rules(repository.common_folder))
    )


def global_file(repository: Repository) -> str:
    """Return the path of the user's ignore file for all repositories."""
    folder = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    settings_files = (
        f"{repository.common_folder}/config",
        f"{folder}/git/config",
        os.environ.get("GIT_CONFIG_GLOBAL") or os.path.expanduser("~/.gitconfig"),
    )
    stamps = tuple(map(_stamp_behind_links, settings_files))
    named = _named_global_file(repository, (stamps, time.monotonic() // _SETTINGS_TRUSTED_FOR))
    return os.path.join(repository.top, named or f"{folder}/git/ignore")


@lru_cache(maxsize=256)
def _named_global_file(repository: Repository, version: object) -> str:
    named = repository.run("config", "--path", "core.excludesFile", accept=(0, 1))
    return os.fsdecode(named).removesuffix("\n")


def _stamp_behind_links(path: str) -> Stamp | None:
    """Return the stamp of one of the user's files, which a dotfile manager may have linked."""
    try:
        return stamp_of(os.stat(path))
    except OSError:
        return None


def gitignores_above(repository: Repository, path: str) -> list[str]:
    """Return the path of each `.gitignore` that could bear on a path, from the top down."""
    files = []
    while path != repository.top and is_within(path, repository.top):
        path = os.path.dirname(path)
        files.append(os.path.join(path, ".gitignore"))
    return files[::-1]


def version(repository: Repository, *paths: str) -> object:
    """Return a value that changes when the repository's rules for these paths do."""
    files = {f"{repository.top}/.gitignore"}
    for path in paths:
        files.update(gitignores_above(repository, path))
    stamps = (*map(stamp_at, sorted(files)), _stamp_behind_links(global_file(repository)))
    return exclude_file.users_text(repository.common_folder), hash(old_rules(repository)), stamps


def can_ask(path: str) -> bool:
    """Return whether git answers for a path. It refuses one that leads through a link."""
    folder = os.path.dirname(path)
    return os.path.realpath(folder) == folder


def matches(repository: Repository, paths: Sequence[str]) -> list[Match]:
    """Return the deciding rule for each absolute path."""
    with _checkers.use(repository, version(repository), lambda: _Checker(repository)) as checker:
        return checker.ask(paths)


def remembered_matches(repository: Repository, *paths: str) -> list[Match]:
    """Return the deciding rule for each path, asking git only after the rules have changed.

    This is meant for a few paths that come up in every pass.
    """
    return _remembered_matches(repository, paths, version(repository, *paths))


@lru_cache(maxsize=256)
def _remembered_matches(
    repository: Repository, paths: tuple[str, ...], version: object
) -> list[Match]:
    return matches(repository, paths)

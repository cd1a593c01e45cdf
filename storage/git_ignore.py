"""Asks git which rule ignores a path. One `git check-ignore` answers for a whole burst of passes."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from runclerk.storage import git_exclude
from runclerk.storage.git import Repository, environment, literal, stamp_at
from runclerk.storage.short_lived import ShortLived

_PIPE_HOLDS = 4096


class Match(NamedTuple):
    source: str = ""
    """The file that holds the rule."""
    pattern: str = ""

    @property
    def ignores(self) -> bool:
        return bool(self.pattern) and not self.pattern.startswith("!")


class _Checker:
    """It reads the exclude files and the top `.gitignore` once, and the others whenever it enters their folders."""

    def __init__(self, repository: Repository) -> None:
        import subprocess

        self._repository = repository
        self.kept = _kept_rules(repository)
        """Those of runclerk's that were there when it began."""
        command = repository.command("check-ignore", "-z", "--stdin", "--no-index", "--verbose", "--non-matching")
        pipe = subprocess.PIPE
        try:
            self._git = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, env=environment(), bufsize=0)
        except OSError as error:
            raise repository.failure("check-ignore", str(error)) from None

    def close(self) -> None:
        with self._git:
            self._git.kill()

    def ask(self, paths: Sequence[str]) -> list[Match]:
        matches: list[Match] = []
        batch = b"./.gitignore\0"  # This takes git out of the folders that it was last in.
        for path in paths:
            name = b"./" + os.fsencode(self._repository.relative(path)) + b"\0"
            if batch and len(batch + name) > _PIPE_HOLDS:  # Neither side may wait for the other to read.
                matches, batch = matches + self._answers(batch), b""
            batch += name
        return (matches + self._answers(batch))[1:]

    def _answers(self, batch: bytes) -> list[Match]:
        git, output, top = self._git, b"", self._repository.top
        assert git.stdin and git.stdout and git.stderr
        with suppress(BrokenPipeError):
            git.stdin.write(batch)
        while output.count(b"\0") < 4 * batch.count(b"\0"):
            if not (more := git.stdout.read(1 << 16)):
                raise self._repository.failure("check-ignore", os.fsdecode(git.stderr.read()))
            output += more
        fields = os.fsdecode(output).split("\0")
        pairs = zip(fields[0:-1:4], fields[2::4], strict=True)
        return [Match(source and os.path.join(top, source), pattern) for source, pattern in pairs]


_checkers = ShortLived[_Checker](3, _Checker.close)


def _kept_rules(repository: Repository) -> frozenset[str]:
    if os.path.islink(f"{repository.common_folder}/info/exclude"):  # runclerk writes through no link.
        return frozenset()
    return frozenset().union(*(rules.kept for rules in git_exclude.all_rules(repository.common_folder)))


def _version(repository: Repository) -> object:
    return git_exclude.users_text(repository.common_folder), stamp_at(f"{repository.top}/.gitignore")


def matches(repository: Repository, paths: Sequence[str]) -> list[Match]:
    """For each absolute path, the rule that decides on it. For a manifest or overview, runclerk's may be out of date.

    Each move may add a rule for its run. Those for single paths are applied here, so that git need not start again.
    """
    kept = _kept_rules(repository)
    while True:
        with _checkers.use(repository, _version(repository), lambda: _Checker(repository)) as checker:
            added = kept - checker.kept
            if not any("*" in rule.replace("\\*", "") for rule in added):
                found = checker.ask(paths)
                return (
                    [_with_added(repository, *pair, added) for pair in zip(paths, found, strict=True)]
                    if added
                    else found
                )
            _checkers.drop(repository)


def _with_added(repository: Repository, path: str, match: Match, added: frozenset[str]) -> Match:
    rule = "" if match.ignores else f"/{literal(repository.relative(path))}"
    for candidate in (rule, f"{rule}/", *(rule[: index + 1] for index, letter in enumerate(rule) if letter == "/")):
        if rule and candidate in added and f"!{candidate}/" not in added:
            return Match(f"{repository.common_folder}/info/exclude", candidate)
    return match


def ignored(repository: Repository, *paths: str) -> tuple[bool, ...]:
    """For a few paths that are asked about again and again: git is asked only after a change of the ignore files."""
    stamps = {}
    for path in paths:
        while len(path := path.rpartition("/")[0]) > len(repository.top) and path not in stamps:
            stamps[path] = stamp_at(f"{path}/.gitignore")
    return _ignored(repository, paths, (_version(repository), hash(_kept_rules(repository)), *stamps.values()))


@lru_cache(maxsize=256)
def _ignored(repository: Repository, paths: tuple[str, ...], version: object) -> tuple[bool, ...]:
    return tuple(match.ignores for match in matches(repository, paths))

"""Finds files that could escape the user's ignore rules, and the lines that would prevent that.

Nothing here decides whether a file is ignored. It proposes names and lines, and git is asked about
those.
"""

import os
import re
import string
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import takewhile
from typing import NamedTuple

from runclerk.git import check_ignore, repositories
from runclerk.git.check_ignore import Match
from runclerk.git.repositories import Repository
from runclerk.schemas.errors import IgnoreLine
from runclerk.storage.folder import is_inside, is_within

ANY_FILE = "any-file"
_SET = re.compile(r"(?<!\\)\[[!^]?]?(?:\[:\w+:]|[^]])*]")


class Rule(NamedTuple):
    """One line of an ignore file."""

    source: str
    """The file that holds it."""
    pattern: str
    base: str
    """The folder from which it is matched."""

    @property
    def is_exception(self) -> bool:
        return self.pattern.startswith("!")

    @property
    def is_anchored(self) -> bool:
        return "/" in self.pattern.rstrip("/")

    @property
    def is_in_gitignore(self) -> bool:
        return self.source == os.path.join(self.base, ".gitignore")

    @property
    def parts(self) -> list[str]:
        parts = self.pattern.removeprefix("!").strip("/").split("/")
        return parts if self.is_anchored else ["**", *parts]


class Reach(NamedTuple):
    """How a rule applies in a folder.

    `runs/*/.env` reaches `runs/a` by `runs` and `*`, and goes on with `.env`.
    """

    rule: Rule
    globs: tuple[str | None, ...]
    """The part of the rule that matched each name of the folder's path, or None where `**` did."""
    rest: str
    """Empty if the rule is for the folder itself."""


def rule_of(repository: Repository, match: Match) -> Rule:
    """Return the rule that git reported in a match."""
    folder = os.path.dirname(match.source)
    is_in_tree = os.path.basename(match.source) == ".gitignore" and is_within(
        folder, repository.top
    )
    return Rule(match.source, match.pattern, folder if is_in_tree else repository.top)


def examples(pattern: str) -> list[str]:
    """Return paths that a pattern matches.

    `*` and `?` are left in the paths, so only a rule that is as wide matches them.
    """
    pattern = _SET.sub(lambda found: _member_of(found[0]), pattern)
    if not pattern or pattern.endswith("/"):
        pattern += ANY_FILE
    depths = ("", "*/", "*/*/", "*/*/*/")
    paths = dict.fromkeys(repositories.unescaped(pattern.replace("**/", depth)) for depth in depths)
    return list(filter(is_inside, paths))


def _member_of(character_set: str) -> str:
    """Return a character that a set such as `[a-z]` matches, or "_" if none is found."""
    for name, members in (("digit", "0-9"), ("upper", "A-Z")):
        character_set = character_set.replace(f"[:{name}:]", members)
    character_set = re.sub(r"\[:\w+:]", "a-z", character_set).replace("[^", "[!")
    candidates = string.ascii_letters + string.digits + "._-"
    return next((each for each in candidates if fnmatchcase(each, character_set)), "_")


def _may_match(name: str, glob: str) -> bool:
    """Return whether one part of a rule matches a name. When in doubt, return True."""
    if "[:" in glob:
        return True
    glob = re.sub(r"\\(.)", r"[\1]", glob.replace("[^", "[!")).replace("[!]", "!")
    return fnmatchcase(name, glob) or fnmatchcase(name.lower(), glob.lower())


def _follow(
    parts: Sequence[str], names: Sequence[str]
) -> Iterator[tuple[tuple[str | None, ...], Sequence[str]]]:
    """Match a rule's first parts with a folder's names in every possible way.

    For each way, yield the globs used and the parts left.
    """
    if not names:
        yield (), parts
    elif parts and parts[0] == "**":
        yield from _follow(parts[1:], names)
        for globs, left in _follow(parts, names[1:]):
            yield (None, *globs), left
    elif parts and _may_match(names[0], parts[0]):
        for globs, left in _follow(parts[1:], names[1:]):
            yield (parts[0], *globs), left


def reaches(rule: Rule, folder: str) -> list[Reach]:
    """Return every way in which a rule applies in a folder."""
    found = []
    for globs, left in _follow(rule.parts, os.path.relpath(folder, rule.base).split("/")):
        slash = "/" if left and rule.pattern.endswith("/") else ""
        found.append(Reach(rule, globs, "/".join(left) + slash))
    return found


def _ignores_folder_above(rule: Rule, folder: str) -> bool:
    parent = os.path.dirname(folder)
    while len(parent) > len(rule.base):
        if any(not reach.rest for reach in reaches(rule, parent)):
            return True
        parent = os.path.dirname(parent)
    return False


def _rules_above(repository: Repository, folder: str) -> list[Rule]:
    global_file = check_ignore.global_file(repository)
    exclude_file = f"{repository.common_folder}/info/exclude"
    rules = [Rule(global_file, line, repository.top) for line in check_ignore.lines_of(global_file)]
    rules += [
        Rule(exclude_file, line, repository.top) for line in check_ignore.exclude_lines(repository)
    ]
    for file in check_ignore.gitignores_above(repository, folder):
        base = os.path.dirname(file)
        rules += [Rule(file, line, base) for line in check_ignore.lines_of(file)]
    return rules


def may_ignore(repository: Repository, workspace: str, paths: Sequence[str]) -> bool:
    """Return whether a `.gitignore` may treat these files unlike the rest of their workspace.

    False means that it plainly does not.
    """
    names = {name for path in paths for name in os.path.relpath(path, workspace).split("/")}
    files = {file for path in paths for file in check_ignore.gitignores_above(repository, path)}
    for file in files:
        for line in check_ignore.lines_of(file):
            last_part = line.rstrip("/").rpartition("/")[2]
            if any(_may_match(name, last_part) for name in names):
                return True
    return False


class MoveRules:
    """The rules that treat a folder's old place and its new one differently.

    Most rules, such as `*.log`, hold in both.
    """

    def __init__(self, repository: Repository, old: str, new: str) -> None:
        self._repository = repository
        self._old = old
        self._new = new
        self._rules = _rules_above(repository, old)
        self._at_old = self._local_reaches(self._rules, old, new)
        self._at_new = self._local_reaches(_rules_above(repository, new), new, old)

    @staticmethod
    def _local_reaches(rules: list[Rule], folder: str, other: str) -> list[Reach]:
        local = (rule for rule in rules if rule.is_anchored or not is_within(other, rule.base))
        return [reach for rule in local for reach in reaches(rule, folder)]

    def names_to_try(self) -> list[str]:
        """Return names for the files that the folder may yet get, and that could escape a rule."""
        found = self._at_old
        if any(reach.rule.is_exception for reach in self._at_new):  # That may undo any rule.
            found = [reach for rule in self._rules for reach in reaches(rule, self._old)]
        return [ANY_FILE, *(name for reach in found for name in examples(reach.rest))]

    def is_repeated(self, match: Match) -> bool:
        """Return whether equally good rules cover at the new place all that this one ignores."""
        rule = rule_of(self._repository, match)
        there = list(self._at_new)
        if is_within(self._new, rule.base):
            there += reaches(rule, self._new)
        usable = (each for each in there if each.rule.is_in_gitignore or not rule.is_in_gitignore)
        covered = {each.rest for each in usable if not each.rule.is_exception}
        rests = {reach.rest for reach in reaches(rule, self._old)}
        return bool(rests) and rests <= covered

    def lines(
        self, escapes: Sequence[tuple[Match, Match]], hides_by: Match | None, name: str
    ) -> list[IgnoreLine]:
        """Return lines that repeat the old place's rules for the new one.

        `escapes` has the old and new match of each file that would escape. `hides_by` is a rule
        that would hide one. `name` is the glob for the folder's name where the user's rule has
        none.
        """
        there = {(reach.rule.is_exception, reach.rest) for reach in self._at_new}
        wanted = [
            reach for reach in self._at_old if (reach.rule.is_exception, reach.rest) not in there
        ]
        lines = [self._repeat(reach, name) for reach in wanted]
        for before, after in escapes:
            rule = rule_of(self._repository, before)
            if after.is_exception or all(reach.rule != rule for reach in wanted):
                found = reaches(rule, self._old)
                if not found or _ignores_folder_above(rule, self._old):
                    found = [Reach(rule, (), "")]
                for reach in found:
                    lines.append(
                        below_exception(self._repository, self._repeat(reach, name), after)
                    )
        if hides_by and any(reach.rule.is_exception for reach in wanted):
            # `runs/*/*` is meant for the files of a run, but also matches all of
            # `runs/completed/a`.
            rule = rule_of(self._repository, hides_by)
            if rule.is_in_gitignore and any(not reach.rest for reach in reaches(rule, self._new)):
                folder = self._repeat(Reach(rule, (), ""), name)
                lines.insert(0, folder._replace(text=f"!{folder.text}"))
        elif not escapes:
            return []
        # At the end of another file, an exception would undo rules that it does not undo now.
        return [line for line in lines if line.below or not line.text.startswith("!")]

    def _repeat(self, reach: Reach, name: str) -> IgnoreLine:
        """Return the line that applies one rule of the old place to the new place."""
        rule = reach.rule
        is_own_file = rule.is_in_gitignore and is_within(self._new, rule.base)
        base = rule.base if is_own_file else self._repository.top
        old, new = (os.path.relpath(place, base).split("/") for place in (self._old, self._new))
        globs = [None] * (len(old) - len(reach.globs)) + list(reach.globs)
        pairs = zip(old[:-1], new[:-1], strict=False)
        shared = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
        parts = []
        for index, part in enumerate(new[:-1]):
            glob = globs[index] if index < shared else None
            parts.append(glob or repositories.literal(part))
        name = globs[-1] or name
        parts.append(name if _may_match(new[-1], name) else repositories.literal(new[-1]))
        text = "!" * rule.is_exception + "/".join(["", *parts, reach.rest])
        return IgnoreLine(
            os.path.join(base, ".gitignore"), text, rule.pattern if is_own_file else ""
        )


def below_exception(repository: Repository, line: IgnoreLine, after: Match) -> IgnoreLine:
    """Place a line below the exception that would otherwise undo it."""
    rule = rule_of(repository, after)
    if not (
        after.is_exception
        and rule.is_in_gitignore
        and is_within(rule.base, os.path.dirname(line.file))
    ):
        return line
    depth = rule.source.count("/") - line.file.count("/")
    parts = line.text.split("/")
    del parts[1 : 1 + depth]
    return IgnoreLine(rule.source, "/".join(parts), rule.pattern)


def line_for_sibling(
    repository: Repository, workspace: str, match: Match, old: str, new: str
) -> IgnoreLine:
    """Return the line that ignores `new` wherever a rule ignores `old`, which it is made from."""
    rule = rule_of(repository, match)
    sign = "!" * rule.is_exception
    if new.startswith(old):
        name = rule.parts[-1] + new.removeprefix(old)
    else:
        name = repositories.literal(os.path.relpath(new, os.path.dirname(old)))
    workspace = max(workspace, repository.top, key=len)
    is_own_file = rule.is_in_gitignore and is_within(workspace, rule.base)
    base = rule.base if is_own_file else repository.top
    if rule.is_anchored and rule.base == base:
        parts = rule.parts[:-1]
    else:
        folders = os.path.relpath(workspace, base).split("/")
        parts = [repositories.literal(part) for part in folders if part != "."] + ["**"]
    text = sign + "/".join(["", *parts, name])
    return IgnoreLine(os.path.join(base, ".gitignore"), text, rule.pattern if is_own_file else "")

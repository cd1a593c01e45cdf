"""Checks that a job leaves every file tracked, untracked or ignored, as it was before.

Only the user's own ignore rules count. Each `require_` function raises Withheld, with a sentence
that names the cause and the command that ends the wait.
"""

import os
from collections.abc import Collection, Mapping

from runclerk.git import check_ignore, ignore_lines, index_file, npm_ignore, repositories, staging
from runclerk.git.check_ignore import Match
from runclerk.git.repositories import Repository
from runclerk.model.reader import Reader
from runclerk.schemas.errors import IgnoreLine, Withheld
from runclerk.schemas.text import command
from runclerk.storage.folder import is_within


def is_asked(reader: Reader, job: str) -> bool:
    """Return whether the user wants this job done to tracked files too."""
    return reader.mode.names_run or job in reader.checkout.opted_in


def tracked(reader: Reader, path: str) -> dict[str, index_file.Entry]:
    """Return the tracked files at or below an absolute path.

    A run may hold a repository, so the nearest repository is asked.
    """
    repository = repositories.repository_of(max(os.path.dirname(path), reader.top.path, key=len))
    return index_file.tracked(repository, reader.top.path, path) if repository else {}


def is_in_jujutsu(path: str) -> bool:
    """Return whether a Jujutsu repository without `.git` may track the path.

    Such a repository has no index to ask.
    """
    folder = os.path.dirname(path)
    if not repositories.jujutsu_top(folder):
        return False
    repository = repositories.ignoring_repository_of(folder)
    return not (repository and check_ignore.matches(repository, [path])[0].cover)


def require_untracked(reader: Reader, source: str, *, asked: bool, remedy: str) -> None:
    """Raise Withheld if a folder has tracked files.

    If the user `asked`, raise only if the move cannot be staged, as in a sparse checkout.
    """
    path = reader.top.path_of(source)
    entries = tracked(reader, path).values()
    if any(entry.is_sparse for entry in entries):
        raise Withheld(
            "it does not move, since git is set to skip some of its files, as in a sparse checkout"
        )
    if asked:
        return
    if entries:
        raise Withheld(
            f"it does not move, since git tracks its files; {remedy} moves it and stages the move"
        )
    if is_in_jujutsu(path):
        raise Withheld(f"it does not move, since Jujutsu tracks its files; {remedy} moves it")


def stage_move(reader: Reader, source: str, destination: str) -> None:
    """Stage the move of a folder of the workspace, if git tracks anything under its old path."""
    top = reader.top
    repository = repositories.repository_of(top.path)
    if repository:
        staging.stage_move(repository, top.path, top.path_of(source), top.path_of(destination))


def require_same_after_move(
    reader: Reader,
    source: str,
    destination: str,
    names: Collection[str],
    *,
    is_leaving: bool,
    asked: bool,
    remedy: str = "",
) -> None:
    """Raise Withheld unless a folder's files are as ignored at its new place as they are now.

    Files that the folder may yet get count too. If the user `asked`, a file that git shows now may
    be ignored there, unless a line in `.gitignore` can prevent that.
    """
    repository = repositories.ignoring_repository_of(reader.top.path)
    if repository is None:
        return
    old = reader.top.path_of(source)
    new = reader.top.path_of(destination)
    rules = ignore_lines.MoveRules(repository, old, new)
    is_linked = os.path.islink(new)  # Git does not look beyond the link that was left there.
    stand_in = f"{new}-" if is_linked else new
    possible = [name for name in rules.names_to_try() if check_ignore.can_ask(f"{old}/{name}")]
    possible = [name for name in possible if check_ignore.can_ask(f"{stand_in}/{name}")]
    pairs = {
        f"{old}/{name}": f"{stand_in}/{name}"
        for name in (*names, *possible)
        if "/.git/" not in f"/{name}/"
    }
    escapes: dict[tuple[Match, Match], None] = {}
    hides_by = None
    for path, before, after in _changes(repository, pairs, old):
        if after.cover < before.cover:
            # Git names only the first rule that it meets, and for a stand-in perhaps not the right
            # one.
            may_be_masked = after.cover or (is_linked and not after.is_exception)
            if not (may_be_masked and rules.is_repeated(before)):
                escapes[before, after] = None
        elif os.path.lexists(path) and not tracked(reader, path):
            hides_by = after
    # A line for every run is right for the completed folder. On the way back it would hide all live
    # runs.
    name = "*" if is_leaving else repositories.literal(os.path.basename(new))
    lines = rules.lines(list(escapes), hides_by, name)
    place = f"{os.path.basename(os.path.dirname(new))}/"
    if escapes:
        (before, _), *_ = escapes
        raise _needs(
            reader,
            f'it does not move, since the ignore rule "{before.pattern}" does not cover {place}',
            lines,
        )
    if hides_by and (lines or not asked):
        reason = (
            f"it does not move, since git would ignore its files in {place} "
            f'by the rule "{hides_by.pattern}"'
        )
        raise _needs(reader, reason, lines, f"{remedy} moves it all the same" if remedy else "")
    if not is_linked:
        _require_same_filters(repository, old, pairs)


def _require_same_filters(repository: Repository, folder: str, pairs: Mapping[str, str]) -> None:
    """Raise Withheld if git would no longer pass a moved file through its filter.

    A rule in `.gitattributes` may have git encrypt a file, and a move may leave that rule behind,
    as it may an ignore rule.
    """
    files = [
        file.replace("/.gitignore", "/.gitattributes")
        for file in check_ignore.gitignores_above(repository, folder)
    ]
    files.append(f"{repository.common_folder}/info/attributes")
    if not any("filter=" in line for file in files for line in check_ignore.lines_of(file)):
        return
    before = staging.filters(repository, list(pairs))
    after = staging.filters(repository, list(pairs.values()))
    for path, old, new in zip(pairs, before, after, strict=True):
        if (
            old
            and old != new
            and os.path.lexists(path)
            and not os.path.exists(f"{folder}/.gitattributes")
        ):
            name = os.path.relpath(path, folder)
            reason = f'it does not move, since git would no longer pass {name} through "{old}"'
            raise Withheld(f"{reason}; repeat that rule of .gitattributes for the new place")


def require_same_after_renames(reader: Reader, source: str, renames: Mapping[str, str]) -> None:
    """Raise Withheld unless each file of a folder is as ignored at its new path as it is now.

    All paths are relative to the workspace.
    """
    top = reader.top
    repository = repositories.ignoring_repository_of(reader.top.path)
    if repository is None:
        return
    for old, new in renames.items():
        if (
            os.path.basename(old) == ".gitignore"
            and old != new
            and top.has_folder(os.path.dirname(new))
        ):
            raise Withheld(
                f"{old} stays, since its rules would change what git ignores in the run; "
                "move it by hand"
            )
    pairs = {
        top.path_of(old): top.path_of(new)
        for old, new in renames.items()
        if not top.has_folder(old)
    }
    for path, before, after in _changes(repository, pairs, top.path_of(source)):
        change = "no longer ignore" if after.cover < before.cover else "ignore"
        old, new = (os.path.relpath(each, top.path) for each in (path, pairs[path]))
        raise Withheld(f"{old} stays, since git would {change} it as {new}; move it by hand")
    npm_ignore.require_still_ignored(top.path, pairs, f"{source} stays", top.path_of(source))


def require_same_for_sibling(reader: Reader, old: str, new: str, refusal: str) -> None:
    """Raise Withheld unless a file made from another, such as a `.gz`, is as ignored as that one.

    Paths are absolute.
    """
    repository = repositories.ignoring_repository_of(os.path.dirname(old))
    if repository is None:
        return
    for _, before, after in _changes(repository, {old: new}):
        name = os.path.relpath(new, os.path.dirname(old))
        line = None
        if before.pattern:
            line = ignore_lines.line_for_sibling(repository, reader.top.path, before, old, new)
        if line and after.cover < before.cover:
            reason = f'{refusal}, since the ignore rule "{before.pattern}" does not cover {name}'
            raise _needs(reader, reason, [ignore_lines.below_exception(repository, line, after)])
        reason = f'{refusal}, since git would ignore {name} by the rule "{after.pattern}"'
        raise _needs(reader, reason, [line] if line and line.below else [])


def _changes(
    repository: Repository, pairs: Mapping[str, str], moving: str = ""
) -> list[tuple[str, Match, Match]]:
    """Return each old path that is not ignored as its new path is, with the two deciding rules."""
    found = check_ignore.matches(repository, [*pairs, *pairs.values()])
    changes = []
    for path, before, after in zip(pairs, found, found[len(pairs) :], strict=False):
        if moving and before.source and is_within(before.source, moving):
            continue  # The folder's own `.gitignore` moves with it.
        is_hidden_by_runclerk = before.pattern and not (before.cover or before.is_exception)
        becomes_ignored = after.cover and not before.cover and not is_hidden_by_runclerk
        if after.cover < before.cover or becomes_ignored:
            changes.append((path, before, after))
    return changes


def _needs(reader: Reader, reason: str, lines: list[IgnoreLine], otherwise: str = "") -> Withheld:
    """Return a Withheld that gives the reason and the way to fix it."""
    if lines:
        fix = command("doctor", "--fix", reader.top.path)
        return Withheld(f"{reason}; {fix} adds the lines that .gitignore needs", lines=lines)
    return Withheld(f"{reason}; {otherwise or 'change that rule to let it go on'}")

"""Keeps a file as ignored, or as committable, as it was when runclerk moves it or makes another from it."""

import os
from collections.abc import Iterable
from functools import partial

from runclerk.model.checkout import shared_pattern
from runclerk.model.context import PassContext, RunContext
from runclerk.schemas.errors import Withheld
from runclerk.storage import git, git_exclude, git_ignore, git_index, replace
from runclerk.storage.folder import is_within, joined, set_mtime
from runclerk.storage.git import Repository
from runclerk.storage.git_ignore import Match
from runclerk.storage.listing import Listing

_RECHECK = 30.0
"""The cure lies outside the run, so no event tells of it."""
_MANIFESTS = ("index.json", "index.runclerk.json")
_ANY_RUN = "any-other-run"


def _users_matches(repository: Repository, folder: str, names: Iterable[str]) -> dict[str, Match]:
    """The rule for each name in a folder, apart from those that hide runclerk's own files."""
    names, common = list(names), repository.common_folder
    found = dict(zip(names, git_ignore.matches(repository, [f"{folder}/{name}" for name in names]), strict=True))
    for name, match in found.items():
        if name in _MANIFESTS and match.source.endswith("/info/exclude"):
            is_kept = any(match.pattern in rules.kept for rules in git_exclude.all_rules(common))
            if not (is_kept or os.fsencode(match.pattern) in git_exclude.users_text(common).splitlines()):
                found[name] = Match()
    return found


def _rule(context: PassContext, repository: Repository, old: tuple[str, str], new: tuple[str, str]) -> str:
    """A rule for a name in a run. Among many runs it is for all, if the user's rule for the old name is too."""
    top, (source, old_name), (destination, name) = context.top, old, new
    elsewhere = f"{os.path.dirname(top.path_of(source))}/{_ANY_RUN}/{old_name}"
    if name and context.checkout.many_runs and git_ignore.ignored(repository, elsewhere)[0]:
        return repository.rule_for(top.path, f"{shared_pattern(destination)}/{git.literal(name)}")
    return repository.rule_for(top.path_of(destination), git.literal(name))


def _leads_through_link(context: PassContext, relative: str) -> bool:
    """Git refuses to look at such a path."""
    return os.path.realpath(path := context.top.path_of(relative)) != path


def rules_for_move(
    context: PassContext, source: str, destination: str, listing: Listing, *, completing: bool, merging: bool = False
) -> list[str]:
    """The exclude rules that must be added before a folder moves. Raises Withheld if none would do."""
    top, repository = context.top, git.ignoring_repository_of(context.top.path)
    if repository is None:
        return []
    old, new = top.path_of(source), top.path_of(destination)
    names = [name for name in (*listing.files, *listing.others) if "/.git/" not in f"/{name}/"]
    before = _users_matches(repository, old, names)
    can_ask = not _leads_through_link(context, destination)
    after = _users_matches(repository, new, names) if can_ask else dict.fromkeys(names, Match())
    # The folder's own ignore files move with it.
    names = [name for name in names if not is_within(before[name].source, old)]
    if not any(before[name].ignores or after[name].ignores for name in names):
        return []
    tracked, exposed = git_index.tracked(repository, top.path, old), set()
    container = os.path.basename(os.path.dirname(new))
    for name in names:
        is_ignored, rule = before[name].ignores and name not in tracked, after[name].pattern
        if is_ignored and not after[name].ignores:
            exposed.add(name)
        elif name in _MANIFESTS:
            continue
        # A rule that names the completed folder is meant for finished runs; any other would catch them by accident.
        elif not is_ignored and after[name].ignores and completing and container not in rule:
            reason = f'git would ignore {name} in {destination}, by the rule "{rule}", and leave it out of commits'
            raise Withheld(reason, _RECHECK)
    targets = sorted(exposed if merging else _outermost(repository, old, exposed, tracked))
    for name, match in _users_matches(repository, new, targets).items() if can_ask else ():
        if match.pattern.startswith("!") and match.source.endswith("/.gitignore"):  # That outranks the exclude file.
            reason = (
                f'git ignores {name or "it"} here, but "{match.pattern}" would make it committable in {destination}'
            )
            raise Withheld(reason, _RECHECK)
    return [_rule(context, repository, (source, name), (destination, name)) for name in targets]


def _outermost(repository: Repository, folder: str, names: set[str], tracked: Iterable[str]) -> set[str]:
    """Each name, or in its place the highest folder above it that is ignored and holds nothing tracked."""

    def prefixes(name: str) -> list[str]:
        return ["", *(name[: index + 1] for index, letter in enumerate(name) if letter == "/")]

    above = {prefix for name in names for prefix in prefixes(name)}
    free = sorted(above - {prefix for name in tracked for prefix in prefixes(name)})
    found = git_ignore.matches(repository, [f"{folder}/{prefix}".removesuffix("/") for prefix in free])
    ignored = {prefix for prefix, match in zip(free, found, strict=True) if match.ignores}
    return {next((prefix for prefix in prefixes(name) if prefix in ignored), name) for name in names}


def rules_for_link(context: PassContext, relative: str) -> list[str]:
    """Rules that hide a link at a run's path, but not a folder that may take its place. Ask before the move."""
    repository, path = git.ignoring_repository_of(context.top.path), context.top.path_of(relative)
    if repository is None:
        return []
    rule = repository.rule_for(context.top.path, git.literal(relative))
    return [rule] if git_ignore.matches(repository, [path])[0].ignores else [rule, f"!{rule}/"]


def keep(context: PassContext, rules: list[str]) -> None:
    if rules and (repository := git.ignoring_repository_of(context.top.path)):
        repository.exclude(rules, context.top.path)


def forget_link(context: PassContext, relative: str) -> None:
    if repository := git.ignoring_repository_of(context.top.path):
        rule = repository.rule_for(context.top.path, git.literal(relative))
        owner = repository.owner(context.top.path)
        git_exclude.update(owner, lambda old: old._replace(kept=old.kept - {rule, f"!{rule}/"}))


def make_as_visible(run: RunContext, log: str, narrative: str, *, check_only: bool = False) -> None:
    """Before lines move from the narrative to the log: git must treat both alike. Raises Withheld if it cannot."""
    repository = git.ignoring_repository_of(run.folder.path)
    if repository is None:
        return
    folder, _, name = log.rpartition("/")
    marker = joined(folder or ".", ".gitignore")
    paths = [run.folder.path_of(path) for path in (narrative, log, marker)]
    narrative_ignored, log_ignored, marker_ignored = git_ignore.ignored(repository, *paths)
    if not (narrative_ignored or log_ignored) or git_index.tracked(repository, run.top.path, paths[1]):
        return
    if narrative_ignored and not git_index.tracked(repository, run.top.path, paths[0]):
        if not (log_ignored or check_only or run.mode.dry_run):
            rule = repository.rule_for(run.folder.path, git.literal(log))
            if is_within(run.top.path, repository.top) and run.relative != ".":
                rule = _rule(run, repository, (run.relative, narrative), (run.relative, log))
            repository.exclude([rule], run.top.path)
    elif log_ignored:
        if marker_ignored or not folder or run.folder.stat(marker):
            raise Withheld(f"its machine lines stay in {narrative}, since git would ignore them in {log}", _RECHECK)
        if check_only:
            return
        # A rule such as `*.log` can be undone only by a .gitignore nearer to the file.
        write = partial(_create_quietly, run, marker, f"!/{git.literal(name)}\n".encode())
        run.perform("repair", f"wrote {marker}", f"git would ignore {log}, but not {narrative}", write, marker)


def _create_quietly(run: RunContext, path: str, data: bytes) -> None:
    """With the time of the run's last change, so that no wait begins anew."""
    replace.create(run.site, path, data)
    with run.folder.open_file(path) as descriptor:
        set_mtime(descriptor, int(run.last_change - 1) * 10**9)

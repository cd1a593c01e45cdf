"""Hides generated manifests and overviews from git, but never one that holds user data."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from runclerk.git import exclude_file, index_file, operations, repositories
from runclerk.git.blobs import read_blobs
from runclerk.git.checkout import shared_pattern
from runclerk.git.exclude_file import Rules
from runclerk.git.repositories import Repository
from runclerk.model import generated
from runclerk.model.context import PassContext, RunContext
from runclerk.schemas.errors import Busy, Problem, Withheld
from runclerk.storage.flush import is_blank
from runclerk.storage.folder import Folder, joined
from runclerk.storage.system.copiers import copier_in

if TYPE_CHECKING:
    from runclerk.layouts.base import Layout

Verdicts = tuple[tuple[str, bool], ...]
"""The names of a folder's manifests or overviews, each with whether that file is generated."""

FIX = "Make that file writable, or set hide_from_git = false."
_SAMPLE = 50
_RECHECK = 30.0
_SHARED_RULE_HOLDS = 1.0


def hides(context: PassContext, layout: "Layout") -> bool:
    """Return whether generated files are to be hidden from git.

    `hide_from_git` decides. If it is unset, they are hidden unless git tracks one of runclerk's
    manifests or overviews here.
    """
    if context.settings.hide_from_git is not None:
        return context.settings.hide_from_git
    repository = repositories.repository_of(context.top.path)
    top = context.top.path
    version = repository and repository.index_stamp
    if repository and version and version != context.checkout.hides[0]:
        is_tracked = False
        with suppress(Problem):  # Where git cannot be asked, hiding is the safer guess.
            blobs = index_file.blobs_named(repository, top, generated.NAMES)
            paths = sorted(blobs, key=len)[:_SAMPLE]
            contents = read_blobs(repository, [blobs[path] for path in paths]) if paths else {}
            is_tracked = any(
                generated.is_generated(layout, os.path.relpath(path, top), contents[blobs[path]])
                for path in paths
                if blobs[path] in contents
            )
        context.checkout.hides = version, not is_tracked
    return not version or context.checkout.hides[1]


def is_tracked(context: PassContext, name: str) -> bool:
    """Return whether git tracks this manifest or overview, or False if git cannot be asked."""
    # Where git cannot be asked, manifests and overviews are still written.
    with suppress(Problem):
        repository = repositories.repository_of(context.folder.path)
        if repository:
            blobs = index_file.blobs_named(repository, context.top.path, generated.NAMES)
            return context.folder.path_of(name) in blobs
    return False


def require_change_allowed(
    context: PassContext, layout: "Layout", name: str, *, is_generated: bool
) -> None:
    """Raise Withheld if writing this file would be all that `git status` shows in its folder.

    The file is a manifest or an overview. Raise Busy if the answer has to wait for git.
    """
    is_hidden = is_generated and hides(context, layout) and not is_tracked(context, name)
    is_wanted = context.settings.hide_from_git is False and not context.mode.live
    if not (is_hidden or is_wanted):
        operations.require_idle(context, name)
        # Where git cannot be asked, manifests and overviews are still written.
        with suppress(Problem):
            operations.require_uncommitted(context, context.folder, name)


def _shares_rule(context: PassContext, layout: "Layout", relative: str) -> bool:
    """Return whether a run's manifest is hidden by a `*` rule that many runs share."""
    checkout = context.checkout
    return (
        checkout.many_runs
        and relative != "."
        and (checkout.many_live_runs or layout.in_completed(relative))
    )


def _rules(
    context: PassContext,
    layout: "Layout",
    repository: Repository,
    folders: Mapping[str, Verdicts],
    hiding: bool,
) -> Rules:
    """Return the exclude rules that these folders need.

    A live run's rule is also made for its place in the completed folder, where its own tool may
    move it.
    """
    hidden = set()
    shown = set()
    seen = set()
    for relative, verdicts in folders.items():
        container = relative.rpartition("/")[0]
        if (container, verdicts) in seen and relative != ".":
            continue
        all_generated = all(is_generated for _, is_generated in verdicts)
        if all_generated and _shares_rule(context, layout, relative):
            seen.add((container, verdicts))  # The next such run would give the same rules.
        places = [relative]
        if relative != "." and not layout.in_completed(relative):
            later = layout.completed_path(relative)
            if later and later not in folders:
                places.append(later)
        for place in places:
            for name, is_generated in verdicts:
                if not is_generated:
                    shown.add(repositories.literal(joined(place, name)))
                elif hiding and _shares_rule(context, layout, place):
                    hidden.add(f"{shared_pattern(place)}/{name}")
                elif hiding:
                    hidden.add(repositories.literal(joined(place, name)))
    base = repository.rule_for(context.top.path, "")
    return Rules(
        frozenset(base + rule for rule in hidden), frozenset(base + rule for rule in shown)
    )


def _with_other_checkouts(
    layout: "Layout", repository: Repository, top: str, rules: Rules, old: Rules
) -> Rules:
    """Return `rules`, also showing each hidden path that holds user data in another worktree.

    A rule applies in every worktree.
    """
    doubtful = [rule for rule in rules.hidden - (old.hidden - old.shown) if "/*/" not in rule]
    if not doubtful:
        return rules
    with_user_data = set()
    for other in repository.other_checkouts():
        with suppress(OSError), Folder.open(other) as folder:
            for rule in doubtful:
                path = repositories.unescaped(rule)[1:]
                relative = os.path.relpath(f"{repository.top}/{path}", top)
                if folder.has_file(path) and not generated.holds_generated(
                    layout, folder, path, relative
                ):
                    with_user_data.add(rule)
    return rules._replace(shown=rules.shown | with_user_data)


def _require_no_copier(context: PassContext, repository: Repository) -> None:
    """Raise Busy in a live pass while `tar`, `rm` or the like is at work in the repository.

    A new file in `.git/info` would make an `rm -r` or a `tar` of the repository fail.
    """
    if context.mode.live and context.settings.manifest_quiet:
        name = copier_in(repository.git_folder, repository.top)
        if name:
            raise Busy(f"{name} is at work in the repository")


def before_manifest(run: RunContext, layout: "Layout", *, is_new: bool) -> None:
    """Update the rule for a run's manifest.

    This happens before runclerk writes the file, or at once when an agent has written it.
    """
    listing = run.listing
    checkout = run.checkout
    container = run.relative.rpartition("/")[0]
    is_repository = run.relative != "." and (
        ".git" in listing.ignored or ".git" in listing.ignored_folders
    )
    if run.mode.dry_run or not (is_new or run.mode.live or is_repository):
        return  # `sync` leaves the rest to `refresh`, which needs one write for all runs.
    is_usual = is_new and run.manifest_is_generated and run.manifest_name == generated.MANIFESTS[0]
    is_shared = is_usual and not is_repository and _shares_rule(run, layout, run.relative)
    if is_shared and time.monotonic() < checkout.shared_until.get(container, 0):
        return
    try:
        _add_rules(run, layout, run.folder.path if is_repository else run.top.path)
    except (OSError, Problem):  # `refresh` meets the same error, and makes it one finding.
        if is_new and run.manifest_is_generated:
            raise Withheld(
                f"its manifest cannot be hidden in git's exclude file. {FIX[:-1]}", _RECHECK
            ) from None
    if is_shared:
        checkout.shared_until[container] = time.monotonic() + _SHARED_RULE_HOLDS


def _add_rules(run: RunContext, layout: "Layout", top: str) -> None:
    """Add the rules that a run's manifests need to the exclude file.

    `top` is the workspace, or the run itself if that is a repository.
    """
    repository = repositories.ignoring_repository_of(top)
    if repository is None:
        return
    verdicts = manifest_verdicts(run) | {run.manifest_name: run.manifest_is_generated}
    if top == run.top.path:
        folders = {**dict.fromkeys(run.duplicates, ()), run.relative: tuple(verdicts.items())}
        rules = _rules(
            run, layout, repository, folders, run.manifest_is_generated and hides(run, layout)
        )
    else:
        hidden = {
            f"/{name}"
            for name in verdicts
            if verdicts[name] and run.settings.hide_from_git is not False
        }
        rules = Rules(
            frozenset(hidden), frozenset(f"/{name}" for name in verdicts if not verdicts[name])
        )
    owner = repository.owner(top)
    old = exclude_file.rules_of(owner)
    if not (rules.hidden <= old.hidden - old.shown and rules.shown <= old.shown):
        _require_no_copier(run, repository)
        exclude_file.add(owner, _with_other_checkouts(layout, repository, top, rules, old))


def before_move(run: RunContext, layout: "Layout", destination: str) -> None:
    """Add the rules that a run's manifests will need at the destination."""
    repository = repositories.ignoring_repository_of(run.top.path)
    verdicts = tuple(manifest_verdicts(run).items())
    if repository and verdicts:
        rules = _rules(run, layout, repository, {destination: verdicts}, hides(run, layout))
        exclude_file.add(repository.owner(run.top.path), rules)


def manifest_verdicts(run: RunContext) -> dict[str, bool]:
    """Return the names of the run's manifests, each with whether it is generated."""
    listing = run.listing
    present = (
        name for name in generated.MANIFESTS if name in listing.files or name in listing.ignored
    )
    return {name: run.manifest_is_generated and name == run.manifest_name for name in present}


def overview_verdicts(context: PassContext) -> dict[str, bool]:
    """Return the names of the overviews, each with whether it is generated.

    The one that is about to be written is included.
    """
    verdicts: dict[str, bool] = {}
    for name in generated.OVERVIEWS:
        if context.top.has_file(name):
            with context.top.open_file(name) as descriptor:
                head = os.pread(descriptor, 200, 0)
            verdicts[name] = generated.is_overview(head) or (
                is_blank(head) and context.settings.overview
            )
        elif (
            context.settings.overview and not any(verdicts.values()) and not context.top.stat(name)
        ):
            verdicts[name] = True
    return verdicts


def _others_files(
    context: PassContext, containers: Iterable[str], runs: Mapping[str, Verdicts]
) -> Iterator[str]:
    """Yield the files that a rule for many runs would match in folders that are not runs."""
    for container in containers:
        folders = {joined(container, name) for name in context.top.subfolders(container)}
        for folder in folders - runs.keys():
            with suppress(PermissionError):
                paths = (f"{folder}/{name}" for name in generated.MANIFESTS)
                yield from filter(context.top.has_file, paths)


def refresh(
    context: PassContext,
    layout: "Layout",
    folders: Mapping[str, Verdicts],
    containers: Iterable[str],
) -> None:
    """Set the workspace's rules to those that its folders need. "." is the workspace itself."""
    top = context.top
    repository = repositories.ignoring_repository_of(context.top.path)
    if repository is None or context.mode.dry_run:
        return
    hiding = hides(context, layout)
    owner = repository.owner(top.path)
    rules = _rules(context, layout, repository, folders, hiding)
    if context.checkout.many_runs:
        others = (
            path
            for path in _others_files(context, containers, folders)
            if not generated.holds_generated(layout, top, path, path)
        )
        shown = {repository.rule_for(top.path, repositories.literal(each)) for each in others}
        rules = rules._replace(shown=rules.shown | shown)
    rules = _with_other_checkouts(layout, repository, top.path, rules, exclude_file.rules_of(owner))

    def is_under_way(rule: str) -> bool:
        """Return whether the daemon may be writing this manifest in a pass not yet reported."""
        path = os.path.relpath(repository.top + repositories.unescaped(rule), top.path)
        folder = os.path.dirname(path)
        return bool(folder) and not folders.get(folder) and top.has_folder(folder)

    def change(old: Rules) -> Rules:
        unwanted = old.hidden - rules.hidden - rules.shown if hiding and context.mode.live else ()
        return Rules(rules.hidden | set(filter(is_under_way, unwanted)), rules.shown, old.kept)

    current = exclude_file.rules_of(owner)
    if change(current) != current:
        _require_no_copier(context, repository)
    exclude_file.update(owner, change)

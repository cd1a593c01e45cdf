"""Hides from git the manifests and overviews that runclerk can make again, and never one that holds anyone's words."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from runclerk.git import exclude_file, index_file, operations, repositories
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
"""The names of a folder's manifests or overviews, each with whether runclerk can make that file again."""

FIX = "Make that file writable, or set hide_from_git = false."
_SAMPLE = 50
_RECHECK = 30.0
_SHARED_RULE_HOLDS = 1.0


def hides(context: PassContext, layout: "Layout") -> bool:
    """The setting; if it is unset, whether git tracks none of runclerk's manifests and overviews here."""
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
            contents = (
                index_file.read_blobs(repository, [blobs[path] for path in paths]) if paths else []
            )
            is_tracked = any(
                generated.is_generated(layout, os.path.relpath(path, top), data)
                for path, data in zip(paths, contents, strict=True)
            )
        context.checkout.hides = version, not is_tracked
    return not version or context.checkout.hides[1]


def is_tracked(context: PassContext, name: str) -> bool:
    with suppress(Problem):  # Where git cannot be asked, manifests and overviews are still kept.
        repository = repositories.repository_of(context.folder.path)
        if repository:
            blobs = index_file.blobs_named(repository, context.top.path, generated.NAMES)
            return context.folder.path_of(name) in blobs
    return False


def require_change_allowed(
    context: PassContext, layout: "Layout", name: str, *, is_generated: bool
) -> None:
    """Raise Withheld if writing this manifest or overview would be all that `git status` shows in its folder."""
    is_hidden = is_generated and hides(context, layout) and not is_tracked(context, name)
    is_wanted = context.settings.hide_from_git is False and not context.mode.live
    if not (is_hidden or is_wanted):
        operations.require_idle(context, name)
        with suppress(
            Problem
        ):  # Where git cannot be asked, manifests and overviews are still kept.
            operations.require_uncommitted(context, context.folder, name)


def _shares_rule(context: PassContext, layout: "Layout", relative: str) -> bool:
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
    """A live run's rule is also made for its place in the completed folder, where its own tool may move it."""
    hidden = set()
    shown = set()
    seen = set()
    for relative, verdicts in folders.items():
        container = relative.rpartition("/")[0]
        if (container, verdicts) in seen and relative != ".":
            continue
        if all(is_generated for _, is_generated in verdicts) and _shares_rule(
            context, layout, relative
        ):
            seen.add((container, verdicts))  # The next such run would give the same rules.
        later = (
            None
            if relative == "." or layout.in_completed(relative)
            else layout.completed_path(relative)
        )
        for place in [relative, *([later] if later and later not in folders else [])]:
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
    """A rule applies in every worktree, so it is held back where its path holds someone's words in another."""
    doubtful = [rule for rule in rules.hidden - (old.hidden - old.shown) if "/*/" not in rule]
    taken = set()
    for other in repository.other_checkouts() if doubtful else ():
        with suppress(OSError), Folder.open(other) as folder:
            for rule in doubtful:
                path = repositories.unescaped(rule)[1:]
                relative = os.path.relpath(f"{repository.top}/{path}", top)
                if folder.has_file(path) and not generated.holds_generated(
                    layout, folder, path, relative
                ):
                    taken.add(rule)
    return rules._replace(shown=rules.shown | taken)


def _require_no_copier(context: PassContext, repository: Repository) -> None:
    """A new file in `.git/info` would make an `rm -r` or a `tar` of the repository fail."""
    if (
        context.mode.live
        and context.settings.manifest_quiet
        and (name := copier_in(repository.git_folder, repository.top))
    ):
        raise Busy(f"{name} is at work in the repository")


def before_manifest(run: RunContext, layout: "Layout", *, is_new: bool) -> None:
    """Bring the rule for a run's manifest in step before the file is written, or at once when an agent has."""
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
    except (OSError, Problem):  # `refresh` meets the same, and makes it one finding.
        if is_new and run.manifest_is_generated:
            raise Withheld(
                f"its manifest cannot be hidden in git's exclude file. {FIX[:-1]}", _RECHECK
            ) from None
    if is_shared:
        checkout.shared_until[container] = time.monotonic() + _SHARED_RULE_HOLDS


def _add_rules(run: RunContext, layout: "Layout", top: str) -> None:
    """`top` is the workspace, or the run itself if that is a repository."""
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
    repository = repositories.ignoring_repository_of(run.top.path)
    verdicts = tuple(manifest_verdicts(run).items())
    if repository and verdicts:
        rules = _rules(run, layout, repository, {destination: verdicts}, hides(run, layout))
        exclude_file.add(repository.owner(run.top.path), rules)


def manifest_verdicts(run: RunContext) -> dict[str, bool]:
    listing = run.listing
    present = (
        name for name in generated.MANIFESTS if name in listing.files or name in listing.ignored
    )
    return {name: run.manifest_is_generated and name == run.manifest_name for name in present}


def overview_verdicts(context: PassContext) -> dict[str, bool]:
    """The overviews that are there, and the one that is about to be written."""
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
    """Files that a rule for many runs would match in a folder that is not a run."""
    for container in containers:
        for folder in {
            joined(container, name) for name in context.top.subfolders(container)
        } - runs.keys():
            with suppress(PermissionError):
                yield from filter(
                    context.top.has_file, (f"{folder}/{name}" for name in generated.MANIFESTS)
                )


def refresh(
    context: PassContext,
    layout: "Layout",
    folders: Mapping[str, Verdicts],
    containers: Iterable[str],
) -> None:
    """Make the workspace's rules those that its folders call for. "." is the workspace itself."""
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
        rules = rules._replace(
            shown=rules.shown
            | {repository.rule_for(top.path, repositories.literal(each)) for each in others}
        )
    rules = _with_other_checkouts(layout, repository, top.path, rules, exclude_file.rules_of(owner))

    def is_under_way(rule: str) -> bool:
        """The daemon may be writing that manifest now, in a pass whose result has yet to come in."""
        path = os.path.relpath(repository.top + repositories.unescaped(rule), top.path)
        folder = os.path.dirname(path)
        return bool(folder) and not folders.get(folder) and top.has_folder(folder)

    def change(old: Rules) -> Rules:
        unwanted = old.hidden - rules.hidden - rules.shown if hiding and context.mode.live else ()
        return Rules(rules.hidden | set(filter(is_under_way, unwanted)), rules.shown, old.kept)

    if change(current := exclude_file.rules_of(owner)) != current:
        _require_no_copier(context, repository)
    exclude_file.update(owner, change)

"""Manages the `kept` rules of git's exclude file: those for links, and those of release 0.1.0.

The links are the ones that runclerk leaves at a moved run's old path. Release 0.1.0 wrote a rule of
its own so that a user's ignored file stayed ignored when it was moved or compressed. Such a rule
stays until the user's own rules cover the file.
"""

import os

from runclerk.git import check_ignore, exclude_file, ignore_lines, index_file, repositories
from runclerk.git.check_ignore import Cover
from runclerk.git.exclude_file import Rules
from runclerk.git.repositories import Repository
from runclerk.model.context import PassContext


def hide_link(context: PassContext, relative: str) -> None:
    """Hide the link that is about to take a run's path, but not a folder that later replaces it."""
    top = context.top
    repository = repositories.ignoring_repository_of(context.top.path)
    if repository is None:
        return
    rule = repository.rule_for(top.path, repositories.literal(relative))
    is_ignored = check_ignore.matches(repository, [top.path_of(relative)])[0].cover
    rules = {rule} if is_ignored else {rule, f"!{rule}/"}
    exclude_file.add(repository.owner(top.path), Rules(kept=frozenset(rules)))


def forget_link(context: PassContext, relative: str) -> None:
    """Remove the rules that `hide_link` added for a path."""
    repository = repositories.ignoring_repository_of(context.top.path)
    if repository:
        rule = repository.rule_for(context.top.path, repositories.literal(relative))
        owner = repository.owner(context.top.path)
        exclude_file.update(owner, lambda old: old._replace(kept=old.kept - {rule, f"!{rule}/"}))


def for_users_files(repository: Repository, workspace: str) -> frozenset[str]:
    """Return the rules that release 0.1.0 wrote for a workspace."""
    if not check_ignore.old_rules(repository):
        return frozenset()
    kept = exclude_file.rules_of(repository.owner(workspace)).kept
    links = {
        rule
        for rule in kept
        if f"!{rule}/" in kept or os.path.islink(repository.top + repositories.unescaped(rule))
    }
    return kept - links - {f"!{rule}/" for rule in links}


def drop_covered(context: PassContext) -> None:
    """Remove the old rules whose files the user's own rules now ignore."""
    top = context.top
    repository = repositories.ignoring_repository_of(context.top.path)
    if repository is None or context.mode.dry_run:
        return
    version = (
        check_ignore.version(repository, top.path_of(ignore_lines.ANY_FILE)),
        repository.index_stamp,
    )
    if version == context.checkout.old_rules_checked:
        return
    rules = for_users_files(repository, top.path)
    needed = {
        rule for rule in rules if not rule.startswith("!") and not _is_covered(repository, rule)
    }
    obsolete = {rule for rule in rules - needed if not (needed and rule.startswith("!"))}
    if obsolete:
        exclude_file.update(
            repository.owner(top.path), lambda old: old._replace(kept=old.kept - obsolete)
        )
    context.checkout.old_rules_checked = version


def _is_covered(repository: Repository, rule: str) -> bool:
    """Return whether the user's own rules ignore what an old rule does."""
    paths = [f"{repository.top}/{name}" for name in ignore_lines.examples(rule[1:])]
    if not (paths and all(map(check_ignore.can_ask, paths))):
        return False
    found = check_ignore.matches(repository, paths)
    if any(match.cover <= Cover.OLD_RULE for match in found):
        return False
    # A line that is not committed goes with the next `git stash`.
    files = {match.source for match in found if match.cover is Cover.EVERYWHERE}
    return all(index_file.is_committed(repository, file, file) for file in files)


def remove_own(workspace: str) -> None:
    """Remove the rules for runclerk's own files in a workspace.

    `workspace` may also be a run that is a repository.
    """
    repository = repositories.ignoring_repository_of(workspace)
    if repository:
        staying = Rules(kept=for_users_files(repository, workspace))
        exclude_file.update(repository.owner(workspace), lambda old: staying)

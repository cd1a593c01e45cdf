"""Output that is due but must not be compressed, with the reason for each file; and the ignore rules of the rest."""

import os

from runclerk.layouts.base import Layout
from runclerk.model.context import RunContext
from runclerk.schemas.errors import Withheld
from runclerk.storage import git, git_ignore, git_index, links


def _is_tracked(run: RunContext, layout: Layout, path: str) -> bool:
    """Until a move is committed, git tracks a file under the run's old path, and that counts too.

    A run may hold a repository of its own, so the nearest one is asked.
    """
    repository = git.repository_of(os.path.dirname(run.folder.path_of(path)))
    if repository is None:
        return False
    places = {run.folder.path}
    if len(repository.top) < len(run.folder.path):
        places.add(run.top.path_of(run.site.memo.get("move", {}).get("from") or layout.live_path(run.relative)))
    return any(git_index.tracked(repository, run.top.path, os.path.normpath(f"{place}/{path}")) for place in places)


def _reason(run: RunContext, layout: Layout, path: str, status: os.stat_result) -> str | None:
    if status.st_mode & 0o111 and not run.site.sidecar.invents_modes():
        return "it is executable"
    if status.st_nlink > 1:
        return "it has another hard link"
    if _is_tracked(run, layout, path):
        return "git tracks it"
    link = links.leading_to(run.site.sidecar, status)
    return link and f"the link {link} leads to it"


def free_to_compress(run: RunContext, layout: Layout, paths: list[str]) -> list[str]:
    """Notes in `run.stays` why the others are not."""
    if refusal := run.checkout.refusal("compress", run.folder.path):
        raise Withheld(f"its output is not compressed: {refusal}")
    by_reason: dict[str | None, list[str]] = {}
    for path in paths:
        if status := run.folder.stat(path):
            by_reason.setdefault(_reason(run, layout, path, status), []).append(path)
    free = by_reason.pop(None, [])
    for reason, (first, *others) in by_reason.items():
        run.stays.append(f"{first} is not compressed: {reason}" + f" (and so for {len(others):,} more)" * bool(others))
    return free


def keep_ignored(run: RunContext, paths: list[str]) -> None:
    """A log that git ignores must not become committable as a `.gz`, here or where its run may move."""
    for log in map(run.folder.path_of, paths):
        if repository := git.ignoring_repository_of(os.path.dirname(log)):
            plain, packed = git_ignore.matches(repository, [log, f"{log}.gz"])
            if plain.ignores and packed.pattern.startswith("!") and packed.source.endswith("/.gitignore"):
                name = os.path.relpath(log, run.folder.path)
                raise Withheld(f'{name} is not compressed: git ignores it, but "{packed.pattern}" exposes its .gz')
            if plain.ignores and not packed.ignores:
                base = max(run.top.path, repository.top, key=len)
                repository.exclude([repository.rule_for(base, f"**/{git.literal(os.path.basename(log))}.gz")], base)

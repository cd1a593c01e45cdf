"""What the passes over a workspace know of the git checkout around it, and whether git wrote a run's files."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from runclerk.storage import git, git_index
from runclerk.storage.folder import Folder, Stamp
from runclerk.storage.git import Repository

MANY_RUNS = 100
"""Beyond this many, runs share one exclude rule with a `*`. Git tries every rule on every untracked file."""


@dataclass
class Checkout:
    opted_in: frozenset[str] = frozenset()
    """The jobs that the user's own settings turn on."""
    first_pass: Callable[[Repository], float] = lambda repository: math.inf
    """What git had put there by then counts as handed over to runclerk."""
    many_runs: bool = False
    many_live_runs: bool = False
    hides: tuple[object, bool] = field(default=(None, True))
    """Whether runclerk's files are hidden, with the version of git's index that this was decided for."""
    shared_until: dict[str, float] = field(default_factory=dict)
    """By container: until when the shared rule for its manifests is taken to be there, without another look."""

    def count_runs(self, paths: Collection[str], in_completed: Callable[[str], bool]) -> None:
        self.many_runs = len(paths) > MANY_RUNS
        self.many_live_runs = self.many_runs and len(paths) - sum(map(in_completed, paths)) > MANY_RUNS

    def refusal(self, job: str, folder: str) -> str | None:
        """Jujutsu takes every file into its change at once, and has no index to say which of them it tracks."""
        if job in self.opted_in or not git.jujutsu_top(folder):
            return None
        return f"this is a Jujutsu repository without .git; set {job} = true to allow it"


def shared_pattern(relative: str) -> str:
    """A gitignore pattern for a run and its like: `missions/*/runs/*` for `missions/a/runs/b`."""
    parts = relative.split("/")
    return "/".join(
        git.literal(part) if index in (0, len(parts) - 2) and index < len(parts) - 1 else "*"
        for index, part in enumerate(parts)
    )


def written_by_git(workspace: str, folder: Folder, files: Mapping[str, Stamp], *, whole: bool) -> float | None:
    """When git wrote the newest of the files; None if someone else did.

    With `whole`, the files are all that the folder holds, and deleting a tracked one counts as writing.
    """
    repository = git.repository_of(folder.path)
    stamp = repository and repository.index_stamp
    latest = max((each[2] for each in files.values()), default=0)
    newest = {path: each for path, each in files.items() if each[2] == latest}
    if not (repository and stamp and newest) or any(each[1] > stamp[1] for each in newest.values()):
        return None  # Git writes its index after the files.
    index = git_index.index_of(repository, workspace)
    tracked = index.under(folder.path) if index and whole else {}
    for path, each in newest.items():
        entry = index and (tracked.get(path) if whole else index.under(folder.path_of(path)).get(""))
        if not (index and entry and index.was_written_by_git(folder.path_of(path), entry, each)):
            return None
    if any(path and not (entry.is_sparse or path in files or folder.stat(path)) for path, entry in tracked.items()):
        return None
    return max(each[1] for each in newest.values()) / 1e9

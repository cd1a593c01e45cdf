"""What the passes over a workspace know of the git checkout around it."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from runclerk.git import operations, repositories
from runclerk.model.context import GitGate
from runclerk.model.reader import Reader

MANY_RUNS = 100
"""Beyond this many, runs share one exclude rule with a `*`.

Git tries every rule on every untracked file.
"""


@dataclass
class Checkout:
    """The state that one workspace's passes share about its git checkout."""

    opted_in: frozenset[str] = frozenset()
    """The jobs that the user's own settings turn on."""
    many_runs: bool = False
    many_live_runs: bool = False
    hides: tuple[object, bool] = field(default=(None, True))
    """The version of git's index last looked at, and whether runclerk's files are hidden for it."""
    shared_until: dict[str, float] = field(default_factory=dict)
    """By container, until when its shared manifest rule is assumed to exist."""
    last_work: tuple[float, float] = (0, 0)
    """When git was last asked for the checkout's last commit or changed file, and its answer."""
    old_rules_checked: object = None
    """The version of the ignore rules that an earlier release's rules were last compared with."""

    def count_runs(self, paths: Collection[str], in_completed: Callable[[str], bool]) -> None:
        """Record whether there are more than MANY_RUNS runs, and more than that many live ones."""
        self.many_runs = len(paths) > MANY_RUNS
        self.many_live_runs = (
            self.many_runs and len(paths) - sum(map(in_completed, paths)) > MANY_RUNS
        )

    def require(self, reader: Reader, gate: GitGate, path: str) -> None:
        """Raise Busy or Withheld unless git allows a write to the path now."""
        if gate != "none":
            operations.require_idle(reader, path if gate == "generated" else None)
        if gate == "idle":
            operations.require_uncommitted(reader, reader.folder, path)


def shared_pattern(relative: str) -> str:
    """Return a gitignore pattern that matches a run and others like it.

    For `missions/a/runs/b` that is `missions/*/runs/*`.
    """
    parts = relative.split("/")
    globs = []
    for index, part in enumerate(parts):
        is_fixed = index in (0, len(parts) - 2) and index < len(parts) - 1
        globs.append(repositories.literal(part) if is_fixed else "*")
    return "/".join(globs)

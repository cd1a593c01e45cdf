"""What the passes over a workspace know of the git checkout around it."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from runclerk.git import operations, repositories
from runclerk.model.context import GitGate
from runclerk.model.reader import Reader

MANY_RUNS = 100
"""Beyond this many, runs share one exclude rule with a `*`. Git tries every rule on every untracked file."""


@dataclass
class Checkout:
    opted_in: frozenset[str] = frozenset()
    """The jobs that the user's own settings turn on."""
    many_runs: bool = False
    many_live_runs: bool = False
    hides: tuple[object, bool] = field(default=(None, True))
    """Whether runclerk's files are hidden, with the version of git's index that this was decided for."""
    shared_until: dict[str, float] = field(default_factory=dict)
    """By container: until when the shared rule for its manifests is taken to be there, without another look."""
    old_rules_checked: object = None
    """The version of the ignore rules for which an earlier release's rules were last compared with them."""

    def count_runs(self, paths: Collection[str], in_completed: Callable[[str], bool]) -> None:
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
    """A gitignore pattern for a run and its like: `missions/*/runs/*` for `missions/a/runs/b`."""
    parts = relative.split("/")
    return "/".join(
        repositories.literal(part)
        if index in (0, len(parts) - 2) and index < len(parts) - 1
        else "*"
        for index, part in enumerate(parts)
    )

"""What every benchmark is given: the options, scratch space, and the generated trees."""

import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from random import Random

import trees
from clerk import Clerk
from programs import warm
from trees import Tree

_GENERATION = 1
"""Raise it when a generator changes, so that kept trees are made again."""
_KEPT_FOR = 5 * trees.DAY
"""After this, a kept tree's active runs would soon count as stale."""
STANDARD_RUNS = 2000


class Bench:
    def __init__(self, store: Path, scratch: Path, scale: float, repeats: int, seed: int) -> None:
        self._store, self._scratch, self._scale, self._seed = store, scratch, scale, seed
        self.rounds = range(repeats)
        self._synced: dict[Path, Clerk] = {}

    def scaled(self, full: int, least: int = 1) -> int:
        return max(least, round(full * self._scale))

    def random(self, purpose: str) -> Random:
        return Random(f"{self._seed} {purpose}")

    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(prefix="", dir=self._scratch))

    def clerk(self) -> Clerk:
        """runclerk with no settings and an empty cache."""
        return Clerk(self.folder())

    def generated(self, name: str, make: Callable[[Path, Random], None]) -> Path:
        path = self._store / f"{name}-scale{self._scale:g}-seed{self._seed}-v{_GENERATION}"
        complete = path.with_name(f"{path.name}.complete")
        if not (
            path.is_dir()
            and complete.exists()
            and time.time() - complete.stat().st_mtime < _KEPT_FOR
        ):
            print(f"  (generating {name})", flush=True)
            complete.unlink(missing_ok=True)
            shutil.rmtree(path, ignore_errors=True)
            path.mkdir(parents=True)
            make(path, self.random(name))
            complete.touch()
        return path

    def tree(
        self, name: str = "standard", sizes: tuple[int, int] = trees.STANDARD_SIZES, times: int = 1
    ) -> Tree:
        runs = self.scaled(STANDARD_RUNS, 8) * times
        return Tree(
            self.generated(
                name, lambda path, random: trees.make_workspace(path, random, runs, sizes)
            )
        )

    def reset(self, tree: Tree) -> None:
        if clerk := self._synced.pop(tree.path, None):
            shutil.rmtree(clerk.home)
        tree.reset()

    def first_sync(self, tree: Tree) -> float:
        self.reset(tree)
        warm(tree.path)
        clerk = self.clerk()
        took = clerk.timed("sync", tree.path)
        self._synced[tree.path] = clerk
        return took

    def synced(self, tree: Tree) -> Clerk:
        """runclerk with the tree up to date and in its cache."""
        if clerk := self._synced.get(tree.path):
            tree.remove_added()
            clerk.without_wait(False).timed("sync", tree.path)
        else:
            self.first_sync(tree)
        return self._synced[tree.path]

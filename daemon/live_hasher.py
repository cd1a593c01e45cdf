"""Hashing for the daemon: large files in the background, and growing ones at a bounded rate."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from runclerk.daemon.hash_pool import HashPool
from runclerk.schemas.errors import Cancelled
from runclerk.storage.digests import LARGE, Checkpoint, Digests, Hasher, digest_below, trusted_at
from runclerk.storage.folder import CTIME_NS, INODE, SIZE, Folder, Stamp

_STREAK = 4
"""How many times in a row a file must have grown to count as growing."""
_RECENT = 60


@dataclass(slots=True)
class _Growth:
    stamp: Stamp
    streak: int = 0
    hashed_at: float = 0
    cost: float = 0
    """How long the last attempt to hash it took."""
    heard_at: float = 0
    """The last event while it was growing. Between passes, only events show that it still is."""

    @property
    def lull(self) -> float:
        """Return how many seconds a pause in the file's growth has to last to count as the end."""
        return max(0.2, 10 * self.cost)

    def is_growing(self, now: float) -> bool:
        if self.streak < _STREAK:
            return False
        last_change = max(self.stamp[CTIME_NS] / 1e9, self.heard_at)
        return now - last_change < self.lull


class LiveHasher(Hasher):
    """A `Hasher` that does not make a pass wait for large or growing files."""

    def __init__(
        self, pool: HashPool, on_done: Callable[[str], None], checkpoint: Checkpoint
    ) -> None:
        self._pool = pool
        self._on_done = on_done
        self._checkpoint = checkpoint
        self._growth: dict[str, _Growth] = {}
        self._underway: set[str] = set()
        self._results: dict[Stamp, tuple[str | OSError, float]] = {}

    @property
    def backlog(self) -> int:
        """Return how many files are queued or being hashed in the background."""
        return len(self._underway)

    def is_growing(self, top: Folder, path: str) -> bool:
        growth = self._growth.get(top.path_of(path))
        return growth is not None and growth.is_growing(time.time())

    def goes_on_growing(self, absolute: str) -> bool:
        """Note an event on a file. Return True if it was growing already, so this is no news."""
        growth = self._growth.get(absolute)
        now = time.time()
        if growth is None or not growth.is_growing(now):
            return False
        growth.heard_at = now
        return True

    def is_hashing(self, top: Folder, path: str) -> bool:
        return top.path_of(path) in self._underway

    def hash_files(self, top: Folder, files: dict[str, Stamp], checkpoint: Checkpoint) -> Digests:
        now = time.time()
        due = {}
        timed = []
        for path, stamp in files.items():
            is_recent = now - stamp[CTIME_NS] / 1e9 < _RECENT
            growth = self._observe(top.path_of(path), stamp) if is_recent else None
            if (
                growth
                and growth.is_growing(now)
                and now < growth.hashed_at + max(1, 50 * growth.cost)
            ):
                continue
            due[path] = stamp
            if growth and growth.streak and stamp[SIZE] < LARGE:
                timed.append(growth)
        digests = super().hash_files(top, due, checkpoint)
        for growth in timed:
            growth.hashed_at = now
            growth.cost = min(time.time() - now, growth.stamp[SIZE] / 100e6)
        return {**dict.fromkeys(files), **digests}

    def _observe(self, absolute: str, stamp: Stamp) -> _Growth:
        """Update and return the record of how the file has been growing."""
        growth = self._growth.setdefault(absolute, _Growth(stamp))
        before = growth.stamp
        if stamp != before:
            interval = (stamp[CTIME_NS] - before[CTIME_NS]) / 1e9
            steady = interval < max(1, 5 * growth.lull, 10 * stamp[SIZE] / 100e6)
            # A large file that changes in place, as a database does, costs as much as one that
            # grows.
            is_same_file = stamp[INODE] == before[INODE]
            grew = is_same_file and (stamp[SIZE] > before[SIZE] or stamp[SIZE] >= LARGE)
            if steady and grew:
                growth.streak += 1
            elif steady:
                # runclerk's own rewrite shrinks a narrative, which should not make a busy one
                # look calm.
                growth.streak //= 2
            else:
                growth.streak = 0
            growth.stamp = stamp
        return growth

    def hash_large(self, top: Folder, files: dict[str, Stamp], checkpoint: Checkpoint) -> Digests:
        digests: Digests = {}
        for path, stamp in files.items():
            result = self._results.pop(stamp, None)
            digests[path] = result and result[0]
            if result is None and not self.is_hashing(top, path):
                self._underway.add(top.path_of(path))
                self._pool.submit(stamp[SIZE], partial(self._hash_apart, top.path, path, stamp))
        return digests

    def _hash_apart(self, run_path: str, path: str, stamp: Stamp) -> None:
        """Hash one file on a thread of the pool, store the result, and call `on_done`."""
        absolute = f"{run_path}/{path}"
        time.sleep(min(2, max(0, trusted_at(stamp) - time.time())))
        started = time.time()
        try:
            # The path is only a hint: the stamp decides whether what is found there is the file
            # meant.
            with (
                suppress(Cancelled, FileNotFoundError, NotADirectoryError),
                Folder.open(run_path) as run,
            ):
                self._checkpoint()
                digest = digest_below(run, path, stamp, self._checkpoint)
                if digest:
                    self._results[stamp] = digest, time.time()
        except OSError as error:
            self._results[stamp] = error, time.time()
        finally:
            growth = self._growth.get(absolute)
            if growth:
                growth.hashed_at = time.time()
                growth.cost = time.time() - started
            self._underway.discard(absolute)
            self._on_done(run_path)

    def forget_old(self) -> None:
        """Forget files that have stopped changing, and results that no pass has collected."""
        now = time.time()
        for absolute, growth in list(self._growth.items()):
            if now - growth.stamp[CTIME_NS] / 1e9 > (_RECENT if growth.streak else 2):
                self._growth.pop(absolute, None)
        for stamp, (_, when) in list(self._results.items()):
            if now - when > 10 * _RECENT:
                self._results.pop(stamp, None)

"""The threads that hash large files."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from runclerk.storage.folder import MIB

HUGE = 256 * MIB


class HashPool:
    """Runs hashing work in the background.

    Huge files have threads of their own, so that no number of them makes a smaller file wait.
    """

    def __init__(self) -> None:
        self._large = ThreadPoolExecutor(4, "hash")
        self._huge = ThreadPoolExecutor(2, "hash-huge")

    def submit(self, size: int, work: Callable[[], None]) -> None:
        pool = self._huge if size >= HUGE else self._large
        pool.submit(work)

    def close(self) -> None:
        for pool in (self._large, self._huge):
            pool.shutdown(wait=False, cancel_futures=True)

"""The threads that hash large files."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from runclerk.storage.folder import MIB

HUGE = 256 * MIB


class HashPool:
    """Huge files have threads of their own, so that no number of them keeps a smaller file waiting."""

    def __init__(self) -> None:
        self._large, self._huge = ThreadPoolExecutor(4, "hash"), ThreadPoolExecutor(2, "hash-huge")

    def submit(self, size: int, work: Callable[[], None]) -> None:
        (self._huge if size >= HUGE else self._large).submit(work)

    def close(self) -> None:
        for pool in (self._large, self._huge):
            pool.shutdown(wait=False, cancel_futures=True)

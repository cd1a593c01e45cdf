"""The threads that hash large files."""

from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any, TypeVar

from runclerk.storage.folder import MIB, Stamp

HUGE = 256 * MIB
Result = TypeVar("Result")


class HashPool(Executor):
    """Huge files have threads of their own, so that no number of them keeps a smaller file waiting."""

    def __init__(self) -> None:
        self._large, self._huge = ThreadPoolExecutor(4, "hash"), ThreadPoolExecutor(2, "hash-huge")

    def submit(self, work: Callable[..., Result], /, *arguments: Any, **options: Any) -> Future[Result]:
        """The last argument is the file's stamp."""
        stamp: Stamp = arguments[-1]
        return (self._huge if stamp[0] >= HUGE else self._large).submit(work, *arguments, **options)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        for pool in (self._large, self._huge):
            pool.shutdown(wait, cancel_futures=cancel_futures)

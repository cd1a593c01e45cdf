"""Spreads work that releases the GIL, such as hashing and compressing, over the cores."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from runclerk.schemas.errors import Cancelled

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_threads(
    work: Callable[[Item, Callable[[], None]], Result],
    items: Sequence[Item],
    checkpoint: Callable[[], None],
) -> Iterator[Result]:
    """Run `work` on each item in a pool of threads, and yield the results in order.

    When the caller stops, as on Ctrl-C, the threads stop at their next checkpoint.
    """
    abandoned = threading.Event()

    def shared_checkpoint() -> None:
        if abandoned.is_set():
            raise Cancelled
        checkpoint()

    pool = ThreadPoolExecutor(min(8, os.cpu_count() or 1))
    try:
        yield from pool.map(lambda item: work(item, shared_checkpoint), items)
    finally:
        abandoned.set()
        pool.shutdown(cancel_futures=True)

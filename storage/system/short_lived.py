"""A cache for what is costly to make and large to keep, such as git's index.

A value serves a burst of passes, and is then dropped.
"""

import os
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

Value = TypeVar("Value")


class ShortLived(Generic[Value]):
    """Holds each value for `seconds` after it was made, and then calls `close` on it."""

    def __init__(self, seconds: float, close: Callable[[Value], None] = lambda value: None) -> None:
        self._seconds = seconds
        self._close = close
        self._reset()
        # A forked worker has neither the timers nor the children.
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._entries: dict[Hashable, tuple[object, Value, threading.Timer]] = {}

    @contextmanager
    def use(self, key: Hashable, version: object, make: Callable[[], Value]) -> Iterator[Value]:
        """Yield the value for `key`, to one thread at a time.

        The value is made anew if its version differs. An error in the block drops it.
        """
        with self._lock:
            if key not in self._entries or self._entries[key][0] != version:
                self.drop(key)
                timer = threading.Timer(self._seconds, self.drop, [key])
                timer.daemon = True
                self._entries[key] = version, make(), timer
                timer.start()
            try:
                yield self._entries[key][1]
            except BaseException:
                self.drop(key)
                raise

    def drop(self, key: Hashable) -> None:
        with self._lock:
            entry = self._entries.pop(key, None)
            if entry:
                entry[2].cancel()
                self._close(entry[1])

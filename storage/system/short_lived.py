"""A cache for what is costly to make and large to keep, such as git's index.

A value serves a burst of passes, and is then dropped.
"""

import os
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Generic, NamedTuple, TypeVar

Value = TypeVar("Value")
MOST_VALUES = 8
"""A value may hold a process and its pipes, and a folder of projects has hundreds of keys."""


class _Entry(NamedTuple, Generic[Value]):
    version: object
    value: Value
    expires: float


class ShortLived(Generic[Value]):
    """Holds each value for `seconds` after it was made, and then calls `close` on it."""

    def __init__(self, seconds: float, close: Callable[[Value], None] = lambda value: None) -> None:
        self._seconds = seconds
        self._close = close
        self._reset()
        # A forked worker has neither the timer nor the children.
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._changed = threading.Condition()
        self._entries: dict[Hashable, _Entry[Value]] = {}
        """The values that nobody is using, the least recently used first."""
        self._in_use: set[Hashable] = set()
        self._has_timer = False

    @contextmanager
    def use(self, key: Hashable, version: object, make: Callable[[], Value]) -> Iterator[Value]:
        """Yield the value for `key`, to one thread at a time. Users of other keys do not wait.

        The value is made anew if its version differs. An error in the block drops it.
        """
        with self._changed:
            self._changed.wait_for(lambda: key not in self._in_use)
            self._in_use.add(key)
            entry = self._entries.pop(key, None)
        try:
            if entry and (entry.version != version or entry.expires < time.monotonic()):
                self._close(entry.value)
                entry = None
            entry = entry or _Entry(version, make(), time.monotonic() + self._seconds)
            yield entry.value
        except BaseException:
            if entry:
                self._close(entry.value)
                entry = None
            raise
        finally:
            self._give_back(key, entry)

    def _give_back(self, key: Hashable, entry: _Entry[Value] | None) -> None:
        with self._changed:
            self._in_use.discard(key)
            self._changed.notify_all()
            if entry:
                self._entries[key] = entry
            if not self._has_timer:
                self._start_timer()
            surplus = [self._entries.pop(each) for each in list(self._entries)[:-MOST_VALUES]]
        for each in surplus:
            self._close(each.value)

    def _start_timer(self) -> None:
        """Have the values dropped when the first of them expires, if there are any."""
        self._has_timer = bool(self._entries)
        if self._entries:
            first = min(entry.expires for entry in self._entries.values())
            timer = threading.Timer(first - time.monotonic(), self._drop_expired)
            timer.daemon = True
            timer.start()

    def _drop_expired(self) -> None:
        with self._changed:
            now = time.monotonic()
            keys = [key for key, entry in self._entries.items() if entry.expires <= now]
            expired = [self._entries.pop(key) for key in keys]
            self._start_timer()
        for entry in expired:
            self._close(entry.value)

    def drop(self, key: Hashable) -> None:
        """Drop a key's value, once nobody is using it."""
        with self._changed:
            self._changed.wait_for(lambda: key not in self._in_use)
            entry = self._entries.pop(key, None)
        if entry:
            self._close(entry.value)

"""Gives the system back the memory that finished work has freed.

glibc holds it in a pool for each thread, so a daemon would otherwise stay as large as its busiest
moment made it.
"""

import ctypes

_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # Other C libraries have none.


class MemoryTrimmer:
    def __init__(self) -> None:
        self._at_last_tick = self._at_last_trim = 0

    def tick(self, tasks_done: int) -> None:
        """Trim once for each spell of work, after a whole tick in which no task ended."""
        if _malloc_trim and tasks_done == self._at_last_tick != self._at_last_trim:
            _malloc_trim(0)
            self._at_last_trim = tasks_done
        self._at_last_tick = tasks_done

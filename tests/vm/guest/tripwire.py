"""The service's command during the power cuts: runclerk itself, stopped dead at one system call of
one operation.
"""

import json
import os
import re
import sys
import threading
import time
from pathlib import Path

import host

AIM = Path("/run/user/1000/aim.json")
# Calls are named as in the torture harness. Only those that change what a later boot finds are
# counted.
_COUNTED = r"(torn-)?p?write |(fsync|ftruncate|rename|move|exchange|unlink) "
# Each operation's first call, and about how many it has.
_OPERATIONS = {
    "rewrite": (r"(rename|move) .*/journal/.*\.(rewrite|swap)$", 14),
    "move": (r"move .*/completed/[^/]+$", 4),
    "compression": (r"(rename|move) .*/journal/.*\.gzip$", 12),
}


class Tripwire:
    def __init__(self):
        self._aim, self._calls_left, self._lock = None, None, threading.Lock()

    def before(self, call, half=None):
        with self._lock:  # It is never released after the cut, which stops the other threads too.
            if self._aim is None and AIM.exists():
                self._aim = json.loads(AIM.read_text())
            if self._aim and f" {self._aim['workspace']}/" in call and "/staging" not in call:
                self._count(call, half)

    def _count(self, call, half):
        first, length = _OPERATIONS[self._aim["operation"]]
        if self._calls_left is None and re.match(first, call):
            self._calls_left = int(self._aim["share"] * length)
        if self._calls_left is not None and re.match(_COUNTED, call):
            self._calls_left -= 1
            if self._calls_left < 0:
                self._cut(call, half)

    def _cut(self, call, half):
        if half:
            half()
            os.sync()  # As if the kernel had written the first pages back.
        elif self._aim["late"]:
            time.sleep(
                3
                # The writers' syncs commit runclerk's renames, but not the data that it left
                # unsynced.
            )
        host.say(f"CUT at {call.replace(self._aim['workspace'] + '/', '')}")
        threading.Event().wait()


if __name__ == "__main__":
    import launcher

    from runclerk.cli.main import main

    launcher._intercept(Tripwire().before, flags=True, durable="--unsafe" not in sys.argv)
    sys.argv = ["runclerk", "watch"]
    main()

"""Chooses the tests for a mutant.

Leaving one out can only let a mutant survive, never hide a survivor.
"""

import re
import sys
import threading
from collections import Counter, defaultdict
from pathlib import Path

import pytest
from _pytest.runner import runtestprotocol

_OTHERS = 30
"""How many tests a mutant gets at first, beyond those in the files that are named after its module.
"""


class Coverage:
    """Runs the tests once, and notes the lines of storage/ that each one runs."""

    def __init__(self, items, modules):
        self.modules = modules
        self._names = {module.__file__: name for name, module in modules.items()}
        self._sources = {
            name: Path(file).read_text().splitlines() for file, name in self._names.items()
        }
        self._tests_of, self._cost = defaultdict(set), Counter()
        for item in items:
            # These take most of the time, and a power cut leaves all that a kill does.
            if not (
                hasattr(item, "callspec")
                and item.callspec.params.get("at_every_step") in ("kill", "I/O error")
            ):
                self._trace(item)

    def _trace(self, item):
        def on_line(frame, event, argument):
            if name := self._names.get(frame.f_code.co_filename):
                self._tests_of[name, frame.f_lineno].add(item)
                self._cost[item] += 1
                return on_line
            return None

        threading.settrace(on_line)
        sys.settrace(on_line)
        reports = runtestprotocol(item, log=False)
        sys.settrace(None)
        threading.settrace(None)
        for failure in (report for report in reports if report.failed):
            pytest.exit(f"{item.nodeid} fails with no mutant:\n{failure.longreprtext}", 2)
        for value in (value for module in self.modules.values() for value in vars(module).values()):
            if hasattr(value, "cache_clear"):
                value.cache_clear()

    def _running(self, places):
        return set().union(*(self._tests_of.get(place, ()) for place in places))

    def _covering(self, mutant):
        module, definition = mutant.module, mutant.definition
        if (
            mutant.owner.isupper()
        ):  # A constant: the tests of the lines that name it, or else all of the module's.
            named = re.compile(rf"\b({mutant.owner})\b")
            lines = [
                (name, *each)
                for name, source in self._sources.items()
                for each in enumerate(source, 1)
            ]
            uses = self._running(
                (name, number) for name, number, line in lines if named.search(line)
            )
            return uses or self._running(
                (name, number) for name, number, _ in lines if name == module
            )
        whole = range(definition.lineno, definition.end_lineno + 1)
        in_signature = mutant.lines[0] < definition.body[0].lineno
        exact = not in_signature and self._running((module, line) for line in mutant.lines)
        # The later lines of one string never run by themselves.
        return exact or self._running((module, line) for line in whole)

    def tests_for(self, mutant, others=_OTHERS):
        """The most promising first: by file name, by what the file imports, and then
        the cheapest.
        """
        module, tests = self.modules[mutant.module], self._covering(mutant)
        importers = {
            file
            for file in {test.module for test in tests}
            if any(
                value is module or getattr(value, "__module__", "") == module.__name__
                for value in vars(file).values()
            )
        }
        tests = sorted(
            tests, key=lambda test: (test.module not in importers, self._cost[test], test.nodeid)
        )
        own = [
            test
            for test in tests
            if mutant.module in test.path.name or test.path.parent.name == "store"
        ]
        return own + [test for test in tests if test not in own][:others]

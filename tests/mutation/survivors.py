"""Reads survivors.txt: how many mutants of each function may survive, and the code that is not
mutated.
"""

import os
import re
from collections import Counter, defaultdict
from fnmatch import fnmatchcase
from pathlib import Path


class Record:
    def __init__(self):
        self._allowed, self._left_out = defaultdict(Counter), []
        kinds = Path(__file__).with_name("survivors.txt").read_text().split("\n\n")
        text = "\n".join(
            kind for kind in kinds if os.geteuid() != 0 or not kind.startswith("# OWNERS")
        )
        for module, entries in re.findall(r"(?m)^([\w/]+):(.*(?:\n +.*)*)", text):
            for owner, *count in map(str.split, entries.split(",")):
                if count:
                    self._allowed[module][owner] += int(count[0])
                else:
                    self._left_out.append(f"{module}.{owner}")

    def leaves_out(self, name):
        return any(fnmatchcase(name, pattern) for pattern in self._left_out)

    def owners(self, module):
        return self._allowed[module].keys()

    def allowed(self, module, owner):
        return self._allowed[module][owner]

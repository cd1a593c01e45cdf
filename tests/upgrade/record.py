"""Writes interface.txt from the released commit. It is committed, as a clone may lack that commit.

cd tests && python -m upgrade.record
"""

import sys
import tempfile
from pathlib import Path

from support import Clerk, releases
from upgrade import interface

HERE = Path(__file__).parent

with tempfile.TemporaryDirectory() as name:
    folder = Path(name).resolve()
    if not releases.unpack(folder):
        sys.exit(releases.ABSENT)
    clerk = Clerk(folder / "home")
    try:
        with releases.Commands(folder) as commands:
            facts = interface.observe(commands, clerk, folder / "work")
    finally:
        clerk.close()
    (HERE / "interface.txt").write_text("".join(f"{fact}\n" for fact in sorted(facts)))

"""Writes interface.txt from the released commit. It is committed, as a clone may lack that commit.

cd tests && python -m released.record
"""

import sys
import tempfile
from pathlib import Path

from released import interface, source
from support import Clerk

HERE = Path(__file__).parent

with tempfile.TemporaryDirectory() as name:
    folder = Path(name).resolve()
    if not source.unpack(folder):
        sys.exit(source.ABSENT)
    clerk = Clerk(folder / "home")
    try:
        with source.Commands(folder) as commands:
            facts = interface.observe(commands, clerk, folder / "work")
    finally:
        clerk.close()
    (HERE / "interface.txt").write_text("".join(f"{fact}\n" for fact in sorted(facts)))

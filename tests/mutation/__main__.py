"""`make mutate`: changes the code that writes in one small way at a time, and fails if its tests do
not notice.

    python tests/mutation [MODULE | MODULE.FUNCTION]...

It works on a scratch copy. The mutants that may survive are in survivors.txt, each kind with its
reason.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

TESTS = ("storage", "git/writes", "history/store")

with tempfile.TemporaryDirectory(prefix="runclerk-mutation-") as scratch:
    copy = Path(scratch, "runclerk")
    shutil.copytree(
        Path(__file__).parents[2], copy, ignore=shutil.ignore_patterns(".*", "build", "__pycache__")
    )
    Path(scratch, "setup.cfg").write_text("[mutmut]\nsource_paths=runclerk\n")
    paths = os.pathsep.join(
        [scratch, str(copy / "tests/mutation"), *filter(None, [os.environ.get("PYTHONPATH")])]
    )
    environment = {**os.environ, "PYTHONPATH": paths, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    options = [
        "-p",
        "forking",
        "-p",
        "no:cacheprovider",
        "-p",
        "no:faulthandler",
        "-qq",
        "--disable-warnings",
        f"--basetemp={scratch}/tmp",
    ]
    chosen = [f"--mutate={name}" for name in sys.argv[1:]]
    os.nice(19)
    command = [
        sys.executable,
        "-m",
        "pytest",
        *options,
        *chosen,
        *(copy / "tests" / name for name in TESTS),
    ]
    sys.exit(subprocess.call(command, cwd=scratch, env=environment))

"""Has git compare two texts, since Python's own `difflib` is quadratic."""

import os
import re
import shutil
import tempfile
from pathlib import Path

from runclerk.git import runner
from runclerk.schemas.errors import RunclerkError

_ARGUMENTS = ("diff", "--no-index", "--text", "--unified=3", "old", "new")
_HUNK_HEAD = re.compile(rb"^(@@ [^@]* @@).*", re.MULTILINE)


def hunks(old: bytes, new: bytes) -> bytes:
    """Return a unified diff without the lines that name its files. It is empty for equal texts."""
    if old == new:
        return b""
    if not shutil.which("git"):
        raise RunclerkError("`diff` needs git; install it, or use `cat --at N`")
    with tempfile.TemporaryDirectory(prefix="runclerk-") as folder:
        Path(folder, "old").write_bytes(old)
        Path(folder, "new").write_bytes(new)
        # No setting of the user's, or of a repository, may change the answer.
        environment = {
            "PATH": os.environ.get("PATH", os.defpath),
            "GIT_DIR": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_ATTR_NOSYSTEM": "1",
        }
        with runner.Git(folder, _ARGUMENTS, environment=environment) as git:
            output = git.finish(accept=(1,), limit=runner.LONG_TIME_LIMIT)
    first = _HUNK_HEAD.search(output)
    if first is None:
        raise RunclerkError("runclerk cannot read the answer of git diff")
    return _HUNK_HEAD.sub(rb"\1", output[first.start() :])

"""Has git compare two texts, since Python's own `difflib` is quadratic."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

from runclerk.schemas.errors import RunclerkError

_COMMAND = ("git", "diff", "--no-index", "--text", "--unified=3", "old", "new")
_HUNK_HEAD = re.compile(rb"^(@@ [^@]* @@).*", re.MULTILINE)


def hunks(old: bytes, new: bytes) -> bytes:
    """Return a unified diff without the lines that name its files. It is empty for equal texts."""
    if old == new:
        return b""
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
        try:
            done = subprocess.run(_COMMAND, capture_output=True, cwd=folder, env=environment)
        except FileNotFoundError:
            raise RunclerkError("`diff` needs git; install it, or use `cat --at N`") from None
    first = _HUNK_HEAD.search(done.stdout)
    if first is None:
        raise RunclerkError(f"git diff failed: {os.fsdecode(done.stderr).strip()}")
    return _HUNK_HEAD.sub(rb"\1", done.stdout[first.start() :])

"""The command line and variables that the service takes from the shell that installs it."""

import os
import sys
from pathlib import Path

FOLDER_VARIABLES = ("RUNCLERK_HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME")
"""They decide where the settings and the control socket are."""
_GIT_VARIABLES = ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM")
CLIENT_VARIABLES = ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME", "XDG_DATA_HOME")
"""They move the folders of agent clients."""


def command() -> list[str]:
    """Return the command that runs this installation of runclerk."""
    # -P keeps the working folder, which is the user's home, off the import path.
    return [sys.executable, "-P", "-m", "runclerk.cli"]


def variables() -> dict[str, str]:
    """Return the environment variables for the service.

    With these, it finds the same settings, socket, agents, git and hook programs as this shell.
    """
    names = filter(os.environ.get, (*FOLDER_VARIABLES, *_GIT_VARIABLES, *CLIENT_VARIABLES))
    found = {name: os.path.abspath(os.path.expanduser(os.environ[name])) for name in names}
    # A relative entry would mean another folder to the service.
    search_path = os.pathsep.join(dict.fromkeys(filter(os.path.isabs, os.get_exec_path())))
    return {**found, "PATH": search_path or os.defpath}


def cache_around_interpreter() -> Path | None:
    """Return the cache folder that this installation lies in, if any.

    That happens under `uvx` or `pipx run`. Cleaning the cache would break the service.
    """
    named = [
        os.environ.get("UV_CACHE_DIR"),
        os.environ.get("XDG_CACHE_HOME"),
        "~/.cache",
        "~/Library/Caches",
    ]
    caches = {Path(name).expanduser().resolve() for name in named if name}
    installation = Path(sys.executable).parent.parent.resolve()
    # Only the folders above it count: uv and virtualenv tag every environment itself as a cache.
    for above in installation.parents:
        if above in caches or (above / "CACHEDIR.TAG").exists():
            return above
    return None


def launchd_log() -> Path:
    """Return the file in which launchd puts the daemon's standard error.

    Unlike the state folder, its folder is always there.
    """
    return Path.home() / "Library" / "Logs" / "runclerk.log"

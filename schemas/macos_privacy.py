"""macOS's privacy protection, which bars a service from some folders whatever their modes."""

import os
import sys

_PROTECTED = (
    "~/Desktop",
    "~/Documents",
    "~/Downloads",
    "~/Library/Mobile Documents",
    "~/Library/CloudStorage",
    "/Volumes",
)


def is_protected(path: str) -> bool:
    """Return whether macOS's privacy protection covers this path."""
    if sys.platform != "darwin":
        return False
    folders = (os.path.realpath(os.path.expanduser(folder)) for folder in _PROTECTED)
    folded = f"{os.path.realpath(path)}/".casefold()
    return folded.startswith(tuple(f"{folder}/".casefold() for folder in folders))


def privacy_fix() -> str:
    """Return the advice on how to give runclerk access to a protected folder."""
    # The grant goes to the program that really runs, and a virtual environment holds only a link to
    # it.
    return (
        "In System Settings > Privacy & Security, give Full Disk Access to "
        f"{os.path.realpath(sys.executable)} (for a command in a terminal, to the terminal) "
        "and restart runclerk, or move the project to a folder such as ~/code. "
        "File modes do not help."
    )

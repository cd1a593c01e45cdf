"""macOS's privacy protection, which keeps a service out of some folders whatever their modes are."""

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
    if sys.platform != "darwin":
        return False
    folders = (os.path.realpath(os.path.expanduser(folder)) for folder in _PROTECTED)
    return f"{os.path.realpath(path)}/".casefold().startswith(
        tuple(f"{folder}/".casefold() for folder in folders)
    )


def privacy_fix() -> str:
    # The grant goes to the program that really runs, and a virtual environment holds only a link to it.
    return (
        f"In System Settings > Privacy & Security, give Full Disk Access to {os.path.realpath(sys.executable)} "
        "(for a command in a terminal, to the terminal) and restart runclerk, or move the project to a folder such "
        "as ~/code. File modes do not help."
    )

"""Paths as the disk spells them.

macOS and exFAT take `~/code` for `~/Code`, but events and process listings use the stored name, and
one folder must not be managed twice under two spellings.
"""

import os
import unicodedata
from contextlib import suppress


def real_path(path: str) -> str:
    """Return `os.path.realpath(path)`, with each name in its stored case and Unicode form."""
    spelt = "/"
    for name in filter(None, os.path.realpath(path).split("/")):
        spelt = os.path.join(spelt, _stored_name(spelt, name))
    return spelt


def _folded(name: str) -> str:
    return unicodedata.normalize("NFD", name).casefold()


def _stored_name(folder: str, name: str) -> str:
    # Listing a folder can be slow, so that is done only where another spelling finds something too.
    others = {
        name.swapcase(),
        unicodedata.normalize("NFC", name),
        unicodedata.normalize("NFD", name),
    } - {name}
    if any(os.path.lexists(os.path.join(folder, other)) for other in others):
        with suppress(OSError):
            os.lstat(os.path.join(folder, name))
            entries = os.listdir(folder)
            if name not in entries:
                return next((entry for entry in entries if _folded(entry) == _folded(name)), name)
    return name


def exists_in_any_case(path: str) -> bool:
    """Return whether something is at a path, with its last name in any letter case."""
    folder, name = os.path.split(path)
    with suppress(OSError):
        return os.path.lexists(path) or name.lower() in map(str.lower, os.listdir(folder))
    return False

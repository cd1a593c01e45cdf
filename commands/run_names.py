"""Matches what a person typed for a run, in either Unicode form, with the paths of runs."""

import os
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import TypeVar

Candidate = TypeVar("Candidate")


def composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def as_on_disk(path: str) -> str:
    """The path with each name in the Unicode form that its folder has it in."""
    parent, name = os.path.split(path)
    if path.isascii() or os.path.lexists(path):
        return path
    parent = as_on_disk(parent)
    with suppress(OSError):
        name = next((entry for entry in os.listdir(parent) if composed(entry) == composed(name)), name)
    return os.path.join(parent, name)


def ending_in(
    name: str, candidates: Iterable[Candidate], paths_of: Callable[[Candidate], Sequence[str]]
) -> list[Candidate]:
    """Those with a path that ends in `name`. Of two that differ only in Unicode form, the one spelled as typed."""
    ending = f"/{os.path.normpath(name).strip('/')}"
    wanted, last = composed(ending), os.path.basename(ending)
    matches = [each for each in candidates if any(composed(path).endswith(wanted) for path in paths_of(each))]
    return [each for each in matches if any(path.endswith(last) for path in paths_of(each))] or matches

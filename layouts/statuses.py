"""The words that runs use for their status."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

from runclerk.layouts.specs import SPECS
from runclerk.model.state import words

FAILED = frozenset(SPECS["plain"].failed_values)
FINISHED = frozenset(SPECS["plain"].finished_values) | FAILED
ACTIVE = frozenset(SPECS["plain"].active_values)
_SPELLINGS = {word.replace("_", ""): word for word in (*FINISHED, *ACTIVE)}
_FAILURES = {"fail", *(word.replace("_", "") for word in FAILED)}


def status_word(value: object) -> str:
    """Return a status in its canonical spelling.

    ` In-Progress. `, `InProgress` and `in_progress` are the same word.
    """
    return _canonical(words(value))


def is_among(status: str, values: Iterable[str]) -> bool:
    """Return whether the status is one of the values, however each is spelled."""
    return _canonical(status) in map(_canonical, values)


@lru_cache(maxsize=256)
def is_failure(status: str) -> bool:
    """Return whether the status means failure in every layout, ignoring punctuation and symbols."""
    return re.sub(r"[\W_]", "", _canonical(status)) in _FAILURES


@lru_cache(maxsize=512)
def _canonical(text: str) -> str:
    word = re.sub(r"[\s-]+", "_", unicodedata.normalize("NFKC", text.strip()).lower().rstrip(".。"))
    return _SPELLINGS.get(word.replace("_", ""), word)

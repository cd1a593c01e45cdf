"""How much of a text is missing from its next version.

Texts are compared as pairs of neighbouring words, so that ticking boxes, wrapping, reordering and a change of line
ends or indentation lose nothing, while another text on the same subject keeps little.
"""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise

MOST = 0.7
"""The share that has to be missing. docs/history.md has the edits that this was chosen on."""
_FEWEST_WORDS = 20
_FEWEST_BLANKS = 5
_COMPARED = 2 << 20
"""Longer texts are judged by their sizes."""
_WORD = r"[\u2e80-\u9fff]|[^\W_\u2e80-\u9fff]+"
"""Chinese and Japanese have no spaces, so there each character counts as a word."""
_BOX = r"\[.\]"
_BLANK = r"\[[^\[\]\n\"]{3,200}\](?![(\[:])|\{\{?[\w -]{3,60}\}|<!--"
"""What a template leaves to be filled in: `[FEATURE NAME]`, `{goal}`, or a comment that says what to write."""


def _pairs(text: str) -> Counter[tuple[str, str]]:
    return Counter(pairwise(re.findall(_WORD, re.sub(_BOX, "", text.lower()))))


def _blanks(text: str) -> list[str]:
    """Dates, ids and tags in brackets, such as `[2026-01-08 10:00]` and `[US1]`, are no blanks."""
    return [blank for blank in re.findall(_BLANK, text) if re.search(r"[^\W\d]{3}|<", blank) and not _is_tag(blank)]


def _is_tag(blank: str) -> bool:
    return bool(re.search(r"\d", blank)) and not re.search(r"[^\W\d]{3} ", blank)


def _fills_in_template(old: str, new: str) -> bool:
    blanks = set(_blanks(old))
    return len(blanks) >= _FEWEST_BLANKS and len(set(_blanks(new))) < len(blanks) and len(new) > len(old) / 4


def share_lost(old: bytes, new: bytes, elsewhere: Iterable[bytes] = ()) -> float:
    """From 0 to 1. What is found `elsewhere` has only moved. A stub or a template has nothing to lose."""
    if len(old) > _COMPARED or len(new) > _COMPARED:
        return max(0, 1 - (len(new) + sum(map(len, elsewhere))) / max(1, len(old)))
    before, after = old.decode(errors="replace"), new.decode(errors="replace")
    pairs = _pairs(before)
    if pairs.total() < _FEWEST_WORDS or _fills_in_template(before, after):
        return 0
    missing = pairs - _pairs(after)
    for other in elsewhere:
        missing -= _pairs(other[:_COMPARED].decode(errors="replace"))
    return missing.total() / pairs.total()

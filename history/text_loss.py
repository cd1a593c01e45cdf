"""Decides whether most of a text is missing from its next version.

Texts are compared as pairs of neighbouring words, so that ticking boxes, wrapping, reordering and a
change of line ends or indentation lose nothing, while another text on the same subject shares few
pairs.
"""

import io
import re
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise

_MOST = 0.6
"""The share that has to be missing. docs/dev/history-store.md says how it was tried."""
_MOST_BESIDE_TEMPLATE = 0.3
"""The share for a text that went back to its template, whose words it still contained."""
_FEWEST_WORDS = 20
_WORDS_PER_BLANK = 20
_COMPARED = 2 << 20
"""Longer texts are judged by their sizes."""
_WORD = r"[\u2e80-\u9fff]|[^\W_\u2e80-\u9fff]+"
"""Chinese and Japanese have no spaces, so there each character counts as a word."""
_BOX = r"\[.\]"
_BLANK = r"\[[^\W\d_][^\[\]\n\"\d]{2,200}\](?![(\[:])|\{\{[\w -]{3,60}\}\}"
"""What a template leaves to be filled in: `[FEATURE NAME]` or `{{goal}}`.

Links, dates and `[US1]` are not blanks.
"""
_FRAME = r"(?m)^#.*|^\|.*\n\|[ :]*-"
"""Headings, and the heads of tables."""


def _pairs(text: str) -> Counter[tuple[str, str]]:
    return Counter(pairwise(re.findall(_WORD, re.sub(_BOX, "", text.lower()))))


def _count_words(text: str) -> int:
    return len(re.findall(_WORD, text))


def _is_template(old: str, new: str) -> bool:
    """Return whether `old` is a template whose blanks `new` fills in.

    At least two must be filled: either one is in the title, or there are so many that there is
    little else.
    """
    title = re.search(r"(?m)^# .*", old[:500])
    filled = {blank for blank in re.findall(_BLANK, old) if blank not in new}
    in_title = title is not None and any(blank in title[0] for blank in filled)
    return len(filled) > 1 and (in_title or len(filled) * _WORDS_PER_BLANK > _count_words(old))


def _prose(data: bytes) -> str:
    """Decode a file's text, and remove its HTML comments.

    Plans often still have their template's comments, which can be longer than all that was written.
    """
    text = io.TextIOWrapper(io.BytesIO(data[:_COMPARED]), "utf-8-sig", "replace").read()
    text = text.replace("\0", "")  # In UTF-16, a NUL follows each Latin letter.
    return re.sub(r"(?s)<!--.{0,2000}?-->", "", text)


def has_lost_most(old: bytes, new: bytes, elsewhere: Iterable[bytes] = ()) -> bool:
    """Return whether most of the text of `old` is missing from `new`.

    What is found `elsewhere` has only moved. A stub or a template has nothing to lose.
    """
    if len(old) > _COMPARED or len(new) > _COMPARED:
        return len(new) + sum(map(len, elsewhere)) < (1 - _MOST) * len(old)
    before = _prose(old)
    after = _prose(new)
    if _count_words(re.sub(_FRAME, "", before)) < _FEWEST_WORDS or _is_template(before, after):
        return False
    pairs = _pairs(before)
    bearable = pairs.total() * (_MOST_BESIDE_TEMPLATE if _is_template(after, before) else _MOST)
    missing = pairs - _pairs(after)
    if missing.total() > bearable:
        for other in elsewhere:
            missing -= _pairs(_prose(other))
    return missing.total() > bearable

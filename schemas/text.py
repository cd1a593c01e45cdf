"""Words for durations, sizes and times, and users' text made safe to show."""

import os
import re
import shlex
import time
from collections.abc import Iterable

# Controls, line separators, direction overrides, and the surrogates that stand for undecodable
# bytes.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
RELOCATION_OFF = "relocation is off here"
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_MOST_DAYS = 36500
"""Timers overflow at about three times this."""
_AMOUNT = r"(\d+(?:\.\d+)?)\s*(ms|s|m|h|d|w)\s*"


def printable(text: str) -> str:
    r"""Spell out what a terminal would act on: a newline becomes `\n`, an escape `\x1b`."""
    return _UNPRINTABLE.sub(_spell, text)


def _spell(match: re.Match[str]) -> str:
    code = ord(match[0])
    return f"\\x{code - 0xDC00:02x}" if 0xDC80 <= code <= 0xDCFF else ascii(match[0])[1:-1]


def nearest(word: str, choices: Iterable[str]) -> str:
    """Return the choice most like a mistyped word, or else the shortest that contains it.

    Return an empty string if none is much like it.
    """
    from difflib import get_close_matches

    word = word.lower()
    by_lower = {choice.lower(): choice for choice in choices}
    close = get_close_matches(word, by_lower, n=1, cutoff=0.65 if len(word) > 2 else 0.5)
    holding = sorted((choice for choice in by_lower if word in choice and len(word) > 2), key=len)
    candidates = close or holding
    return by_lower[candidates[0]] if candidates else ""


def suggestion(word: str, choices: Iterable[str], otherwise: str = "") -> str:
    """Return a hint for a mistyped word.

    If no choice is like it, the hint is `otherwise`, or else the list of choices.
    """
    choices = list(choices)
    close = nearest(word, choices)
    if close:
        return f'did you mean "{close}"?'
    return otherwise or f"choose from {', '.join(sorted(choices))}"


def parse_duration(text: str) -> float:
    """Return the seconds in a duration such as `200ms`, `10s`, `14d` or `1h30m`."""
    spelled = text.strip().lower()
    if spelled != "0" and not re.fullmatch(f"(?:{_AMOUNT})+", spelled):
        raise ValueError(
            f'{text!r} is not a duration; write one such as "200ms", "10s", "5m", "2h" or "14d"'
        )
    seconds = sum(float(amount) * _UNITS[unit] for amount, unit in re.findall(_AMOUNT, spelled))
    if seconds > _MOST_DAYS * _UNITS["d"]:
        raise ValueError(f'{text!r} is too long; the most is "{_MOST_DAYS}d"')
    return seconds


def duration(seconds: float) -> str:
    """Format a duration in its two largest units: `45s`, `3m 20s`, `2d 4h`."""
    whole = max(0, round(seconds))
    for large, small in ("dh", "hm", "ms"):
        count, rest = divmod(whole, int(_UNITS[large]))
        if count:
            rest //= int(_UNITS[small])
            return f"{count}{large} {rest}{small}" if rest else f"{count}{large}"
    return f"{whole}s"


def size(count: float) -> str:
    """Format a number of bytes: `12 B`, `1.5 MiB`."""
    for unit in ("B", "KiB", "MiB", "GiB"):
        if abs(count) < 1024:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1024
    return f"{count:.1f} TiB"


def counted(count: int, noun: str) -> str:
    """Format a count with its noun: `1 run`, `1,200 runs`."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def timestamp(seconds: float) -> str:
    """Format a time as RFC 3339 in UTC, with milliseconds."""
    whole = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))
    milliseconds = int(seconds % 1 * 1000)
    return f"{whole}.{milliseconds:03d}Z"


def shell_word(word: str) -> str:
    """Quote a word so that it is printable, and a shell reads it back as it was."""
    if printable(word) == word and "`" not in word:
        return shlex.quote(word)

    def spell(match: re.Match[str]) -> str:
        return "".join(f"\\x{byte:02x}" for byte in os.fsencode(match[0]))

    escaped = _UNPRINTABLE.sub(spell, re.sub(r"[\\'`!]", spell, word))
    return f"$'{escaped}'"


def command(*words: str, program: str = "runclerk") -> str:
    """Return a command line in backticks, for use in a message."""
    return f"`{' '.join([program, *map(shell_word, words)])}`"

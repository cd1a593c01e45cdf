"""Turns the bytes of a user's file into text."""

import codecs
import json
from collections.abc import Iterable, Iterator
from itertools import chain

FIX = "Save it as UTF-8."
_WITH_BYTE_ORDER_MARK = ("utf-16", "utf-32")


class NotText(ValueError):
    """The bytes cannot be read as text. The message names the line and the cause."""


def encoding_of(data: bytes) -> str:
    """Return the name of the Unicode encoding that a file's first bytes show; by default UTF-8."""
    return json.detect_encoding(data)


def decode(data: bytes, *, whole: bool = True) -> str:
    """Return the text of a file in UTF-8, UTF-16 or UTF-32, or raise NotText.

    Unless it is `whole`, the data may end in the middle of a character.
    """
    try:
        text = codecs.getincrementaldecoder(encoding_of(data))().decode(data, whole)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        cause = "it may be in an older encoding, such as Windows-1252"
        raise NotText(f"line {line} is not {error.encoding.upper()}; {cause}") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise NotText(f"line {line} has NUL bytes, as when PowerShell's >> has added UTF-16")
    return text


def is_wide(data: bytes) -> bool:
    """Return whether a file begins with the byte order mark of UTF-16 or UTF-32."""
    return encoding_of(data) in _WITH_BYTE_ORDER_MARK


def narrowed(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield a file in UTF-16 or UTF-32 as UTF-8, and any other as it is, for a search or a view."""
    rest = iter(chunks)
    first = next(rest, b"")
    if not is_wide(first):
        return chain([first], rest)
    texts = codecs.iterdecode(chain([first], rest), encoding_of(first), "replace")
    return (text.encode() for text in texts)

"""As much Markdown as runclerk needs to read, on bytes, so that any encoding passes through."""

import codecs
import re
from collections.abc import Iterator
from typing import NamedTuple

_FENCE = re.compile(rb"^ {0,3}(`{3,}|~{3,})([^\n]*)\n?", re.MULTILINE)
_HEADING = re.compile(rb"^(#{1,6})[ \t]+([^\r\n]*)", re.MULTILINE)


def split_bom(data: bytes) -> tuple[bytes, bytes]:
    bom = codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b""
    return bom, data[len(bom) :]


def outside_fences(body: bytes) -> Iterator[tuple[int, int]]:
    """The spans of whole lines that are not fenced code. An unclosed fence runs to the end."""
    start, opening = 0, b""
    for fence in _FENCE.finditer(body) if b"```" in body or b"~~~" in body else ():
        marks, rest = fence.groups()
        if not opening and not (marks[:1] == b"`" and b"`" in rest):
            yield start, fence.start()
            opening = marks
        elif opening and marks.startswith(opening) and not rest.strip():
            start, opening = fence.end(), b""
    if not opening:
        yield start, len(body)


def search(pattern: re.Pattern[bytes], body: bytes) -> Iterator[re.Match[bytes]]:
    for start, end in outside_fences(body):
        yield from pattern.finditer(body, start, end)


class Heading(NamedTuple):
    level: int
    text: str
    start: int


def headings(data: bytes) -> list[Heading]:
    bom, body = split_bom(data)
    return [
        Heading(len(match[1]), match[2][:1000].decode(errors="replace").strip(), len(bom) + match.start())
        for match in search(_HEADING, body)
    ]


def section(data: bytes, found: list[Heading], index: int) -> bytes:
    """A heading and all that lies under it."""
    ends = (later.start for later in found[index + 1 :] if later.level <= found[index].level)
    return data[found[index].start : next(ends, len(data))]


def line_end(data: bytes) -> bytes:
    """The line end that the file's last line has."""
    return b"\r\n" if data[: data.rfind(b"\n") + 1].endswith(b"\r\n") else b"\n"

"""As much Markdown as runclerk needs to read, on bytes, so that any encoding passes through."""

import codecs
import re
from collections import deque
from collections.abc import Iterator
from itertools import dropwhile, islice
from typing import NamedTuple

_FENCE = re.compile(
    rb"^( *+)((?:(?:[-*+]|\d{1,9}[.)]) ++)*+)(`{3,}+|~{3,}+)([^\n]*)\n?", re.MULTILINE
)
# `#(?<![^\n]#)` means `^#`, and is far quicker: a search skips ahead only to a first character that
# it knows.
_HEADING = re.compile(rb"(#(?<![^\n]#)#{0,5})[ \t]+([^\r\n]*)")
HEADING_LIMIT = 100_000
HEADING_LINE = re.compile(r" {0,3}(#{1,6})\s+(.*)")
LINE_LIMIT = 1000
_TITLE_LIMIT = 65536
_FRONT_MATTER = re.compile(
    rb"\A---[ \t\r]*\n(?:(?:#[^\n]*|[ \t\r]*)\n)*+[\w-]+:.*?\n---", re.DOTALL
)
_ODD_SPACE = re.compile(r"[^\S ]")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_COMMENT = re.compile(
    r"(`[^`\n]*`)|^[ \t]*<!--.*?(?:-->|\Z)|<!--(?:(?!\n#|<!--).)*?-->", re.DOTALL | re.MULTILINE
)
"""A comment that begins inside a line is only text, unless it ends before the next heading."""


def split_bom(data: bytes) -> tuple[bytes, bytes]:
    bom = codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b""
    return bom, data[len(bom) :]


def outside_fences(body: bytes) -> Iterator[tuple[int, int]]:
    """Yield the spans of whole lines outside fenced code. An unclosed fence runs to the end."""
    if b"```" not in body and b"~~~" not in body:
        yield 0, len(body)
        return
    start = 0
    opening = b""
    margin = 0
    for fence in _FENCE.finditer(body):
        indent, bullets, marks, rest = fence.groups()
        if len(indent) > margin + 3:
            continue
        if not opening and not (marks[:1] == b"`" and b"`" in rest):
            yield start, fence.start()
            # A fence that opens behind a list marker closes as far in. Missing that would turn
            # later fences inside out.
            opening = marks
            margin = len(indent + bullets) if bullets else 0
        elif opening and marks.startswith(opening) and not bullets and not rest.strip():
            start = fence.end()
            opening = b""
            margin = 0
    if not opening:
        yield start, len(body)


def search(pattern: re.Pattern[bytes], body: bytes) -> Iterator[re.Match[bytes]]:
    """Yield the pattern's matches outside fenced code."""
    for start, end in outside_fences(body):
        yield from pattern.finditer(body, start, end)


class Heading(NamedTuple):
    level: int
    text: str
    start: int


def headings(data: bytes) -> list[Heading]:
    """Return the headings outside fenced code and front matter.

    Past `HEADING_LIMIT`, those in the middle are left out: a heading takes fifty times its bytes in
    memory.
    """
    bom, body = split_bom(data)
    front_matter = _FRONT_MATTER.match(body[:_TITLE_LIMIT])
    start = front_matter.end() if front_matter else 0
    found = dropwhile(lambda match: match.start() < start, search(_HEADING, body))
    half = HEADING_LIMIT // 2
    return [
        Heading(
            len(match[1]),
            match[2][:1000].decode(errors="replace").strip(),
            len(bom) + match.start(),
        )
        for match in [*islice(found, half), *deque(found, half)]
    ]


def visible_lines(data: bytes) -> Iterator[str]:
    """Yield the lines that a reader sees, without fenced code, comments and blank lines."""
    body = split_bom(data)[1]
    unfenced = b"".join(body[start:end] for start, end in outside_fences(body))
    text = _COLOUR.sub("", unfenced.decode(errors="replace"))
    if "<!--" in text:
        text = _COMMENT.sub(r"\1", text)
    for raw_line in text.split("\n"):
        line = _ODD_SPACE.sub(" ", raw_line[:LINE_LIMIT].expandtabs(4)).rstrip()
        if line:
            yield line


def title(data: bytes, *, top_level: bool = False) -> str:
    """Return the first heading that a reader sees; with `top_level`, the first with one `#`."""
    body = _FRONT_MATTER.sub(b"", split_bom(data[:_TITLE_LIMIT])[1])
    for line in visible_lines(body):
        heading = HEADING_LINE.match(line)
        if heading and (heading[1] == "#" or not top_level):
            return heading[2]
    return ""


def front_matter(data: bytes) -> bytes:
    """Return the YAML between the two lines of dashes at a file's start, or nothing."""
    found = _FRONT_MATTER.match(data[:_TITLE_LIMIT])
    return found[0].removesuffix(b"---") if found else b""


def section_span(data: bytes, found: list[Heading], index: int) -> tuple[int, int]:
    """Return the start and end of the section under the heading `found[index]`."""
    heading = found[index]
    for later in range(index + 1, len(found)):
        if found[later].level <= heading.level:
            return heading.start, found[later].start
    return heading.start, len(data)


def section(data: bytes, found: list[Heading], index: int) -> bytes:
    """Return a heading and all that lies under it."""
    return data[slice(*section_span(data, found, index))]


def line_end(data: bytes) -> bytes:
    """Return the line end of the file's last terminated line, or LF if there is none."""
    return b"\r\n" if data[: data.rfind(b"\n") + 1].endswith(b"\r\n") else b"\n"

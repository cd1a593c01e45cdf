"""Tells machine lines from prose. docs/jobs.md describes each grammar."""

import heapq
import io
import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import overload

from runclerk.model import markdown

TIMESTAMP = r"\d{4}-\d\d-\d\d[Tt]\d\d:\d\d:\d\d(?:\.\d+)?(?:[Zz]|[+-]\d\d:\d\d)"
_ITEM = r"-(?<![^\n]-) "
"""`^- `, spelled so that a search can skip from one dash to the next."""
_REST = r"[^\r\n]*+"
_END = r"(?:\r?\n|\Z)"
_WORD_END = r"(?![^\s:,;])"
_WIDE_SPACE = r"\xc2\xa0|\xe2\x80[\x80-\x8a\xaf]|\xe3\x80\x80"
r"""No-break, typographic and ideographic spaces in UTF-8, which `\s` does not know in bytes."""
_VALUE = rf'(?:"[^"\r\n]*"|(?:[^\s\xc2\xe2\xe3]++|(?!{_WIDE_SPACE})\S)*+)'
_CHANGE = r"[A-Z][A-Z_]*→[A-Z][A-Z_]*"
_VERDICT = r"[\w-]+=[A-Z][A-Z_/]*"
_INIT = r"init (?:task|RALPH)-\S"
_INIT_KEYS = (
    "intensity|gate_set|gate_set_suggestion|max_iterations|"
    "intent|knowledge_refs|hot_memory|map_find"
)
_RALPH_EVENTS = (
    f"(?:gate|accept-layer) {_VERDICT}{_WORD_END}",
    "deliver-attempt improved=",
    rf"(?:review REV|finding F)-\d+{_WORD_END}",
    f"(?:rollbackPhase|setRunStatus) {_CHANGE}{_WORD_END}",
    r"archive (?:(?:soft|in-place) )?[\w.-]+=",
    r"scope (?:in|out)\+=",
    "instruction-correction count=",
    f"(?:resume moved|promoted lite→full|hot_memory promote){_WORD_END}",
    f"(?:knowledge-contribute (?:written|skipped|hook)"
    f"|gate-issue (?:error|warning|info)){_WORD_END}",
)
_GRAMMARS = {
    "ralph": (
        rf"{_ITEM}{TIMESTAMP} (?:{_INIT}{_REST}(?:\r?\n- (?:{_INIT_KEYS}):{_REST}(?=\r?\n|\Z))*"
        rf"|(?:{'|'.join(_RALPH_EVENTS)}){_REST})"
    ),
    "key-value": (
        rf"{_ITEM}{TIMESTAMP} [a-z][a-z0-9_.-]*"
        rf"(?>[ \t]+[A-Za-z_][\w.-]*={_VALUE})++[ \t]*"
    ),
    "session-log": (
        rf"^(?:\r?\n)?### \d{{4}}-\d\d-\d\d \d\d:\d\d:\d\d[ \t]*\r?\n"
        rf"\*\*Session \d+ (?:started|ended)\*\*{_REST}"
    ),
}
_LINE = re.compile(rb"^(?![>\s])([^\n]*?)(?:\r?\n|\Z)", re.MULTILINE)

Span = tuple[int, int]


@cache
def _compiled(grammars: tuple[str, ...]) -> re.Pattern[bytes]:
    alternatives = "|".join(pattern for name, pattern in _GRAMMARS.items() if name in grammars)
    return re.compile(f"(?:{alternatives or '(?!)'}){_END}".encode(), re.MULTILINE)


def _by_user(body: bytes, patterns: tuple[str, ...]) -> Iterator[Span]:
    compiled = [re.compile(pattern) for pattern in patterns]
    for line in markdown.search(_LINE, body):
        text = line[1].decode(errors="surrogateescape")
        if text and any(pattern.search(text) for pattern in compiled):
            yield line.span()


class Spans(Sequence[Span]):
    """A sequence of spans that takes eight bytes for each.

    A list of tuples would take three times the memory of the lines themselves.
    """

    def __init__(self) -> None:
        self.starts = array("I")
        self.ends = array("I")

    def __len__(self) -> int:
        return len(self.starts)

    def __iter__(self) -> Iterator[Span]:
        return zip(self.starts, self.ends, strict=True)

    @overload
    def __getitem__(self, index: int) -> Span: ...
    @overload
    def __getitem__(self, index: slice) -> list[Span]: ...
    def __getitem__(self, index: int | slice) -> Span | list[Span]:
        if isinstance(index, slice):
            return list(zip(self.starts[index], self.ends[index], strict=True))
        return self.starts[index], self.ends[index]


def find_spans(
    data: bytes, grammars: tuple[str, ...], patterns: tuple[str, ...], *, complete: bool
) -> Spans:
    """Return the spans of the machine records, in order.

    Unless the file is `complete`, an unterminated last record is left out.
    """
    bom, body = markdown.split_bom(data)
    found: Iterator[Span] = (match.span() for match in markdown.search(_compiled(grammars), body))
    if patterns:
        found = iter(
            heapq.merge(found, _by_user(body, patterns), key=lambda span: (span[0], -span[1]))
        )
    spans = Spans()
    reached = 0
    for start, end in found:
        if start >= reached:
            spans.starts.append(start + len(bom))
            spans.ends.append(end + len(bom))
            reached = end
    if spans and not complete and body[reached - 1 : reached] != b"\n":
        del spans.starts[-1], spans.ends[-1]
    return spans


def machine_spans(
    data: bytes, grammars: tuple[str, ...], patterns: tuple[str, ...], *, complete: bool
) -> list[Span]:
    """Return the result of `find_spans` as a list."""
    return list(find_spans(data, grammars, patterns, complete=complete))


def without(data: bytes, spans: Iterable[Span]) -> bytes:
    """Return the data with these spans cut out. They have to be in order."""
    rest = io.BytesIO()
    view = memoryview(data)
    position = 0
    for start, end in spans:
        rest.write(view[position:start])
        position = end
    rest.write(view[position:])
    return rest.getvalue()

"""Rounds in a narrative: `## Round 2 · 2026-08-26 · topic`, each with a goal and a result."""

import hashlib
import re
import sys
import time
from collections.abc import Sequence
from typing import NamedTuple

from runclerk.layouts.progress import round_notes
from runclerk.model import markdown
from runclerk.schemas.text import printable

_HEADING = re.compile(
    r"(轮次|Round)\s*(\d{1,9})\b\s*(?:·\s*(\d{4}[-/.]\d\d?[-/.]\d\d?)\s*)?(?:·\s*)?(.*)",
    re.IGNORECASE,
)
_TABLE = re.compile(
    rb"^<!-- rounds:begin[^\n]*-->[ \t]*(\r?\n)(.*?)^<!-- rounds:end -->", re.MULTILINE | re.DOTALL
)
_ROWS = re.compile(rb"(?:^\|[^\n]*\n)+", re.MULTILINE)
_RESULT_HEADING = re.compile(r"(?:本轮结果|(?:round )?results?)\s*(?:[:：（(].*)?", re.IGNORECASE)
_FINDING = re.compile(rb"\bF-\d+")
_TEXT_LINE = re.compile(rb"(?<![^\r\n])(?!#)[^\S\r\n]*+\S")
_PIECE = 1 << 16
_STATUS_WORD = re.compile(r"\W*([A-Za-z_]{4,})")
_WORDS = {
    "round": ("Round", "轮次"),
    "columns": (
        "| Round | Date | Topic | Result | Findings |",
        "| 轮次 | 日期 | 主题 | 结果 | 认知 |",
    ),
}


class Round(NamedTuple):
    number: int
    date: str
    topic: str
    heading: str
    text: bytes
    """From its heading to its end."""
    result: str | None

    @property
    def is_empty(self) -> bool:
        return _TEXT_LINE.search(self.text) is None

    def digest(self, end: int | None = None, limit: int = sys.maxsize) -> tuple[int, str]:
        """Return the size and sha256 of the round's text up to `end`.

        White space is left out, and the rest is cut at `limit` bytes.
        """
        view = memoryview(self.text)[:end]
        digest = hashlib.sha256()
        size = 0
        for start in range(0, len(view), _PIECE):
            piece = bytes(view[start : start + _PIECE]).translate(None, b" \t\n\r\v\f")
            piece = piece[: limit - size]
            digest.update(piece)
            size += len(piece)
        return size, digest.hexdigest()


def _block(body: bytes) -> re.Match[bytes] | None:
    return next(markdown.search(_TABLE, body), None) if b"<!-- rounds:end -->" in body else None


def _without_table(body: bytes, block: re.Match[bytes] | None, start: int, end: int) -> bytes:
    """Return `body[start:end]` without the table of rounds and its markers.

    They are no part of the round that they may stand in.
    """
    parts = []
    view = memoryview(body)
    if block:
        table = _ROWS.search(body, *block.span(2))
        cuts = [(block.start(), block.start(2))]
        if table:
            cuts.append(table.span())
        cuts.append((block.end(2), block.end()))
        for first, last in cuts:
            if start <= first < end:
                parts.append(view[start:first])
                start = last
    return b"".join([*parts, view[start:end]])


def parse(narrative: bytes) -> list[Round]:
    """Return the narrative's rounds, in the order in which they appear."""
    narrative = markdown.split_bom(narrative)[1]
    block = _block(narrative)
    found = markdown.headings(narrative)
    rounds = []
    for index, heading in enumerate(found):
        if heading.level == 2 and (match := _HEADING.fullmatch(heading.text)):
            text = _without_table(narrative, block, *markdown.section_span(narrative, found, index))
            topic = re.sub(r"\s*[（(](?:init|resume)\b.*[）)]$", "", match[4])
            rounds.append(
                Round(int(match[2]), match[3] or "", topic, heading.text, text, _result(text))
            )
    return rounds


def _result(text: bytes) -> str | None:
    """Return the first line under the result heading, without its label."""
    found = markdown.headings(text)
    for index, heading in enumerate(found):
        if _RESULT_HEADING.fullmatch(heading.text):
            start, end = markdown.section_span(text, found, index)
            lines = text[start : min(end, start + _PIECE)].decode(errors="replace").splitlines()[1:]
            first = next((line for line in lines if line.strip()), None)
            if first:
                return re.sub(r"(?i)^\s*[-*]?\s*(?:(?:状态|status)\s*[:：]\s*)?", "", first).strip()
    return None


def _language(narrative: bytes, fallback: str) -> int:
    """Return an index into the pairs of `_WORDS`, by the file's own language if it shows one."""
    rounds = parse(narrative)
    if rounds:
        return int(rounds[-1].heading.startswith("轮次"))
    return int("轮次".encode() in narrative or fallback == "zh")


def _cell(text: str, limit: int) -> str:
    """Return text shortened and escaped for a table cell.

    Text from the narrative is Markdown already, so only what would end the cell or the block is
    escaped.
    """
    text = text if len(text) <= limit else text[: limit - 1] + "…"
    return re.sub(r"\\?\|", r"\\|", text).replace("<", "&lt;")


def _fuller_result(written: str, generated: str) -> str:
    """Return the text for a result cell: what is written there, or the generated text.

    A cell that someone wrote stays while it agrees with the round's result, since it may say more.
    """
    ours = _STATUS_WORD.match(generated)
    theirs = _STATUS_WORD.match(written)
    same_status = ours and theirs and theirs[1] == ours[1].upper()
    agrees = same_status or written.casefold().startswith(generated.casefold())
    return written if agrees and not generated.startswith(written) else generated


def with_table(narrative: bytes, language: str) -> bytes:
    """Bring the table between the `rounds:` markers up to date, if the narrative has them."""
    bom, body = markdown.split_bom(narrative)
    block = _block(body)
    if block is None:
        return narrative
    table = _ROWS.search(body, *block.span(2))  # Whatever else was put between the markers stays.
    start, end = table.span() if table else (block.start(2), block.start(2))
    old_rows = (
        re.split(r"(?<!\\)\|", row.decode(errors="surrogateescape"))
        for row in body[start:end].splitlines()
    )
    old = {cells[1].strip(): (cells[4].strip(), cells[5]) for cells in old_rows if len(cells) > 5}

    def row_of(item: Round) -> bytes:
        result, noted = old.get(str(item.number), ("", ""))
        result = _fuller_result(result, _cell(item.result or "", 80))
        findings = _FINDING.findall(item.text)
        if not findings:
            findings = _FINDING.findall(noted.encode(errors="surrogateescape"))
        cells = (
            str(item.number),
            item.date,
            _cell(item.topic, 120),
            result,
            b", ".join(dict.fromkeys(findings)).decode(),
        )
        return f"| {' | '.join(cells)} |".encode(errors="surrogateescape") + block[1]

    rows = [row_of(item) for item in reversed(parse(body))]
    head = body[start:end].splitlines(keepends=True)[:2]
    if len(head) < 2 or head[1].strip(b"|:- \t\r\n"):
        head = [
            _WORDS["columns"][_language(narrative, language)].encode() + block[1],
            b"| --- " * 5 + b"|" + block[1],
        ]
    updated = b"".join([*head, *rows])
    if updated == body[start:end]:
        return narrative
    return b"".join([bom, memoryview(body)[:start], updated, memoryview(body)[end:]])


def _addition(narrative: bytes, lines: Sequence[str]) -> bytes:
    end = markdown.line_end(narrative)
    text = b"".join(line.encode(errors="surrogateescape") + end for line in lines)
    if not narrative or narrative.endswith(end * 2):
        return text.removeprefix(end)
    return text if narrative.endswith(b"\n") or not text else end + text


def opening(narrative: bytes, topic: str, when: float, language: str) -> tuple[int, bytes]:
    """Return the number of the round to write in next, and what to append to open it.

    An empty last round is used as it is.
    """
    rounds = parse(narrative)
    if rounds and rounds[-1].is_empty:
        return rounds[-1].number, b""
    number = max((item.number for item in rounds), default=0) + 1
    word = _WORDS["round"][_language(narrative, language)]
    date = time.strftime("%Y-%m-%d", time.localtime(when))
    return number, _addition(
        narrative, ["", f"## {word} {number} · {date} · {printable(' '.join(topic.split()))}"]
    )


def entries(narrative: bytes, notes: Sequence[tuple[str, str]], language: str) -> bytes:
    """Return what to append to the last round for the notes, each a kind and a text."""
    rounds = parse(narrative)
    lines = round_notes.lines_for(
        rounds[-1].text if rounds else narrative, notes, _language(narrative, language)
    )
    return _addition(narrative, list(lines))

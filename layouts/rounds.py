"""Rounds in a narrative: `## Round 2 · 2026-08-26 · topic`, each with a goal and a result."""

import re
import time
from collections.abc import Sequence
from typing import NamedTuple

from runclerk.model import markdown
from runclerk.schemas.text import printable

_HEADING = re.compile(
    r"(轮次|Round)\s*(\d{1,9})\b\s*(?:·\s*(\d{4}[-/.]\d\d?[-/.]\d\d?)\s*)?(?:·\s*)?(.*)", re.IGNORECASE
)
_TABLE = re.compile(rb"^<!-- rounds:begin[^\n]*-->[ \t]*(\r?\n)(.*?)^<!-- rounds:end -->", re.MULTILINE | re.DOTALL)
_ROWS = re.compile(rb"(?:^\|[^\n]*\n)+", re.MULTILINE)
_RESULT_HEADING = re.compile(r"(?:本轮结果|(?:round )?results?)\s*(?:[:：（(].*)?", re.IGNORECASE)
_WORDS = {
    "round": ("Round", "轮次"),
    "goal": ("Goal", "本轮目标"),
    "result": ("Result", "本轮结果"),
    "rollback": ("⟲ Rollback", "⟲ 回滚"),
    "work": ("Work", "迭代"),
    "note": ("", ""),
    "verify": ("Verified: ", "验证："),
    "next": ("Next: ", "下一步："),
    "correction": ("user_correction: ", "user_correction: "),
    "columns": ("| Round | Date | Topic | Result | Findings |", "| 轮次 | 日期 | 主题 | 结果 | 认知 |"),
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
        return all(line.startswith(b"#") or not line.strip() for line in self.text.splitlines())


def _block(body: bytes) -> re.Match[bytes] | None:
    return next(markdown.search(_TABLE, body), None) if b"<!-- rounds:end -->" in body else None


def parse(narrative: bytes) -> list[Round]:
    narrative = markdown.split_bom(narrative)[1]
    if block := _block(narrative):  # The table is no part of the round that it may stand in.
        narrative = narrative[: block.start()] + _ROWS.sub(b"", block[2], 1) + narrative[block.end() :]
    found = markdown.headings(narrative)
    rounds = []
    for index, heading in enumerate(found):
        if heading.level == 2 and (match := _HEADING.fullmatch(heading.text)):
            text = markdown.section(narrative, found, index)
            topic = re.sub(r"\s*[（(](?:init|resume)\b.*[）)]$", "", match[4])
            rounds.append(Round(int(match[2]), match[3] or "", topic, heading.text, text, _result(text)))
    return rounds


def _result(text: bytes) -> str | None:
    """The first line under the result heading, without its label."""
    found = markdown.headings(text)
    for index, heading in enumerate(found):
        if _RESULT_HEADING.fullmatch(heading.text):
            lines = markdown.section(text, found, index).decode(errors="replace").splitlines()[1:]
            if first := next((line for line in lines if line.strip()), None):
                return re.sub(r"(?i)^\s*[-*]?\s*(?:(?:状态|status)\s*[:：]\s*)?", "", first).strip()
    return None


def _language(narrative: bytes, fallback: str) -> int:
    """An index into `_WORDS`: the file's own language where it shows one."""
    rounds = parse(narrative)
    if rounds:
        return int(rounds[-1].heading.startswith("轮次"))
    return int("轮次".encode() in narrative or fallback == "zh")


def _cell(text: str, limit: int) -> str:
    """Text from the narrative is Markdown already; only what would end the cell or the block is escaped."""
    text = text if len(text) <= limit else text[: limit - 1] + "…"
    return re.sub(r"\\?\|", r"\\|", text).replace("<", "&lt;")


def with_table(narrative: bytes, language: str) -> bytes:
    """Bring the table between the `rounds:` markers up to date, if the narrative has them."""
    bom, body = markdown.split_bom(narrative)
    block = _block(body)
    if block is None:
        return narrative
    table = _ROWS.search(body, *block.span(2))  # Whatever else was put between the markers stays.
    start, end = table.span() if table else (block.start(2), block.start(2))
    rows = []
    for item in reversed(parse(body)):
        findings = ", ".join(dict.fromkeys(found.decode() for found in re.findall(rb"\bF-\d+", item.text)))
        cells = str(item.number), item.date, _cell(item.topic, 120), _cell(item.result or "", 80), findings
        rows.append(f"| {' | '.join(cells)} |".encode() + block[1])
    head = body[start:end].splitlines(keepends=True)[:2]
    if len(head) < 2 or head[1].strip(b"|:- \t\r\n"):
        head = [
            _WORDS["columns"][_language(narrative, language)].encode() + block[1],
            b"| --- " * 5 + b"|" + block[1],
        ]
    return bom + body[:start] + b"".join([*head, *rows]) + body[end:]


def _addition(narrative: bytes, lines: Sequence[str]) -> bytes:
    end = markdown.line_end(narrative)
    text = b"".join(line.encode(errors="surrogateescape") + end for line in lines)
    if not narrative or narrative.endswith(end * 2):
        return text.removeprefix(end)
    return text if narrative.endswith(b"\n") or not text else end + text


def opening(narrative: bytes, topic: str, when: float, language: str) -> tuple[int, bytes]:
    """The number of the round to write in next, and what to append to open it. An empty last round serves."""
    rounds = parse(narrative)
    if rounds and rounds[-1].is_empty:
        return rounds[-1].number, b""
    number = max((item.number for item in rounds), default=0) + 1
    word, date = (
        _WORDS["round"][_language(narrative, language)],
        time.strftime("%Y-%m-%d", time.localtime(when)),
    )
    return number, _addition(narrative, ["", f"## {word} {number} · {date} · {printable(' '.join(topic.split()))}"])


def entries(narrative: bytes, notes: Sequence[tuple[str, str]], language: str) -> bytes:
    """What to append for notes of the kinds in `_WORDS`, with the subheadings that they need."""
    tongue, found, lines = _language(narrative, language), markdown.headings(narrative), []
    current = found[-1].text if found else ""
    for kind, text in notes:
        label = _WORDS[kind][tongue]
        if kind in ("goal", "result", "rollback"):
            if current != label:
                lines += ["", f"### {label}"]
            current, label = label, ""
        elif kind != "correction" and current in (*_WORDS["goal"], *_WORDS["rollback"]):
            current = _WORDS["work"][tongue]
            lines += ["", f"### {current}"]
        first, *more = text.strip().splitlines() or [""]
        # Indented, the later lines of a note cannot turn into a heading, a fence or a machine line.
        lines += [f"- {label}{first}", *(f"    {line}".rstrip() for line in more)]
    return _addition(narrative, lines)

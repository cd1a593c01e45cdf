"""Reads what one line of a plan says about a phase or step.

The answer is True if it is closed, False if it is open, and None if the line does not say.
"""

import re
from itertools import islice

_CLOSED = (
    r"completed?|done|finished|skipped|superseded|cancell?ed|dropped|obsolete|not needed|n/a"
    r"|abgeschlossen|erledigt|fertig|übersprungen|completad[oa]|complet[oa]"
    r"|terminad[oa]|finalizad[oa]|omitid[oa]"
    r"|(?:全部)?已?完成|已?跳[过過]|已?取消|已被?取代|مكتملة?"
)
_OPEN = (
    r"pending|in[ _-]?progress|not[ _-](?:started|done|completed?)|incomplete|partial(?:ly)?"
    r"|blocked|to[ -]?do|wip"
    r"|deferred|paused|on hold|waiting|awaiting|reopened|failed"
    r"|ausstehend|offen|in (?:bearbeitung|arbeit)|pendiente|en (?:progreso|curso)"
    r"|[进進]行中|未[开開]始|未完成|部分完成|阻塞|待\w{1,4}|قيد \w+"
)
_TICKS = "✅✔✓☑⏭"
_UNTICKED = "⏳🔄🚧⬜☐❌⏸🟡🔲"
_END = r"(?!-[^\W\d])\s*(?:$|[^\w\s?？/→]|\d{4}|(?:on|in|at|by|as|am|el)\b)"
"""What may follow a status word.

It keeps "Complete the form", "Done-state" and "done 3/5" from counting.
"""
_SAYS_CLOSED = re.compile(
    rf"(?:all |fully )?(?:{_CLOSED}){_END}|[{_TICKS}]\W*(?:$|\d{{4}})|x\]", re.IGNORECASE
)
_SAYS_OPEN = re.compile(rf"(?:{_OPEN}){_END}", re.IGNORECASE)
_TAKES_BACK = (
    r"except|but|still|remain\w*|not yet|(?:not |un)(?:verified|tested|reviewed|merged)"
    r"|needs(?! no)"
    r"|teilweise|außer|aber|noch nicht|faltan?|parcial(?:mente)?|excepto|pero|除了"
    r"|尚未|未(?:验证|驗證|测试|測試)"
)
_RESERVATION = re.compile(
    rf"(?<![a-z])(?<!\bno )(?<!\b0 )(?:{_OPEN}|{_TAKES_BACK})(?![a-z])"
    rf"|\b\d\d?%\W*$|[{_UNTICKED}]",
    re.IGNORECASE,
)
_MAYBE_A_NAME = re.compile(
    rf"[a-z] (?:COMPLETED?|DONE|SKIPPED)$|(?i:→ *(?:{_CLOSED})|(?:{_CLOSED}), *[^\W\d])"
)
_MAYBE_A_FORECAST = re.compile(
    r"(?:complete|done)\W+(?:by|once|when|after|if)\b"
    r"|(?<![\d/])(\d+)(?:/| of )(?!\1\b)\d+(?![\d/])|\b\d\d?%",
    re.I,
)
_DECORATION = re.compile(rf"^[^\w{_TICKS}{_UNTICKED}]*(?:[{_TICKS}]\W*(?=[^\W\d]))?")
_STATUS_LABEL = r"(?:(?:phase )?status|state|estado|状态|狀態|الحالة)[*_ ]*[:：]"
_STATUS_LINE = re.compile(rf"(?:[-+>*_{_TICKS}\ufe0f ])*{_STATUS_LABEL}(.*)", re.IGNORECASE)
_STATUS_INSIDE = re.compile(rf"[-—–|(（\[*,.;，。] *{_STATUS_LABEL}(.*)", re.IGNORECASE)
_LOOSE_OPEN_STATUS = re.compile(
    rf"\W*(?:current |overall )?status\W+(?:{_OPEN}){_END}", re.IGNORECASE
)
_BOX = re.compile(r"\[([^\]]{0,20})\](?![(\[])")
_CODE = re.compile(r"`[^`]*`")
_SEPARATOR = re.compile(rf"\s-+\s|[—–→|(（\[]|\*\*|(?=[{_TICKS}{_UNTICKED}])")
STATUS_HEADING = re.compile(r"\W*(?:status|state|estado|状态|狀態|الحالة)\W*", re.IGNORECASE)


def of_value(value: str) -> bool:
    """Return whether a status closes its phase.

    That takes a closing word or a tick, and then no remark that takes it back.
    """
    value = _DECORATION.sub("", re.sub(r"~~.*?~~|[*`]|\b_+|_+\b", "", value).strip())
    return bool(_SAYS_CLOSED.match(value)) and not _RESERVATION.search(value)


def of_status_line(line: str) -> bool | None:
    """Return the mark of a line such as `- **Status:** complete`.

    A looser form, such as `Status - blocked`, can only keep the phase open.
    """
    match = _STATUS_LINE.match(line.strip())
    if match:
        return of_value(match[1])
    return False if _LOOSE_OPEN_STATUS.match(line) else None


def is_firm(heading: str, lines: list[str]) -> bool:
    """Return whether a closed phase's mark has only one reading.

    The marks in "Move cards to DONE" and "Status: done (3/5)" have another.
    """
    statuses = [line for line in lines if of_status_line(line)]
    if statuses:
        return not any(map(_MAYBE_A_FORECAST.search, statuses))
    return not _MAYBE_A_NAME.search(heading)


def of_box(text: str) -> bool | None:
    """Return the mark at the start of a list item: `[x]`, `[ ]`, `[completed]` or a tick."""
    text = text.lstrip("* ")
    box = _BOX.match(text)
    if box:
        mark = box[1].strip()
        if mark in ("x", "X", *_TICKS):
            return True
        return False if len(mark) < 2 else _of_word(mark)
    if text.startswith(tuple(_TICKS)):
        return True
    if text.startswith(tuple(_UNTICKED)):
        return False
    return None


def of_label(text: str) -> bool | None:
    """Return the mark that a heading or list item carries, as in `Phase 2: Plant — done`."""
    box = of_box(text)
    if box is False:
        return False
    text = re.sub(rf"(?i)`(completed?|{_OPEN})`\s*$", r"(\1)", text)
    text = _CODE.sub("code", text)
    status = _STATUS_INSIDE.search(text)
    if status:
        return of_value(status[1])
    text = re.sub(r"\s(COMPLETED?|DONE|SKIPPED)$", r" (\1)", text) if not text.isupper() else text
    text = re.sub(rf"(?i)(?<=[^\d\s])[:：]\s*({_CLOSED}|{_OPEN})\W*$", r" (\1)", text)
    for separator in islice(_SEPARATOR.finditer(text, 3), 20):
        mark = _of_word(text[separator.end() :])
        if mark is not None:
            return mark
    return box


def _of_word(text: str) -> bool | None:
    """Return the mark of the status that begins the text, or None if none does."""
    word = _DECORATION.sub("", text.replace("*", ""), count=1)
    if _SAYS_OPEN.match(word) or word.startswith(tuple(_UNTICKED)):
        return False
    return of_value(word) if _SAYS_CLOSED.match(word) else None

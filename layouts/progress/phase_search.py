"""Finds the phases in a plan's headings, lists and tables, and weighs the marks of each."""

import re
from collections.abc import Iterable, Iterator

from runclerk.layouts.progress import phase_marks as marks
from runclerk.layouts.progress.plan_outline import (
    NUMERAL,
    PHASE,
    PHASE_WORD,
    Section,
    outline,
    phases_in_unclosed_fence,
)
from runclerk.model.markdown import LINE_LIMIT

_ITEM = re.compile(r"( *)(?:[-*+]|\d{1,9}[.)])(?: +|(?=\[.\]))(.*)")
_PHASE_LIST = re.compile(
    r"(?!.*(?:current|当前|目前))(?:.*\b(?:phases|phasen|fases|stages|المراحل)|.*[阶階]段)\b", re.I
)
_STEP_LIST = re.compile(
    r"\W*(?:steps|tasks|plan|milestones|checklist|(?:执行|实施)?(?:步骤|计划|任务))\W*$", re.I
)
_STEP = re.compile(rf"\W*(?:\d|(?:step|task|{PHASE_WORD}|步骤|任务) *{NUMERAL})", re.IGNORECASE)
_WORK_LEFT = re.compile(
    r"\W*(?:remaining|outstanding|unfinished|to[ -]?do|待办|待辦|剩余|剩餘)", re.I
)
_ASIDE = re.compile(
    r"future|later|follow|backlog|optional|question|note|idea|后续|未来|可选|问题|备注", re.I
)


_Found = tuple[str, bool | None]
"""A phase's name, and whether it is closed; None if it bears no mark."""


def phases_in(plan: bytes) -> list[_Found]:
    """Return each phase of the plan, with its mark."""
    top = outline(plan)
    headed, listed = _search(top, _PHASE_LIST)
    if not headed and not listed:
        headed, listed = _search(top, _STEP_LIST)
    # A plan may have a checklist of its phases as well as a section for each. Neither overrules an
    # open mark.
    places = {_number(name): place for place, (name, _) in enumerate(headed)}
    for name, closed in listed:
        number = _number(name)
        place = places.get(number)
        if number and place is not None:
            headed[place] = headed[place][0], _all_of([headed[place][1], closed])
        elif closed is not None or not places or number:
            headed.append((name, closed))
    if not headed:
        boxes = list(_checklist(top))
        return boxes and [*boxes, *((each, False) for each in phases_in_unclosed_fence(plan))]
    headed += [(heading, False) for heading in _half_done(top, {name for name, _ in headed})]
    headed += [(heading, False) for heading in phases_in_unclosed_fence(plan)]
    return headed


def _checklist(section: Section) -> Iterator[_Found]:
    """Yield every box in and under a section, for a plan that has no phases."""
    for line in section.lines:
        if section.level <= 1 and marks.of_status_line(line) is False:
            yield line.strip("* "), False  # The plan as a whole says that it is not done.
        item = _ITEM.match(line)
        closed = marks.of_box(item[2]) if item and item[2].startswith("[") else None
        if item and closed is not None:
            yield item[2].partition("]")[2].strip(), closed
    for child in section.children:
        yield from _checklist(child)


def _number(name: str) -> str:
    match = PHASE.match(name) or re.match(r"\W*(\d+)()\b", name)
    return (match[1] or match[2]).lower() if match else ""


def _search(section: Section, list_heading: re.Pattern[str]) -> tuple[list[_Found], list[_Found]]:
    """Return the phases in and under a section: those with headings, then those listed.

    A listed phase is an item of a list or a row of a table.
    """
    is_list = section.level > 1 and bool(list_heading.match(section.heading))
    headed: list[_Found] = []
    listed = [
        item
        for item in _items(section.lines)
        if is_list or (PHASE.match(item[0]) and item[1] is not None)
    ]
    listed += _rows(section.lines, is_list=is_list)
    if all(closed is None for _, closed in listed):
        listed = []
    for child in section.children:
        inner = _search(child, list_heading)
        named = PHASE.match(child.heading) or (
            child.level == 3 and re.match(r"(?i)phase\b", child.heading)
        )
        is_title = child.level == 1 and any(inner)
        unnamed = (
            is_list and not any(inner) and (_STEP.match(child.heading) or _judge(child) is not None)
        )
        if (named and not is_title) or unnamed:
            headed.append((child.heading, _judge(child)))
        else:
            headed += inner[0]
            listed += inner[1]
    return headed, listed


def _half_done(section: Section, phases: set[str]) -> Iterator[str]:
    """Yield the headings of sections, other than phases, with work that was added later.

    Such a section is partly ticked, or its heading says that it is yet to do.
    """
    for child in section.children:
        if child.heading not in phases and (child.level == 1 or not _ASIDE.search(child.heading)):
            items = [item for item in _items(child.lines) if marks.of_box(item[0]) is not None]
            others = {
                closed for name, closed in items if name not in phases and not PHASE.match(name)
            }
            is_open = False in others and (True in others or _WORK_LEFT.match(child.heading))
            if is_open and not _PHASE_LIST.match(child.heading):
                yield child.heading
            yield from _half_done(child, phases)


def _all_of(found: Iterable[bool | None]) -> bool | None:
    """Return whether every mark that is given is closed, or None if none is given."""
    given = [mark for mark in found if mark is not None]
    return all(given) if given else None


def _declared(section: Section) -> bool | None:
    """Return the mark that a section's heading and its own status lines give."""
    lines = [line for line in section.lines if not line.startswith("  ")]
    below = [marks.of_value(child.lines[0]) for child in section.children if _is_status(child)]
    return _all_of([marks.of_label(section.heading), *map(marks.of_status_line, lines), *below])


def _is_status(section: Section) -> bool:
    return bool(section.lines and marks.STATUS_HEADING.fullmatch(section.heading))


def _judge(section: Section) -> bool | None:
    """Return whether a section is closed, weighing all of its marks; None if it has none.

    A firm status outweighs boxes, which are often left unticked. It does not outweigh a step that
    is declared open.
    """
    declared = _declared(section)
    steps = [_declared(child) for child in section.children]
    if False in (declared, *steps, *map(marks.of_status_line, section.lines)):
        return False
    if declared:
        return marks.is_firm(section.heading, section.lines) or _boxes(section.lines) is not False
    found = [_boxes(section.lines)]
    if any(line.startswith("  ") and marks.of_status_line(line) for line in section.lines):
        found += [bool(closed) for _, closed in _items(section.lines)] or [True]
    # Where one step has a status, a step without a mark is not done. A last status line may be the
    # phase's own.
    marked = any(steps[:-1])
    for child in section.children:
        closed = _judge(child)
        found.append(bool(closed) if marked or _STEP.match(child.heading) else closed)
    return _all_of(found)


def _boxes(lines: list[str]) -> bool | None:
    """Return whether all boxes in these lines are ticked, or None if there are none.

    Beside boxes, a bare item is a note. Beside items that are ticked without a box, it is yet to be
    done.
    """
    outer = []
    for line in lines:
        item = _ITEM.match(line)
        if item and not item[1] and not marks.of_status_line(line):
            outer.append(item[2])
    is_partly_ticked = {marks.of_box(text) for text in outer} == {True, None}
    if is_partly_ticked and not any(text.startswith("[") for text in outer):
        return False
    found = []
    for line in lines:
        item = _ITEM.match(line)
        found.append(marks.of_box(item[2] if item else line))
    return _all_of(found)


def _items(lines: list[str]) -> Iterator[_Found]:
    """Yield the outermost list items, each judged with the lines that are indented under it."""
    items: list[tuple[str, list[str]]] = []
    margin = LINE_LIMIT
    for line in lines:
        item = _ITEM.match(line)
        if item and len(item[1]) <= margin + 1 and marks.of_status_line(line) is None:
            margin = len(item[1])
            items.append((item[2], []))
        elif not item and PHASE.match(line) and line.startswith("**"):
            margin = -2  # The list that follows a bold label belongs to it.
            items.append((line, []))
        elif items:
            items[-1][1].append(line)
    for text, below in items:
        declared = _all_of([marks.of_label(text), *map(marks.of_status_line, below)])
        yield text, _boxes(below) if declared is None else declared


def _rows(lines: list[str], *, is_list: bool) -> Iterator[_Found]:
    """Yield the rows of tables that have a status column and are about phases."""
    column = None
    about_phases = False
    for line in lines:
        cells = [cell.strip() for cell in line.strip().strip("|").split("|")]
        if not line.lstrip().startswith("|"):
            column = None
        elif column is None:
            column = -1
            for place, cell in enumerate(cells):
                if marks.STATUS_HEADING.fullmatch(cell):
                    column = place
                    break
            about_phases = is_list or any(
                re.fullmatch(rf"(?i)\W*{PHASE_WORD}\W*", cell) for cell in cells[:2]
            )
        elif column >= 0 and line.strip("|-: ") and (about_phases or PHASE.match(cells[0])):
            name = " ".join(cell for place, cell in enumerate(cells[:3]) if place != column)
            yield name, column < len(cells) and marks.of_value(cells[column])

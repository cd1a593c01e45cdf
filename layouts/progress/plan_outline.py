"""A Markdown plan as a reader sees it: a tree of sections, without fenced code and comments."""

import re
from dataclasses import dataclass, field
from itertools import pairwise

from runclerk.model import markdown

_BELOW_HEADINGS = 7
PHASE_WORD = r"(?:phase|fase|stage|阶段|階段|المرحلة)"
NUMERAL = (
    r"(?:\d+(?:\.\d+)*[a-z]?|[一二三四五六七八九十]+"
    r"|\b(?:[ivx]+|[a-z]\d*|one|two|three|four|five|six)\b)"
)
PHASE = re.compile(
    rf"(?:\[[^\]]{{0,20}}\]|[\W\d_])*"
    rf"(?:{PHASE_WORD}[ -]*({NUMERAL})|第 *({NUMERAL}) *{PHASE_WORD})",
    re.IGNORECASE,
)
_TITLE_LABEL = re.compile(
    r"^(?:task plan|aufgabenplan|plan de tareas|任务计划|任務計畫|خطة المهمة) *[:：] *", re.I
)
_PHASE_LABEL = re.compile(
    r"(?:#+ *|\*\*|(?:<details>)?<summary>(?:<\w+>)?)?"
    rf"({PHASE_WORD} *(\d{{1,9}})\** *(?:[:：—–]|- |$).*)",
    re.IGNORECASE,
)
_PHASE_HEADING = re.compile(rf"^#+ *{PHASE_WORD} *\d.*", re.IGNORECASE | re.MULTILINE)


@dataclass
class Section:
    level: int
    heading: str
    lines: list[str] = field(default_factory=list)
    """The lines above its first subheading."""
    children: list["Section"] = field(default_factory=list)


def title(plan: bytes) -> str:
    """Return the plan's title without its label."""
    return _TITLE_LABEL.sub("", markdown.title(plan))


def outline(plan: bytes) -> Section:
    """Return the plan as a tree of sections, under a root of level 0."""
    lines = list(markdown.visible_lines(plan))
    path = [Section(0, "")]
    headed = {
        _whole_number(heading[2])
        for line in lines
        if (heading := markdown.HEADING_LINE.match(line))
    }
    for line in lines:
        heading = markdown.HEADING_LINE.match(line)
        section = Section(len(heading[1]), heading[2]) if heading else None
        label = _PHASE_LABEL.match(line)
        parent = _parent_of_added_phase(path, int(label[2])) if label else None
        if label and parent and (section or int(label[2]) not in headed):
            section = section or Section(_BELOW_HEADINGS, label[1])
        if section is None:
            path[-1].lines.append(line)
            continue
        while path[-1].level >= section.level:
            path.pop()
        (parent if parent and parent.level < path[-1].level else path[-1]).children.append(section)
        path.append(section)
    return path[0]


def _parent_of_added_phase(path: list[Section], number: int) -> Section | None:
    """Return the parent for a later phase that was added in another form, or None.

    A phase that was added in bold, or a level too deep, belongs beside the one that it is in.
    """
    for parent, section in pairwise(path):
        if section.level > 1 and PHASE.match(section.heading):
            return parent if number > _whole_number(section.heading) >= 0 else None
    return None


def _whole_number(heading: str) -> int:
    """Return a phase's whole number: 2 for "Phase 2" and "Phase 2.1", or -1 if there is none."""
    phase = PHASE.match(heading)
    digits = phase and re.match(r"\d{1,9}", phase[1] or phase[2])
    return int(digits[0]) if digits else -1


def phases_in_unclosed_fence(plan: bytes) -> list[str]:
    """Return the phase headings that lie below a fence that is never closed.

    A fence that someone forgot to close hides the rest of the plan.
    """
    body = markdown.split_bom(plan)[1]
    end = max(end for _, end in markdown.outside_fences(body))
    return [
        line.strip("# \r") for line in _PHASE_HEADING.findall(body[end:].decode(errors="replace"))
    ]

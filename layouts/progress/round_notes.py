"""Turns notes into the lines of a round: goal, numbered iterations and rollbacks, and result."""

import re
from collections.abc import Iterator, Sequence

from runclerk.model import markdown

_SECTIONS = {
    "goal": ("Goal", "本轮目标"),
    "result": ("Result", "本轮结果"),
    "rollback": ("⟲ Rollback", "⟲ 回滚"),
    "iteration": ("Iteration", "迭代"),
}
_SECTION_HEADING = re.compile(
    r"(?P<goal>Goal|本轮目标)$|(?P<result>Result|本轮结果)$|(?P<rollback>⟲ *(?:Rollback|回滚))"
    r"|(?P<iteration>Iteration|Work$|迭代)",
    re.IGNORECASE,
)
_KINDS: dict[str, tuple[str | None, str, str]] = {
    "goal": ("goal", "", ""),
    "correction": (None, "user_correction: ", "user_correction: "),
    "rollback": ("rollback", "", ""),
    "failed_must": ("rollback", "failed_must: ", "failed_must: "),
    "evidence_class": ("rollback", "failed_evidence_class: ", "failed_evidence_class: "),
    "over_claimed": ("rollback", "over_claimed: ", "over_claimed: "),
    "finding": (None, "→ findings.md ", "→ findings.md "),
    "note": ("iteration", "", ""),
    "verify": ("iteration", "Verified: ", "验证："),
    "next": ("iteration", "Next: ", "下一步："),
    "result": ("result", "", ""),
}
"""Each kind of note, in the order of a round.

The values are its section, if it needs one, and its English and Chinese labels.
"""


def _section_of(heading: str) -> str | None:
    match = _SECTION_HEADING.match(heading)
    return match and match.lastgroup


def _has_moved_past(kind: str, lines: list[str]) -> bool:
    """Return whether a section already has a later kind of note, so this one starts a new one."""
    section = _KINDS[kind][0]
    order = list(_KINDS)
    first_later = order.index(kind)
    if kind == "verify":  # One iteration may have several checks.
        first_later += 1
    later = order[first_later:]
    labels = [
        label
        for other in later
        if _KINDS[other][0] == section
        for label in _KINDS[other][1:]
        if label
    ]
    return any(line.startswith(f"- {label}") for line in lines for label in labels)


def lines_for(
    round_text: bytes, notes: Sequence[tuple[str, str]], language_index: int
) -> Iterator[str]:
    """Yield the lines to append to a round, with the subheadings that they need.

    `language_index` is 0 for English and 1 for Chinese.
    """
    found = [heading for heading in markdown.headings(round_text) if heading.level == 3]
    headings = [heading.text for heading in found]
    current = _section_of(headings[-1]) if found else None
    written = round_text[found[-1].start if found else 0 :].decode(errors="replace").splitlines()
    is_lone_remark = not found and all(kind == "note" for kind, _ in notes)
    for kind, text in notes:
        section = _KINDS[kind][0]
        label = _KINDS[kind][1 + language_index]
        if section == "iteration" and (current == "result" or is_lone_remark):
            section = None  # A remark on the result, or in a round that has no sections.
        if section and (section != current or _has_moved_past(kind, written)):
            heading = _SECTIONS[section][language_index]
            if section in ("iteration", "rollback"):
                earlier = [
                    re.search(r"\d{1,9}", text) for text in headings if _section_of(text) == section
                ]
                numbers = [int(number[0]) for number in earlier if number]
                heading += f" {max([len(earlier), *numbers]) + 1}"
            current = section
            written = []
            headings = [*headings, heading]
            yield from ("", f"### {heading}")
        first, *more = text.strip().splitlines() or [""]
        if first:
            # Indented, the later lines of a note cannot turn into a heading, a fence or a machine
            # line.
            written.append(f"- {label}**{first}**" if kind == "finding" else f"- {label}{first}")
            yield from (written[-1], *(f"    {line}".rstrip() for line in more))

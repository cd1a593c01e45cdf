"""The phases of a Markdown plan, each judged by its own marks. A phase in doubt is open.

The readers are imported on first use, since compiling their patterns would slow the start of every
command.
"""

from typing import NamedTuple

MOST_LINES = 20_000
"""A longer plan is not read: it takes a moment for each line, on every change."""


class Phase(NamedTuple):
    name: str
    closed: bool | None
    """Complete, or given up on purpose, as when skipped. It is None if the phase bears no mark."""


def read(plan: bytes) -> list[Phase]:
    """Return each phase, whether written as a heading, a list item or a table row.

    The list is empty if none can be made out.
    """
    from runclerk.layouts.progress import phase_search

    found = phase_search.phases_in(plan) if plan.count(b"\n") <= MOST_LINES else []
    return [Phase(name, closed) for name, closed in found]


def title(plan: bytes) -> str:
    """Return the first heading, without the template's label."""
    from runclerk.layouts.progress import plan_outline

    return plan_outline.title(plan)

"""What a layout contributes to the overview: its columns, groups, pointers and advice."""

from collections.abc import Sequence
from typing import NamedTuple

from runclerk.model.state import Summary

Phrase = tuple[str, str]
"""English and Chinese."""


class Column(NamedTuple):
    """A column in the overview's table of runs."""

    cell: str
    """run, title, state, status, heading, artifacts, changed, or a key of the run's `extra`."""
    heading: Phrase


RUN = Column("run", ("Run", "运行"))
TITLE = Column("title", ("Title", "标题"))
STATE = Column("state", ("Phase / status", "阶段 / 状态"))
LATEST = Column("heading", ("Latest", "最近进展"))
ARTIFACTS = Column("artifacts", ("Artifacts", "产物"))
CHANGED = Column("changed", ("Last change", "更新"))
COLUMNS = (RUN, TITLE, STATE, LATEST, ARTIFACTS, CHANGED)


class Groups(NamedTuple):
    """A table of what runs belong to, such as missions. A run names its group in `extra`."""

    title: Phrase
    headings: Sequence[Phrase]
    rows: Sequence[tuple[str, str, Sequence[str]]]
    """Name, folder and cells."""


class OverviewSpec(NamedTuple):
    """What a layout wants its overview to show."""

    resume: Phrase = (
        (
            "Pick a run below. Read the last 30 lines of its `progress.md`, "
            "then its `index.json` for its files."
        ),
        "在下表选一个运行：先读其 `progress.md` 的最后 30 行，再读 `index.json` 了解全部文件。",
    )
    active: Sequence[Column] = COLUMNS
    finished: Sequence[Column] = COLUMNS
    pointers: Sequence[tuple[str, Phrase]] = (
        ("completed", ("finished runs", "已完成的运行")),
        ("archive", ("the archive", "归档")),
    )
    """Paths in the workspace; those that exist are listed."""
    groups: Groups | None = None
    project: str = ""
    """Its name, for the title."""
    outside: Sequence[tuple[str, Phrase]] = ()
    """Pointers to paths outside the workspace, which are named and never looked at."""
    neighbours: Sequence[Summary] = ()
    """Runs outside the workspace to list with its own."""

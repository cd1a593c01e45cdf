"""Tables of runs: the one that `status` leads with, and that of `runs`."""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from runclerk.cli.terminal import clipped, columns, for_any_run, short_path, styled, table, wrapped
from runclerk.schemas.text import RELOCATION_OFF, counted, duration, printable, size

Row = Mapping[str, Any]

STYLES = {
    "blocked": "yellow",
    "stalled": "yellow",
    "failed": "red",
    "overwritten": "red",
    "working": "green",
    "idle": "dim",
}
_REST = {
    "needs_you": "--activity blocked,stalled,failed,overwritten",
    "working": "--activity working",
    "idle": "--activity idle",
    "finished": "--activity finished --newer-than 1d",
}
"""For each section of `status`, the options with which `runs` lists all of it."""
_TURNS = ("needs_you", "working", "finished", "needs_you", "working", "idle", "needs_you")
"""The sections take the free lines in this order, over and over."""
_WIDE = 110
_MOST_REPEATS = 3
"""A reason that more runs have is given once, below the table."""


def age(when: float) -> str:
    """Return the time since `when`, in its largest unit only."""
    return duration(time.time() - when).split()[0]


def _cells(rows: Sequence[Row]) -> dict[str, Callable[[Row], str]]:
    """Return, for each heading, the function that makes a row's cell.

    A project is shown by its folder's name, with its parent's if two have the same.
    """
    names = Counter(os.path.basename(path) for path in {row["project"] for row in rows})

    def project(row: Row) -> str:
        parts = row["project"].split("/")
        name = "/".join(parts[-2:]) if names[parts[-1]] > 1 else parts[-1]
        return f"{name}@{os.path.basename(row['worktree'])}" if row["worktree"] else name

    def run(row: Row) -> str:
        """Return the run's name. Its group is shown too where that adds to the id."""
        name = row.get("name", row["id"])
        if name.startswith("/"):  # It lies under no root.
            name = row["id"]
        return f"{row['group']}/{name}" if row["group"] and name == row["id"] else str(name)

    return {
        "ACTIVITY": lambda row: "overwritten" if row.get("overwritten") else row["activity"],
        "<PROJECT": project,
        "<RUN": run,
        "~TITLE": lambda row: row["title"],
        "STATUS": lambda row: row["status"][:20],
        ">DONE": lambda row: "{done}/{total}".format(**row["progress"]) if row["progress"] else "",
        ">FILES": lambda row: f"{row['artifacts']:,}",
        ">SIZE": lambda row: size(row["bytes"]),
        ">AGE": lambda row: age(row["last_write"]),
    }


def _table(rows: Sequence[Row], headings: Sequence[str]) -> list[str]:
    """Format the rows as a table, without the columns that are empty in every row."""
    cells = _cells(rows)
    filled = {}
    for heading in headings:
        values = list(map(cells[heading], rows))
        if any(values):
            filled[heading] = values
    return table(list(filled), list(zip(*filled.values(), strict=True)), STYLES, styled_column=0)


def headline(counts: Mapping[str, int], agents: Sequence[Row] = ()) -> list[str]:
    return [styled(line, "bold") for line in wrapped(summary(counts, agents), "")]


def asking_line(agent: Row) -> str:
    """Return the line for an agent that waits for the user, and has no open run to show that."""
    title = agent["title"] and f": {agent['title']}"
    return f"{agent['why']} in {os.path.basename(agent['project'])} ({age(agent['since'])}){title}"


def summary(counts: Mapping[str, int], agents: Sequence[Row]) -> str:
    """Return the sentence that counts the runs in each section of `status`."""
    working = counts["working"]
    idle = counts["idle"]
    needs = {"run": counts["needs_you"], "agent": sum(agent["needs_you"] for agent in agents)}
    who = " and ".join(counted(count, noun) for noun, count in needs.items() if count)
    parts = [f"{who or 'No run'} {'need' if sum(needs.values()) > 1 else 'needs'} you"]
    if working > 1:
        parts.append(f"{working:,} are working")
    else:
        parts.append(f"{working or 'none'} is working")
    if idle:
        parts.append(f"{idle:,} idle")
    if counts["finished"]:
        parts.append(f"{counts['finished']:,} finished in the last day")
    sentences = f"{', '.join(parts)}."
    elsewhere = sum(agent["state"] == "working" and not agent["run"] for agent in agents)
    if elsewhere:
        sentences += f" At work outside any run: {counted(elsewhere, 'agent')}."
    return sentences


def _why_lines(row: Row) -> list[str]:
    """Return the line that goes under a run that needs the user or is paused, if there is one."""
    is_urgent = row["activity"] in ("blocked", "stalled", "failed") or row.get("overwritten")
    if not (row.get("why") and (is_urgent or row["status"].lower() == "paused")):
        return []
    why = f"dismissed: {row['why']}" if row["dismissed"] else row["why"]
    return [styled(clipped(printable(f"    {why}"), columns()), "dim")]


def board(rows: Sequence[Row], counts: Mapping[str, int], height: int) -> list[str]:
    """Return the table of runs for `status`, giving each section a share of the height.

    A section that is cut short gets a line that says how to see the rest of it.
    """
    sections = {name: [row for row in rows if row["section"] == name] for name in _REST}
    shown = dict.fromkeys(_REST, 0)
    whys = [*map(_why_lines, sections["needs_you"])]

    def is_cut(name: str) -> bool:
        return shown[name] < counts[name]

    def lines_needed() -> int:
        reasons = sum(map(len, whys[: shown["needs_you"]]))
        return 1 + sum(shown.values()) + reasons + sum(map(is_cut, _REST))

    for name in _TURNS * min(height, max(map(len, sections.values()))):
        if shown[name] < len(sections[name]):
            shown[name] += 1
            if lines_needed() > height:
                shown[name] -= 1
    chosen = [row for name, members in sections.items() for row in members[: shown[name]]]
    lines = []
    body: list[str] = []
    if chosen:
        head, *body = _table(chosen, ("ACTIVITY", "<PROJECT", "<RUN", "~TITLE", ">DONE", ">AGE"))
        lines.append(head)
    for name, options in _REST.items():
        for index, line in enumerate(body[: shown[name]]):
            lines += [line, *whys[index]] if name == "needs_you" else [line]
        body = body[shown[name] :]
        if is_cut(name):
            what = "more" if shown[name] else name.replace("needs_you", "for you")
            rest = f"  {counts[name] - shown[name]:,} {what}: runclerk runs {options}"
            lines.append(styled(clipped(rest, columns()), "dim"))
    return lines


def runs(rows: list[dict[str, Any]]) -> Iterator[str]:
    """Yield the table of `runs` in the order given, with the reasons why runs wait or stay.

    A narrow terminal has no room for each run's own word for its state.
    """
    if not rows:
        yield "No runs."
        return
    headings = [
        "ACTIVITY",
        "<PROJECT",
        "<RUN",
        "STATUS",
        ">DONE",
        ">AGE",
        ">FILES",
        ">SIZE",
        "~TITLE",
    ]
    left_out = ["STATUS", ">FILES"] if columns() < _WIDE else []
    if len({(row["project"], row["worktree"]) for row in rows}) == 1:
        place = printable(short_path(rows[0]["worktree"] or rows[0]["project"]))
        yield styled(clipped(place, columns(), from_left=True), "bold")
        left_out.append("<PROJECT")
    head, *lines = _table(rows, [heading for heading in headings if heading not in left_out])
    yield head
    reasons = [for_any_run(row.get("stays") or "", row["path"]) for row in rows]
    shared = {reason: count for reason, count in Counter(reasons).items() if count > _MOST_REPEATS}
    for row, line, reason in zip(rows, lines, reasons, strict=True):
        yield line
        yield from _why_lines(row)
        labels = ("waiting",) if reason in shared else ("waiting", "stays")
        for label in labels:
            if row.get(label) not in (None, RELOCATION_OFF):
                for part in wrapped(f"{label}: {row[label]}", "    "):
                    yield styled(part, "dim")
    for reason, count in shared.items():
        if reason not in ("", RELOCATION_OFF):
            for part in wrapped(f"For each of {count:,} runs: {reason}.", ""):
                yield styled(part, "dim")
    staying = sum(row.get("stays") == RELOCATION_OFF for row in rows)
    if staying:
        yield styled(f"Relocation is off for {counted(staying, 'finished run')}.", "dim")

"""Formats the screen of `status`: the runs, a line on the daemon, and the findings.

Details fill what room is left.
"""

import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

from runclerk.cli import run_tables
from runclerk.cli.terminal import (
    action_line,
    clipped,
    columns,
    finding_lines,
    short_path,
    styled,
    table,
    wrapped,
)
from runclerk.schemas.text import counted, duration, printable, size

_STATES = {
    "watching": "green",
    "polling": "yellow",
    "scanning": "yellow",
    "paused": "yellow",
    "missing": "red",
}
_MOST_FINDINGS = 5
_MOST_RECENT = 5
_MOST_LOST = 3


def status(answer: dict[str, Any], height: int) -> list[str]:
    """Return the lines of the screen, fitted to `height`."""
    rows = answer["runs"]
    counts = answer["run_counts"]
    agents = answer.get("agents", [])
    headline = run_tables.headline(counts, agents) if any(counts.values()) or agents else []
    top = [*headline, *_asking(agents), *_lost(answer.get("lost_runs", []))]
    if not answer.get("is_followed", True):
        top += wrapped("This folder is not followed; `runclerk add` sets that up.", "")
    if top:
        top.append("")
    wanted = len(rows) + counts["needs_you"] + 3 if top else 0
    brief = _daemon(answer, hint=True)
    room = height - len(top) - len(brief)
    findings = _findings(answer, max(room - wanted, room // 3))
    board = run_tables.board(rows, counts, room - len(findings) - 1)
    if board:
        top += [*board, ""]
    if len(answer["workspaces"]) < height:
        for details in _details(answer):
            lines = [*top, *_daemon(answer, hint=False), *details, *findings]
            if len(lines) <= height:
                return lines
    return [*top, *brief, *findings]


def _asking(agents: list[dict[str, Any]]) -> list[str]:
    lines = (run_tables.asking_line(agent) for agent in agents if agent["needs_you"])
    return [styled(clipped(printable(line), columns()), "yellow") for line in lines]


def _lost(runs: list[dict[str, Any]]) -> list[str]:
    """Return the sentence about deleted runs whose text only the history has."""
    if not runs:
        return []
    names = ", ".join(printable(run["id"]) for run in runs[:_MOST_LOST])
    if len(runs) > _MOST_LOST:
        names += " and more"
    deleted = "1 run was deleted" if len(runs) == 1 else f"{len(runs):,} runs were deleted"
    sentence = f"{deleted}, with text that is nowhere else ({names}): `runclerk runs --deleted`."
    return [styled(line, "red") for line in wrapped(sentence, "")]


def _daemon(status: dict[str, Any], *, hint: bool) -> list[str]:
    if not status["running"]:
        lines = wrapped("No daemon is running; start one with `runclerk service install`.", "")
        roots = f"{counted(len(status['roots']), 'root')}; `runclerk status --all` lists them."
        return [styled(line, "red") for line in lines] + (wrapped(roots, "") if hint else [])
    workspaces = status["workspaces"]
    states = Counter(entry["state"] for entry in workspaces if entry["state"] != "watching")
    parts = [
        counted(len(workspaces), "workspace"),
        *(f"{count:,} {state}" for state, count in states.items()),
    ]
    process = f"pid {status['pid']}, up {duration(status['uptime']).split()[0]}"
    rest = f"{', '.join(parts)}{'; `--all` lists them' if hint else ''}."
    line = f"runclerk is running ({process}): {rest}"
    return [line] if len(line) <= columns() else wrapped(f"runclerk is running: {rest}", "")


def _details(status: dict[str, Any]) -> Iterator[list[str]]:
    """Yield ever shorter forms of the details. Each lists every workspace or root."""
    workspaces = status["workspaces"]
    if not status["roots"]:
        yield ["There are no roots yet. Add one with `runclerk add ROOT`."]
    elif not status["running"]:
        roots = [[short_path(root["path"]), root["layout"]] for root in status["roots"]]
        yield ["", *table(["<CONFIGURED ROOT", "LAYOUT"], roots)]
    elif not workspaces:
        yield []
    else:
        listed = ["", *_workspaces(workspaces)]
        totals = list(_totals(status))
        yield [*listed, *totals, *_recent(status["recent"])]
        yield [*listed, *totals]
        yield listed


def _workspaces(workspaces: list[dict[str, Any]]) -> list[str]:
    counts = ("active", "finished", "pending", "findings")
    rows = [
        [
            short_path(entry["path"]),
            entry["layout"],
            entry["state"],
            *(f"{entry[key]:,}" for key in counts),
        ]
        for entry in workspaces
    ]
    return table(
        ["<WORKSPACE", "~LAYOUT", "STATE", ">ACTIVE", ">DONE", ">BACKLOG", ">FINDINGS"],
        rows,
        _STATES,
    )


def _totals(status: dict[str, Any]) -> Iterator[str]:
    workspaces = status["workspaces"]
    upcoming = min(
        (entry["next_compression"] for entry in workspaces if entry["next_compression"]),
        default=None,
    )
    when = None
    if upcoming:
        day_and_time = time.strftime("%a %H:%M", time.localtime(upcoming))
        when = f"{day_and_time}, in {duration(upcoming - time.time())}"
    saved = size(sum(entry["saved_bytes"] for entry in workspaces))
    yield from wrapped(f"Space saved: {saved}. Next compression: {when or 'none'}.", "")
    waiting = sum(entry["waiting"] for entry in workspaces)
    if waiting:
        yield from wrapped(
            f"Waiting: {counted(waiting, 'run')}; `runclerk runs --state waiting` says why.", ""
        )
    if status["poll"]:
        yield from wrapped(
            "Polling because of --poll. Without it, the limit is fs.inotify.max_user_watches.", ""
        )


def _recent(actions: list[dict[str, Any]]) -> Iterator[str]:
    if actions:
        yield ""
        yield styled("Recent", "bold")
    for action in reversed(actions[-_MOST_RECENT:]):
        when = styled(run_tables.age(action["time"]).rjust(3), "dim")
        yield f"  {when}  {clipped(action_line(action), columns() - 7)}"


def _findings(status: dict[str, Any], height: int) -> list[str]:
    """Return the lines of as many findings as fit, one of each kind before a second of any.

    If none fits, return a line that counts them.
    """
    own = status["root_findings"]
    workspaces = status["workspaces"]
    reported = [*own, *(found for entry in workspaces for found in entry["finding_details"])]
    # The workspaces share one history, so each of them reports its faults.
    distinct = {tuple(finding.values()): finding for finding in reported}.values()
    unlisted = sum(entry["findings"] - len(entry["finding_details"]) for entry in workspaces)
    total = len(distinct) + unlisted
    kinds: dict[str, list[dict[str, str]]] = {}
    for finding in distinct:
        kinds.setdefault(finding["code"], []).append(finding)
    first = [
        found
        for turn in range(_MOST_FINDINGS)
        for kind in kinds.values()
        for found in kind[turn : turn + 1]
    ]
    for count in range(min(len(first), _MOST_FINDINGS), 0, -1):
        lines = [
            "",
            styled("Findings", "bold"),
            *(line for found in first[:count] for line in finding_lines(found)),
        ]
        if total > count:
            lines.append(f"  {total - count:,} more; `runclerk doctor` lists them all.")
        if len(lines) <= height:
            return lines
    summary = f"{counted(total, 'finding')}; `runclerk doctor` explains: {', '.join(kinds)}"
    return [styled(clipped(printable(summary), columns()), "yellow")] if total else []

"""The screens of `status`, `runs` and `show`."""

import time
from collections.abc import Iterator
from typing import Any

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
_MOST_WORKSPACES = 8
_STATUS_LENGTHS = ((5, 3), (3, 3), (3, 2), (3, 1), (1, 1))


def _age(when: float) -> str:
    return duration(time.time() - when).split()[0]


def _heading(text: str) -> list[str]:
    return ["", styled(text, "bold")]


def no_daemon(status: dict[str, Any]) -> Iterator[str]:
    yield f"runclerk {status['version']}: {styled('no daemon is running', 'red')}."
    yield "Start one with `runclerk service install`, or `runclerk watch`."
    yield ""
    if status["roots"]:
        yield from table(
            ["<CONFIGURED ROOT", "LAYOUT"],
            [[short_path(root["path"]), root["layout"]] for root in status["roots"]],
        )
    else:
        yield "No roots are configured. Add one with `runclerk add ROOT`."


def status(answer: dict[str, Any], height: int) -> list[str]:
    """With fewer recent actions and findings, if that makes it fit."""
    for recent, findings in _STATUS_LENGTHS:
        if len(lines := list(_status(answer, recent, findings))) <= height:
            break
    return lines


def _status(status: dict[str, Any], most_recent: int, most_findings: int) -> Iterator[str]:
    workspaces = status["workspaces"]
    process = f"pid {status['pid']}, up {duration(status['uptime'])}"
    yield f"runclerk {status['version']} is {styled('running', 'green')}: {process}"
    yield ""
    if workspaces:
        yield from _workspaces(workspaces)
    else:
        yield "No workspaces yet." + ("" if status["roots"] else " Add a root with `runclerk add ROOT`.")
    if status["poll"]:
        yield "Polling because of --poll. Without it, the limit is fs.inotify.max_user_watches."
    if status["recent"]:
        yield from _heading("Recent")
        for action in reversed(status["recent"][-most_recent:]):
            yield f"  {styled(_age(action['time']).rjust(3), 'dim')}  {clipped(action_line(action), columns() - 7)}"
    findings = [
        *status["root_findings"],
        *(found for entry in workspaces for found in entry["finding_details"]),
    ]
    total = len(status["root_findings"]) + sum(entry["findings"] for entry in workspaces)
    if findings:
        yield from _heading("Findings")
        kinds = list({finding["code"]: None for finding in findings})  # One of each kind before a second of any.
        first = [next(finding for finding in findings if finding["code"] == kind) for kind in kinds]
        for finding in [*first, *(finding for finding in findings if finding not in first)][:most_findings]:
            yield from finding_lines(finding)
        if total > most_findings:
            yield f"  {total - most_findings:,} more; `runclerk doctor` lists them all."


def _workspaces(workspaces: list[dict[str, Any]]) -> Iterator[str]:
    shown = workspaces
    if columns() < 1000 and len(workspaces) > _MOST_WORKSPACES:
        shown = sorted(workspaces, key=lambda entry: (entry["state"] == "watching", -entry["findings"]))[
            :_MOST_WORKSPACES
        ]
    counts = ("active", "finished", "pending", "findings")
    rows = [
        [short_path(entry["path"]), entry["layout"], entry["state"], *(f"{entry[key]:,}" for key in counts)]
        for entry in shown
    ]
    yield from table(["<WORKSPACE", "LAYOUT", "STATE", ">ACTIVE", ">DONE", ">BACKLOG", ">FINDINGS"], rows, _STATES)
    if len(shown) < len(workspaces):
        yield f"{len(workspaces) - len(shown)} more; `runclerk status | cat` lists them all."
    yield ""
    upcoming = min((entry["next_compression"] for entry in workspaces if entry["next_compression"]), default=None)
    when = upcoming and f"{time.strftime('%a %H:%M', time.localtime(upcoming))}, in {duration(upcoming - time.time())}"
    yield f"Space saved: {size(sum(entry['saved_bytes'] for entry in workspaces))}. Next compression: {when or 'none'}."
    if waiting := sum(entry["waiting"] for entry in workspaces):
        yield f"Waiting: {counted(waiting, 'run')}; `runclerk runs --state waiting` says why."


def runs(rows: list[dict[str, Any]]) -> Iterator[str]:
    if not rows:
        yield "No runs."
    for index, workspace in enumerate(dict.fromkeys(row["workspace"] for row in rows)):
        members = sorted(
            (row for row in rows if row["workspace"] == workspace),
            key=lambda row: (row["finished"], -row["last_change"]),
        )
        cells = [
            [
                "/".join(filter(None, (row["group"], row["id"]))),
                row["status"][:20],
                _age(row["last_change"]),
                f"{row['artifacts']:,}",
                row["title"],
            ]
            for row in members
        ]
        head, *lines = table(["<RUN", "STATUS", ">QUIET", ">FILES", "~TITLE"], cells)
        yield from [
            *([""] if index else []),
            styled(clipped(printable(short_path(workspace)), columns(), from_left=True), "bold"),
            head,
        ]
        for row, line in zip(members, lines, strict=True):
            yield line
            for label in filter(row.get, ("waiting", "stays")):
                yield from (styled(part, "yellow") for part in wrapped(f"{label}: {row[label]}", "    "))

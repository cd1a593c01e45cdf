"""Formats the screen of `show`."""

import json
import time
from collections.abc import Iterator, Mapping
from typing import Any

from runclerk.cli.terminal import clipped, columns, grouped_findings, short_path, styled, wrapped
from runclerk.schemas.text import duration, printable, size

_MOST_FILES = 50


def _heading(text: str) -> list[str]:
    return ["", styled(printable(text), "bold")]


def _event(line: str) -> str:
    """Return the plain line that a JSON event carries, or else the line as it is."""
    try:
        return str(json.loads(line)["line"])
    except (ValueError, KeyError, TypeError):
        return line


def _state(details: Mapping[str, Any]) -> str:
    state = " / ".join(filter(None, (details["phase"], details["status"])))
    activity = details["activity"]
    parts = [state if activity == details["status"].lower() else f"{state} ({activity})"]
    progress = details["progress"]
    if progress:
        parts.append(f"{progress['done']} of {progress['total']} done")
    return ", ".join([*parts, f"last changed {duration(time.time() - details['last_change'])} ago"])


def facts(details: Mapping[str, Any]) -> Iterator[str]:
    """Yield the lines on a run's state, its place and its agent."""
    yield _state(details)
    branch = details["branch"] and f" (on {details['branch']})"
    yield short_path(details["path"]) + (branch or "")
    agent = details["agent"]
    if agent:
        pid = agent["pid"] and f" (pid {agent['pid']})"
        since = duration(time.time() - agent["since"])
        yield f"Agent: {agent['client']}{pid or ''}, {agent['state']} for {since}"


def run(details: dict[str, Any]) -> Iterator[str]:
    """Yield the lines that describe one run."""
    yield styled(printable(": ".join(filter(None, (details["id"], details["title"])))), "bold")
    yield from map(printable, facts(details))
    for label in filter(details.get, ("why", "waiting", "stays")):
        yield from wrapped(f"{label.capitalize()}: {details[label]}", "")
    if details["finding_details"]:
        yield from _heading("Findings")
        yield from grouped_findings(details["finding_details"])
    narrative = f"The end of {details['narrative_file']}"
    for title, key in ((narrative, "narrative"), (f"From {details['plan_file']}", "plan")):
        if details[key]:
            yield from _heading(title)
            yield from (f"  {printable(line.expandtabs(4))}".rstrip() for line in details[key])
    for title, lines in (
        ("Recent events", list(map(_event, details["events"]))),
        (f"The end of {details['log_file']}", details["log"]),
    ):
        if lines:
            yield from _heading(title)
            yield from (
                f"  {clipped(printable(line.expandtabs(4)), columns() - 2)}".rstrip()
                for line in lines
            )
    files = details["files"]
    yield from _heading(f"Artifacts ({len(files):,})")
    for file in files[:_MOST_FILES]:
        yield f"  {size(file['size']):>10}  {printable(file['path'])}"
    if len(files) > _MOST_FILES:
        yield f"  {len(files) - _MOST_FILES:,} more; add --json for all."

"""Lays out what `changes` found, in as many lines as there is room for."""

import os
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from runclerk.schemas.text import counted, printable

Item = dict[str, Any]
Line = tuple[str, str]
"""Its text, and its style."""
_KINDS = ("started", "finished", "failed", "overwritten", "deleted")
_BAD = {"failed", "overwritten", "deleted"}
_TICKS_SHOWN = (10**9, 20, 10, 5, 3, 2, 1, 0)


def lines(items: Sequence[Item], since: float, height: int) -> list[Line]:
    """Return the lines. To fit, it shows fewer of each run's tasks, and then fewer runs."""
    head = _headline(items, since)
    if not items:
        return [head]
    for most_ticks in _TICKS_SHOWN:
        body = list(_body(items, most_ticks))
        is_whole = all(len(_ticks(item)) <= most_ticks for item in items)
        hint = [] if is_whole else [("`runclerk changes --all` lists every task.", "dim")]
        if 2 + len(body) + len(hint) <= height:
            return [head, ("", ""), *body, *hint]
    by_weight = sorted(items, key=lambda item: (not _BAD & _kinds(item), -len(item["events"])))
    count = max(1, (height - 3) // 2)
    while count < len(items) and len(list(_body(by_weight[: count + 1], 0))) <= height - 3:
        count += 1
    rest = f"{counted(len(items) - count, 'more run')}; `runclerk changes --all` lists everything."
    return [head, ("", ""), *_body(by_weight[:count], 0), (rest, "dim")]


def _headline(items: Sequence[Item], since: float) -> Line:
    counts = Counter(event["event"] for item in items for event in item["events"])
    parts = [f"{counted(counts['ticked'], 'task')} ticked"] if counts["ticked"] else []
    parts += [f"{counts[kind]:,} {kind}" for kind in _KINDS if counts[kind]]
    form = "%a %H:%M" if time.time() - since < 6 * 86400 else "%Y-%m-%d"
    when = time.strftime(form, time.localtime(since))
    return (
        f"Since {when}: {', '.join(parts) or 'no task was ticked, and no run began or ended'}.",
        "bold",
    )


def _kinds(item: Item) -> set[str]:
    return {event["event"] for event in item["events"]}


def _ticks(item: Item) -> list[str]:
    return [event["text"] for event in item["events"] if event["event"] == "ticked"]


def _body(items: Sequence[Item], most_ticks: int) -> Iterator[Line]:
    in_order = sorted(items, key=lambda item: item["project"])
    for project, of_project in groupby(in_order, lambda item: item["project"]):
        yield printable(os.path.basename(project)), "bold"
        for item in of_project:
            yield _run_line(item)
            ticks = _ticks(item)
            for text in ticks[max(0, len(ticks) - most_ticks) :]:
                yield printable(f"    [x] {text}"), ""


def _run_line(item: Item) -> Line:
    """Return the line that names a run and sums up its events."""
    ticks = len(_ticks(item))
    parts = []
    for event in item["events"]:
        if event["event"] != "ticked":
            detail = event["text"] or event["file"]
            parts.append(f"{event['event']} ({detail})" if detail else event["event"])
    if ticks:
        now = item["progress"] and ", now {done}/{total}".format(**item["progress"])
        parts.insert("started" in _kinds(item), f"{ticks:,} ticked{now or ''}")
    name = item["id"] if item["name"].startswith("/") else item["name"]
    title = f" - {item['title']}" if item["title"] not in ("", item["id"]) else ""
    style = "green" if "finished" in _kinds(item) else ""
    return printable(f"  {name}: {', '.join(parts)}{title}"), "red" if _BAD & _kinds(
        item
    ) else style

"""A run's title and progress, read as its layout's spec says."""

import codecs
import re
from collections.abc import Collection, Container, Iterable, Iterator
from typing import Any

from runclerk.layouts.places import path_matches
from runclerk.layouts.state_fields import field_at
from runclerk.layouts.statuses import status_word
from runclerk.model import markdown
from runclerk.model.run import Run
from runclerk.model.state import words
from runclerk.schemas.layout_spec import LayoutSpec

Progress = tuple[int, int]
"""Done, and total."""
_LINE_LIMIT = 2000


def markdown_of(run: Run, name: str) -> bytes:
    """Return the file's bytes, finding it under any letter case as a Mac would."""
    if name not in run.listing.files:
        for path in sorted(run.listing.files):
            if path.lower() == name.lower():
                name = path
                break
    data = run.text(name)
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        run.report(
            "bad-encoding",
            name,
            "it is in UTF-16, so its title and tasks are not read",
            "Save it as UTF-8.",
        )
    return data


def lines_of(data: bytes, *, fenced: bool) -> Iterator[str]:
    """Yield the lines of a Markdown file, including those in fenced code only if `fenced`."""
    body = markdown.split_bom(data)[1]
    spans = [(0, len(body))] if fenced else list(markdown.outside_fences(body))
    # A fence that is never closed must not hide the open tasks below it.
    spans.append((spans[-1][1], len(body)))
    for start, end in spans:
        for line in body[start:end].splitlines():
            yield line[:_LINE_LIMIT].decode(errors="replace")


def title_in(data: bytes, spec: LayoutSpec) -> str:
    """Return the first top-level heading without its label.

    The result is empty if the heading only names the kind of document.
    """
    title = words(markdown.title(data, top_level=True))
    title = re.sub(r"\*\*(.+?)\*\*", r"\1", title)
    prefix = ""
    for each in spec.title_prefixes:
        if title.lower().startswith(each.lower()):
            prefix = each
            break
    title = title[len(prefix) :].strip()
    return "" if title.lower() in map(str.lower, spec.placeholder_titles) else title


def count_boxes(data: bytes, spec: LayoutSpec) -> Progress:
    """Count the done tasks and all tasks, by the first task pattern that finds a box.

    A task may have no box, and is then open.
    """
    patterns = (spec.task_pattern,) if isinstance(spec.task_pattern, str) else spec.task_pattern
    boxless = 0
    for pattern in patterns:
        done, total, has_box = _count_matches(data, re.compile(pattern), spec)
        if total and has_box:
            return done, total
        boxless = boxless or total
    return 0, boxless


def _count_matches(data: bytes, task: re.Pattern[str], spec: LayoutSpec) -> tuple[int, int, bool]:
    """Return the number of done tasks, the total, and whether any task has a box.

    Open boxes under an optional heading do not count, down to the next heading of its level or
    above.
    """
    optional = {name.lower() for name in spec.optional_sections}
    done = total = optional_level = 0
    has_box = False
    for line in lines_of(data, fenced=spec.tasks_in_fences):
        match = task.match(line)
        if match:
            is_done = match["mark"] in ("x", "X")
            has_box = has_box or match["mark"] is not None
            done += is_done
            total += is_done or not optional_level
        elif optional:
            heading = markdown.HEADING_LINE.match(line)
            if heading and not 0 < optional_level < len(heading[1]):
                optional_level = len(heading[1]) if heading[2].strip().lower() in optional else 0
    return done, total, has_box


def count_items(document: Any, tasks_field: str, finished: Container[str]) -> Progress | None:
    """Count the done items and all items of a list or table, given a field like `stories.*.done`.

    Return None if the document has no such list.
    """
    above, _, below = tasks_field.partition("*.")
    items = field_at(document, above.split(".")[:-1])
    if not isinstance(items, list | dict):
        return None
    values = [
        field_at(item, below.split("."))
        for item in (items.values() if isinstance(items, dict) else items)
    ]
    return sum(value is True or status_word(value) in finished for value in values), len(values)


def task_files(paths: Iterable[str], spec: LayoutSpec) -> tuple[dict[str, str], dict[str, str]]:
    """Return the files that are tasks, and the files that end a task.

    Each path maps to what the `*` in its pattern stood for.
    """
    tasks = dict[str, str]()
    ends = dict[str, str]()
    for path in paths:
        for found, patterns in ((ends, spec.done_files), (tasks, spec.task_files)):
            pattern = next((each for each in patterns if path_matches(path, each)), None)
            if pattern:
                fixed = set(re.split(r"[-_./*]", pattern))
                found[path] = " ".join(
                    part for part in re.split(r"[-_./]", path) if part not in fixed
                )
                break
    return tasks, ends


def count_pairs(tasks: Collection[str], ends: Collection[str]) -> Progress:
    """Count the ended tasks and all tasks.

    A task is ended by the file of its name. Where no names agree at all, any file ends one.
    """
    return sum(name in ends for name in tasks) or min(len(ends), len(tasks)), len(tasks)

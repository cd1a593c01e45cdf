"""A run's title and progress, read as its layout's spec says."""

import re
from collections.abc import Container, Iterable, Iterator
from typing import Any

from runclerk.layouts.base import field_at
from runclerk.layouts.places import path_matches
from runclerk.layouts.statuses import status_word
from runclerk.model import markdown
from runclerk.model.state import words
from runclerk.schemas.layout_spec import LayoutSpec

Progress = tuple[int, int]
"""Done, and total."""
_LINE_LIMIT = 2000
_HEADING = re.compile(r" {0,3}(#{1,6})\s+(.*)")


def lines_of(data: bytes, *, fenced: bool) -> Iterator[str]:
    body = markdown.split_bom(data)[1]
    for start, end in [(0, len(body))] if fenced else markdown.outside_fences(body):
        for line in body[start:end].splitlines():
            yield line[:_LINE_LIMIT].decode(errors="replace")


def title_in(data: bytes, spec: LayoutSpec) -> str:
    """The first top-level heading, less its label; empty if it only names the kind of document."""
    title = words(next((heading.text for heading in markdown.headings(data[:65536]) if heading.level == 1), ""))
    prefix = next((each for each in spec.title_prefixes if title.lower().startswith(each.lower())), "")
    title = title[len(prefix) :].strip()
    return "" if title.lower() in map(str.lower, spec.placeholder_titles) else title


def count_boxes(data: bytes, spec: LayoutSpec) -> Progress:
    """Open boxes under an optional heading do not count, down to the next heading of its level or above."""
    task, optional = re.compile(spec.task_pattern), {name.lower() for name in spec.optional_sections}
    done = total = optional_level = 0
    for line in lines_of(data, fenced=spec.tasks_in_fences):
        if match := task.match(line):
            is_done = match["mark"] in ("x", "X")
            done += is_done
            total += is_done or not optional_level
        elif optional and (heading := _HEADING.match(line)) and not 0 < optional_level < len(heading[1]):
            optional_level = len(heading[1]) if heading[2].strip().lower() in optional else 0
    return done, total


def count_items(document: Any, tasks_field: str, finished: Container[str]) -> Progress | None:
    """`stories.*.done` counts the items of a list or table. None if the document has no such list."""
    above, _, below = tasks_field.partition("*.")
    items = field_at(document, above.split(".")[:-1])
    if not isinstance(items, list | dict):
        return None
    values = [field_at(item, below.split(".")) for item in (items.values() if isinstance(items, dict) else items)]
    return sum(value is True or status_word(value) in finished for value in values), len(values)


def count_files(paths: Iterable[str], spec: LayoutSpec) -> Progress:
    """Each task file is a task, and each done file ends one."""
    done = total = 0
    for path in paths:
        if any(path_matches(path, pattern) for pattern in spec.done_files):
            done += 1
        elif any(path_matches(path, pattern) for pattern in spec.task_files):
            total += 1
    return min(done, total), total

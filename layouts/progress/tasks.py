"""A run's title and progress, read as its layout's spec says."""

import re
from collections.abc import Collection, Container, Iterable, Iterator
from typing import Any

from runclerk.layouts.places import path_matches
from runclerk.layouts.statuses import status_word
from runclerk.model import markdown
from runclerk.model.state import words
from runclerk.schemas.layout_spec import LayoutSpec

Progress = tuple[int, int]
"""Done, and total."""
_LINE_LIMIT = 2000
_OPEN_BOX = re.compile(r"\s*(?:[-*+]|\d{1,9}[.)]|#+)\s+\[(?P<mark> *|[~-])\](?![(\[]|\\?\*(?!\*))")
"""An open box of any kind. A star after it marks an optional task."""


def lines_of(data: bytes, *, fenced: bool) -> Iterator[str]:
    """Yield the lines of a Markdown file, including those in fenced code only if `fenced`."""
    spans = [(0, len(data))] if fenced else list(markdown.outside_fences(data))
    # A fence that is never closed must not hide the open tasks below it.
    spans.append((spans[-1][1], len(data)))
    for start, end in spans:
        for line in data[start:end].splitlines():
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
    in_sections = _count_in_sections(data, spec) if spec.task_sections else None
    if in_sections:
        return in_sections
    patterns = (spec.task_pattern,) if isinstance(spec.task_pattern, str) else spec.task_pattern
    boxless = 0
    for pattern in patterns:
        done, total, has_box = _count_matches(data, re.compile(pattern), spec)
        if total and has_box:
            return done, total
        boxless = boxless or total
    return 0, boxless


def count_open_boxes(data: bytes, spec: LayoutSpec) -> int:
    """Count the open boxes that are not optional, whether or not they have a task's form.

    Where the spec names the sections that hold tasks, a box elsewhere needs their tasks' form.
    """
    patterns = [*map(re.compile, spec.task_sections.values())] or [_OPEN_BOX]
    counts = (_count_matches(data, pattern, spec) for pattern in patterns)
    return sum(total - done for done, total, _ in counts)


def _count_matches(data: bytes, task: re.Pattern[str], spec: LayoutSpec) -> tuple[int, int, bool]:
    """Return the number of done tasks, the total, and whether any task has a box.

    Open boxes under an optional heading do not count.
    """
    done = total = 0
    has_box = False
    for line, optional in _with_sections(data, spec, spec.optional_sections):
        match = task.match(line)
        if match:
            is_done = match["mark"] in ("x", "X")
            has_box = has_box or match["mark"] is not None
            done += is_done
            total += is_done or not optional
    return done, total, has_box


def _count_in_sections(data: bytes, spec: LayoutSpec) -> Progress | None:
    """Count the tasks in the spec's sections, or return None if the file has no such section."""
    lines = [each for each in _with_sections(data, spec, spec.task_sections) if each[1]]
    matches = (re.match(spec.task_sections[section], line) for line, section in lines)
    marks = [match["mark"] for match in matches if match]
    return (sum(mark in ("x", "X") for mark in marks), len(marks)) if lines else None


def _with_sections(
    data: bytes, spec: LayoutSpec, names: Iterable[str]
) -> Iterator[tuple[str, str]]:
    """Yield each line with the one of these headings that it lies under, or else with "".

    A section goes down to the next heading of its level or above. Its heading may end in a remark
    in brackets. Inside a section of tasks, a line with one `#` is a comment in a script.
    """
    by_lower_case = {name.lower(): name for name in names}
    section = ""
    level = 0
    for line in lines_of(data, fenced=spec.tasks_in_fences):
        heading = markdown.HEADING_LINE.match(line) if by_lower_case else None
        is_comment = heading and section in spec.task_sections and level > len(heading[1]) == 1
        if heading and not (is_comment or (section and len(heading[1]) > level)):
            section = by_lower_case.get(heading[2].partition("(")[0].strip().lower(), "")
            level = len(heading[1])
        yield line, section


def count_items(document: Any, spec: LayoutSpec, finished: Container[str]) -> Progress | None:
    """Count the done items and all items, by the first of the spec's fields that the document has.

    Return None if it has none of them.
    """
    items = items_in(document, spec)
    if items is None:
        return None
    return sum(value is True or status_word(value) in finished for _, _, value in items), len(items)


def items_in(document: Any, spec: LayoutSpec) -> list[tuple[Any, Any, Any]] | None:
    """Return the key or index of each task in a document, the task itself, and its status."""
    fields = (spec.tasks_field,) if isinstance(spec.tasks_field, str) else spec.tasks_field
    for field in fields or ():
        above, _, below = field.rpartition("*")
        lists = _values_at([document], above.split(".")[:-1])
        lists = [each for each in lists if isinstance(each, list | dict)]
        if lists:
            return [
                (key, item, _values_at([item], below.split(".")[1:])[0])
                for each in lists
                for key, item in _members(each, spec.task_keys)
            ]
    return None


def _members(container: Any, keys: str | None = None) -> list[tuple[Any, Any]]:
    """Return the numbered items of a list, or those items of a table whose keys match."""
    if isinstance(container, dict):
        return [(key, value) for key, value in container.items() if re.match(keys or "", str(key))]
    return list(enumerate(container, 1)) if isinstance(container, list) else []


def _values_at(values: list[Any], keys: Iterable[str]) -> list[Any]:
    """Follow a path of keys down from each value. A `*` stands for every member."""
    for key in keys:
        if key == "*":
            values = [member for value in values for _, member in _members(value)]
        else:
            values = [value.get(key) if isinstance(value, dict) else None for value in values]
    return values


def task_files(paths: Iterable[str], spec: LayoutSpec) -> tuple[dict[str, str], dict[str, str]]:
    """Return the files that are tasks, and the files that end a task.

    Each path maps to what the `*` in its pattern stood for.
    """
    tasks = dict[str, str]()
    ends = dict[str, str]()
    for path in paths:
        lowered = path.lower()
        for found, patterns in ((ends, spec.done_files), (tasks, spec.task_files)):
            matching = (each for each in map(str.lower, patterns) if path_matches(lowered, each))
            pattern = next(matching, None)
            if pattern:
                fixed = set(re.split(r"[-_./*]", pattern))
                parts = re.split(r"[-_./]", lowered)
                found[path] = " ".join(part for part in parts if part not in fixed)
                break
    return tasks, ends


def count_pairs(tasks: Collection[str], ends: Collection[str]) -> Progress:
    """Count the ended tasks and all tasks.

    A task is ended by the file of its name. Where no names agree at all, any file ends one.
    """
    return sum(name in ends for name in tasks) or min(len(ends), len(tasks)), len(tasks)

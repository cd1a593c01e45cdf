"""Reads the tasks in one version of a file by their text, so that two versions can be compared."""

import re
from contextlib import suppress

from runclerk.layouts.progress import phases, tasks
from runclerk.layouts.statuses import FAILED, FINISHED, status_word
from runclerk.model import markdown
from runclerk.model.state import words
from runclerk.schemas.layout_spec import LayoutSpec
from runclerk.storage import decoding, documents

Tasks = list[tuple[str, bool]]
"""Each task's text, and whether it is done."""
_BOX = re.compile(r"\s*(?:[-*+]|\d{1,9}[.)]|#+)\s+\[([^\]]?)\](?:\\?\*)?\s+(\S.*)")
_TEXT_KEYS = ("title", "content", "name", "description")
_DOCUMENTS = (".json", ".yaml", ".yml", ".toml")


def may_hold_tasks(file: str, spec: LayoutSpec) -> bool:
    """Return whether a file of a run is one whose tasks are worth reporting."""
    if file.lower().endswith(_DOCUMENTS):
        return bool(spec.tasks_field)
    return "/" not in file or file in (spec.tasks_file, spec.plan_file)


def tasks_in(file: str, data: bytes, spec: LayoutSpec) -> Tasks | None:
    """Return a file's tasks, or None if it cannot be read."""
    with suppress(ValueError):
        if file.lower().endswith(_DOCUMENTS):
            return _items(documents.parse(file, data) if data else None, spec)
        if tasks.task_files([file], spec)[1]:  # Such a file is itself the end of a task.
            return [(words(markdown.title(data)) or file, True)] if data else []
        text = decoding.decode(data).encode()
        lines = tasks.lines_of(text, fenced=spec.tasks_in_fences)
        boxes = [(words(box[2]), box[1] in ("x", "X")) for box in map(_BOX.match, lines) if box]
        if spec.tasks_field and text.startswith(b"---"):
            header = text[3:].partition(b"\n---")[0]
            with suppress(ValueError):
                boxes += _items(documents.parse("header.yaml", header), spec)
        if file.lower() == LayoutSpec.plan_file and not boxes:
            return [(words(phase.name), bool(phase.closed)) for phase in phases.read(text)]
        return boxes
    return None


def _items(document: object, spec: LayoutSpec) -> Tasks:
    finished = set(map(status_word, spec.finished_values)) or FINISHED - FAILED
    found = []
    for key, item, value in tasks.items_in(document, spec) or ():
        fields = item if isinstance(item, dict) else {}
        text = next(filter(None, map(fields.get, _TEXT_KEYS)), fields.get("id", key))
        found.append((words(text), value is True or status_word(value) in finished))
    return found


def newly_done(before: Tasks, after: Tasks) -> list[str]:
    """Return the tasks that were ticked between two versions. A reworded one was not."""
    were_done = [text for text, is_done in before if is_done]
    were_open = {text for text, is_done in before if not is_done}
    new = []
    for text in (text for text, is_done in after if is_done):
        if text in were_done:
            were_done.remove(text)
        else:
            new.append(text)
    added = [text for text in new if text not in were_open]
    reworded = set(added[: len(were_done)]) if len(after) == len(before) else set()
    return [text for text in new if text not in reworded]

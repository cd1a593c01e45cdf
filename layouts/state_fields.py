"""Reads and changes single values in a tool's state file."""

from collections.abc import Iterable, Mapping
from typing import Any

from runclerk.model.context import RunContext
from runclerk.schemas.errors import Busy
from runclerk.storage import documents
from runclerk.storage.writes import replace, undo


def field_at(document: Any, keys: Iterable[str]) -> Any:
    """Return the value under a path of keys, or None if the document has no such path."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def set_fields(
    run: RunContext,
    path: str,
    values: Mapping[tuple[str, ...], Any],
    *,
    keep_mtime: bool = False,
    undoable: bool = False,
) -> None:
    """Change values in a JSON state file, and nothing else in it.

    `eject` takes back a change that is `undoable`.
    """
    path = run.spelled(path)
    seen = run.folder.read(path)
    if seen:
        if not isinstance(run.parse(path, seen), dict):  # Its owner may be rewriting it in place.
            raise Busy(f"{path} is being written by someone else")
        data = documents.edit_json(seen.data, values)
        if undoable:
            undo.keep_original(run.open_folder, path, seen, data)
        replace.replace(run.open_folder, path, seen, data, keep_mtime=keep_mtime)

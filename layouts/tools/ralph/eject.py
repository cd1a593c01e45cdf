"""Plans how `eject` undoes what runclerk wrote in the files of Ralph."""

from contextlib import suppress
from typing import TYPE_CHECKING

from runclerk.layouts.state_fields import field_at
from runclerk.layouts.tools.ralph import path_hints
from runclerk.storage import documents
from runclerk.storage.writes import undo
from runclerk.storage.writes.sidecar import fingerprint

if TYPE_CHECKING:
    from runclerk.commands.eject.plan import Plan


def add_steps(plan: "Plan") -> None:
    """Add the steps that restore the path hints, and list the edits to rounds that stay."""
    for relative, home in plan.homes.items():
        with plan.guard(relative), suppress(ValueError):
            _plan_hints(plan, relative, home)
    for action in plan.evidence.of_kind("opened-round"):
        number = action["facts"]["round"]
        plan.leave(
            action["path"], f"runclerk opened round {number} in it, which an agent may have filled"
        )
    for action in plan.evidence.of_kind("updated-table"):
        plan.leave(action["path"], "its table of rounds stays as runclerk last wrote it")


def _plan_hints(plan: "Plan", relative: str, home: str) -> None:
    path = f"{relative}/{path_hints.STATE}"
    detail = f"its paths name {home}"
    with plan.open_folder(relative) as open_folder:
        content = plan.top.read(path)
        original = undo.original(open_folder, path_hints.STATE)
        is_noted = "home" in open_folder.metadata.get("move", {})
    if content is None or relative not in plan.runs:
        return
    is_unchanged = original.data == content.data if original else is_noted
    if is_unchanged:
        return
    if original and original.data and fingerprint(content.data) in original.written:
        plan.restore(path, content, original.data, original.mtime_ns, detail)
        return
    document = documents.parse(path, content.data)
    values = path_hints.corrections(document, home)
    if original and original.data:
        before = documents.parse(path, original.data)
        written = path_hints.corrections(before, relative)
        values |= {
            keys: field_at(before, keys)
            for keys in written
            if field_at(document, keys) == written[keys]
        }
    data = documents.edit_json(content.data, values)
    if data != content.data:
        plan.restore(path, content, data, content.status.st_mtime_ns, detail)

"""Reads version 1 of the activity log, whose actions said only in English what they were."""

import os
import re
from typing import Any

_DETAILS = (
    ("relocate", "shelved", r"moved (?P<origin>.+) to (?P<to>migrated/.+)"),
    ("relocate", "joined", r"merged strays .*"),
    ("compress", "compressed", r"compressed (?P<file>.+) from .+"),
    ("roll", "rolled", r"(?:rolled|renamed) \S+ to (?P<to>\S+)"),
    ("bundle", "bundled", r"wrote (?P<to>.+)"),
    ("repair", "opened-round", r"opened round (?P<round>.*)"),
    ("events", "updated-table", r"updated its table"),
    ("eject", "ejected", r"left the workspace"),
)
_REASONS = {
    ("manifest", "it had no manifest"): "created",
    ("manifest", "files changed"): "updated",
    ("manifest", "the run's files have gone"): "removed",
    ("repair", "it was missing"): "created",
    ("repair", "only archive/ belongs in git"): "created",
    ("repair", "it was behind"): "updated",
}


def upgrade(action: dict[str, Any]) -> dict[str, Any]:
    """Return the action with the `kind` and `facts` that version 2 would have given it."""
    kind, facts = _kind_and_facts(action)
    return {**action, "kind": kind, "facts": facts}


def _kind_and_facts(action: dict[str, Any]) -> tuple[str | None, dict[str, str]]:
    job = action["job"]
    detail = action["detail"]
    if job == "relocate":
        path = os.path.relpath(action["path"], action["workspace"])
        start = f"moved {path} to "
        if detail.startswith(start):
            return "moved", {"origin": path, "to": detail.removeprefix(start)}
    if detail.endswith("to .git/info/exclude"):
        return "excluded", {}
    for its_job, kind, pattern in _DETAILS:
        match = re.fullmatch(pattern, detail) if job == its_job else None
        if match:
            return kind, match.groupdict()
    return _REASONS.get((job, action["reason"])), {}

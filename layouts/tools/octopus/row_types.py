"""The manifest values that Octopus's layout document sets for each kind of file.

It also covers browser packs, whose files share one row.
"""

import re
from collections.abc import Collection
from typing import Any

from runclerk.model.reader import Reader
from runclerk.storage.folder import joined

META = "meta.json"
NOTES = "working-notes.md"
COMMIT_FIELD = "close_commit_sha"
_KINDS = [
    (
        re.compile(pattern, re.DOTALL),
        {"type": kind, "schema": schema and f"{schema}.schema.json", "produced_by": role},
    )
    for pattern, kind, schema, role in (
        (r"meta\.json", "meta", "runs-meta", None),
        (r"index\.json", "index", "runs-index", None),
        (r"working-notes\.md", "working-notes", None, None),
        (r"reviews/[^/]+/status\.json", "review-status", "review-status", "Orchestrator"),
        (
            r"reviews/[^/]+/round\d+/findings-[^/]*\.json",
            "review-findings",
            "reviewer-output",
            "Reviewer",
        ),
        (r"(.+/)?task-synthesizer\.md", "synthesis-prompt", None, None),
        (r"(.+/)?synthesis-return\.md", "review-synthesis", None, "Synthesizer"),
        (r"browser/[^/]+/manifest\.json", "browser-evidence", None, "Tool"),
        (r"roadmap/contracts/[^/]+\.json", "other", "draft-contract", None),
        (r"design/.+", "design", None, None),
        (r"plan-iterations/.+", "plan", None, None),
        (r".*", "other", None, None),
    )
]
_REVIEW_STAGES = {
    "code": "review-code",
    "roadmap": "review-roadmap",
    "design-space": "review-design-space",
    "plan": "review-iteration-plan",
    "review-dag": "review-dag",
    "audit-process": "audit-process",
}
_STAGE_FOLDERS = ("requirements", "design", "plan-iterations", "roadmap", "implement", "verify")


def inferred(path: str) -> dict[str, Any]:
    """Return the type, schema, producer and stage that a file's path implies."""
    return {
        **next(values for pattern, values in _KINDS if pattern.fullmatch(path)),
        "stage": stage(path),
    }


def stage(path: str) -> str | None:
    """Return the stage that a file's path implies, or None."""
    first, *below = path.split("/")
    if first == "reviews" and len(below) > 1:
        return below[0] if below[0] in _REVIEW_STAGES.values() else _REVIEW_STAGES.get(below[0])
    return first if below and first in _STAGE_FOLDERS else None


def pack_members(reader: Reader, run: str, files: Collection[str]) -> dict[str, str]:
    """Return the files in a run's browser packs, each with the start of its digest.

    The digest is empty where the pack gives none.
    """
    packs: dict[str, list[str]] = {}
    for path in files:
        if path.startswith("browser/") and path.count("/") > 1:
            packs.setdefault("/".join(path.split("/")[:2]), []).append(path)
    members = {}
    for pack, paths in packs.items():
        manifest = f"{pack}/manifest.json"
        if manifest in paths:
            rows = reader.load_table(joined(run, manifest), "bad-evidence").get("artifacts")
            rows = [row for row in rows if isinstance(row, dict)] if isinstance(rows, list) else []
            given = {str(row.get("path")): str(row.get("sha256_16") or "").lower() for row in rows}
            for path in set(paths) - {manifest}:
                members[path] = given.get(path.removeprefix(f"{pack}/")) or given.get(path, "")
    return members

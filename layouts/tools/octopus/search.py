"""Finds the folders that hold Octopus's runs."""

import re
from collections.abc import Iterator

from runclerk.layouts.tools.octopus.row_types import META
from runclerk.schemas.errors import Problem
from runclerk.storage import documents
from runclerk.storage.folder import Folder, joined
from runclerk.storage.listing import IGNORED_FOLDERS

_PROBE_LIMIT = 200


def runs_roots(root: Folder, *, thorough: bool) -> Iterator[str]:
    """Yield the folders that hold Octopus's runs.

    A runs root has no fixed name, so this searches three levels down. Unless `thorough`, it enters
    only folders with a likely name.
    """
    level = ["."]
    for depth in range(4):
        following = []
        for folder in level:
            names = [name for name in root.subfolders(folder) if name not in IGNORED_FOLDERS]
            names = names[:_PROBE_LIMIT]
            if _is_runs_root(root, folder, names):
                yield folder
                continue
            if depth >= 3:
                continue
            for name in names:
                likely = re.search("runs|octopus", name, re.IGNORECASE)
                if likely or (
                    thorough and depth < 2 and name not in (".harness", ".planning", ".cache")
                ):
                    following.append(joined(folder, name))
        level = following[:1000]


def _is_runs_root(root: Folder, folder: str, names: list[str]) -> bool:
    if "completed" in names:
        names = [
            *names,
            *(f"completed/{name}" for name in root.subfolders(joined(folder, "completed"))[:20]),
        ]
    if any(
        _has_keys(root, joined(folder, f"{name}/{META}"), {"schema_version", "slug", "state"})
        for name in names
    ):
        return True
    archive = joined(folder, "archive")
    if "archive" not in names:
        return False
    bundles = [name for name in root.names(archive) if name.endswith(".json")]
    return any(
        _has_keys(root, f"{archive}/{name}", {"schema_version", "meta", "index"})
        for name in bundles[:5]
    )


def _has_keys(root: Folder, path: str, keys: set[str]) -> bool:
    try:
        document = documents.parse(path, root.read_bytes(path)) if root.has_file(path) else None
    except (ValueError, OSError, Problem):
        return False
    return isinstance(document, dict) and keys <= document.keys()

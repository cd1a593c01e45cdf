"""Resolves merge conflicts in tracked manifests and overviews, for `doctor --fix`.

Both are generated again from the files.
"""

import os
import re
from functools import partial
from typing import TYPE_CHECKING, Any

from runclerk.git import index_file, repositories, staging
from runclerk.git.blobs import read_blobs
from runclerk.model import generated, manifest_format
from runclerk.model.context import PassContext
from runclerk.model.manifest_format import agents_values
from runclerk.storage.folder import NARRATIVE_LIMIT
from runclerk.storage.writes import replace

if TYPE_CHECKING:
    from runclerk.layouts.base import Layout

_BASE = 1
_OURS = 2
_THEIRS = 3
_MARKER = re.compile(rb"^(?:<{7}|={7}|>{7}|\|{7})(?: .*)?\r?$", re.MULTILINE)
_ABSENT = object()


class _Clash(Exception):
    """Both sides changed one of an agent's values, which only a person can resolve."""


def _conflicted(context: PassContext) -> dict[str, dict[int, bytes]]:
    """Return the versions of each unmerged file of runclerk's, by its path in the workspace."""
    repository = repositories.repository_of(context.top.path)
    if repository is None:
        return {}
    found = {}
    for path, blobs in index_file.conflicts(repository, context.top.path).items():
        name = os.path.basename(path)
        if name not in generated.NAMES:
            continue
        contents = read_blobs(repository, list(blobs.values()))
        versions = {stage: contents.get(blob, b"") for stage, blob in blobs.items()}
        is_ours = (
            generated.is_overview if name in generated.OVERVIEWS else manifest_format.parse_own
        )
        if all(map(is_ours, versions.values())):
            found[os.path.relpath(path, context.top.path)] = versions
    return found


def _three_way(
    base: dict[str, Any], ours: dict[str, Any], theirs: dict[str, Any]
) -> dict[str, Any]:
    """Merge two sides' changes to `base`. Raise _Clash if they disagree on a key."""
    merged = {}
    for key in {**ours, **theirs}:
        old, one, other = (side.get(key, _ABSENT) for side in (base, ours, theirs))
        values = [value for value in (one, other) if value is not _ABSENT]
        changed = [value for value in values if value != old]
        if len(changed) == 2 and one != other:
            raise _Clash(key)
        if changed or len(values) == 2:
            merged[key] = (changed or values)[0]
    return merged


def _merged(layout: "Layout", relative: str, versions: dict[int, bytes]) -> dict[str, Any]:
    """Return a manifest with both sides' rows and all the values that agents set.

    Digests are left to the pass that follows.
    """
    sides = [
        manifest_format.parse_own(versions.get(stage, b"")) or {}
        for stage in (_BASE, _OURS, _THEIRS)
    ]
    listed = [side.pop("artifacts", []) for side in sides]
    by_path = [
        {
            row["path"]: row
            for row in rows
            if isinstance(row, dict) and isinstance(row.get("path"), str)
        }
        for rows in listed
    ]
    rows = []
    for path, row in {**by_path[2], **by_path[1]}.items():
        values = [
            agents_values(side[path], layout, relative) if path in side else {} for side in by_path
        ]
        own = {
            key: value
            for key, value in row.items()
            if key not in agents_values(row, layout, relative)
        }
        rows.append({**own, **_three_way(*values)})
    pathless = [row for side in (1, 2) for row in listed[side] if row not in by_path[side].values()]
    rows += [row for position, row in enumerate(pathless) if row not in pathless[:position]]
    slug = sides[1].get("slug", sides[2].get("slug"))
    return {**_three_way(*({**side, "slug": slug} for side in sides)), "artifacts": rows}


def merge_manifests(context: PassContext, layout: "Layout") -> None:
    """Replace each manifest that has conflict markers with a merged one. Call before the pass."""
    for path, versions in _conflicted(context).items():
        seen = context.top.read(path, NARRATIVE_LIMIT) if path.endswith(".json") else None
        if seen is None or not _MARKER.search(seen.data):
            continue
        known = {line for data in versions.values() for line in data.splitlines()}
        if not known.issuperset(filter(None, _MARKER.sub(b"", seen.data).splitlines())):
            continue  # Someone has begun to resolve it by hand.
        try:
            data = manifest_format.render(_merged(layout, os.path.dirname(path) or ".", versions))
        except _Clash:
            continue
        with context.guard("resolve its conflict", path):
            write = partial(replace.replace, context.open_folder, path, seen, data)
            context.perform(
                "repair",
                f"merged both sides of {path}",
                "it had a conflict",
                write,
                path,
                "generated",
            )


def mark_resolved(context: PassContext, layout: "Layout") -> None:
    """Stage each conflicted file that is whole again, or has gone with its run.

    Call this after the pass.
    """
    repository = repositories.repository_of(context.top.path)
    for path, versions in _conflicted(context).items():
        seen = context.top.read(path, NARRATIVE_LIMIT)
        if seen is None:
            is_resolved = all(
                generated.is_generated(layout, path, data) for data in versions.values()
            )
        else:
            is_whole = (
                generated.is_overview(seen.data) or manifest_format.parse_own(seen.data) is not None
            )
            is_resolved = is_whole and not _MARKER.search(seen.data)
        if repository and is_resolved:
            write = partial(
                staging.stage, repository, context.top.path_of(path), seen and seen.data
            )
            context.perform(
                "repair",
                f"marked {path} as resolved in git",
                "it was made again",
                write,
                path,
                "generated",
            )

"""Removes the leftover manifest, and then the folder, of a run whose files have gone.

A checkout can leave such a folder behind.
"""

import posixpath

from runclerk.git import hiding, operations
from runclerk.handlers.relocation.occupants import process_in
from runclerk.layouts.base import Layout
from runclerk.model import generated, manifest_format, waits
from runclerk.model.context import RunContext
from runclerk.storage.writes import deletion, moves


def is_leftover(run: RunContext, layout: Layout) -> bool:
    """Return whether the folder holds nothing but generated manifests."""
    files = run.listing.files
    return (
        0 < len(files) <= len(generated.MANIFESTS)
        and run.settings.manifest
        and files.keys() <= set(generated.MANIFESTS)
        and run.folder.names() == sorted(files)
        and all(
            generated.holds_generated(layout, run.folder, name, f"{run.relative}/{name}")
            for name in files
        )
        and not manifest_format.is_tools_empty_manifest(run.folder.read_bytes(min(files)))
    )


def remove(run: RunContext, layout: Layout) -> None:
    """Remove a leftover manifest, and its folder too if that is empty and no process is in it."""
    seen = deletion.look(run.folder, *run.listing.files)
    if run.mode.live and not run.has_waited(
        min(run.now, run.listing.folders[""] / 1e9), waits.DELETION
    ):
        return
    if not is_leftover(run, layout):
        return
    if hiding.is_tracked(run, run.manifest_name):
        operations.require_idle(run, run.manifest_name)
        operations.require_uncommitted(run, run.folder, run.manifest_name)

    def write() -> None:
        deletion.delete(run.open_folder, seen, grace=0.002)
        if not process_in(run.folder, [""]):
            moves.remove_if_empty(run.top, run.relative)
            _remove_empty_group(run)

    run.perform(
        "manifest",
        f"removed {run.relative}'s manifest",
        "the run's files have gone",
        write,
        run.manifest_name,
        "generated",
        kind="removed",
    )


def _remove_empty_group(run: RunContext) -> None:
    """Remove the group folder around a run if it holds only empty folders.

    With `missions/a/runs/b`, git would have removed `missions/a` too, had the manifest not been in
    its way.
    """
    group = posixpath.dirname(posixpath.dirname(run.relative))
    inner = [f"{group}/{name}" for name in run.top.names(group)] if "/" in group else []
    if inner and all(run.top.has_folder(path) and not run.top.names(path) for path in inner):
        for path in (*inner, group):
            moves.remove_if_empty(run.top, path)

"""Released calls whose shape today's code no longer has. Rows of table.py point here, and nothing else may."""

import shutil
from typing import Any

from runclerk.engine.chores import do_chores
from runclerk.engine.outcomes import apply_outcomes
from runclerk.engine.pipeline import keep_result
from runclerk.engine.record import Outcome
from runclerk.engine.workspace import Workspace, no_checkpoint
from runclerk.handlers import compression, events, manifest
from runclerk.layouts.base import Layout
from runclerk.model.context import PassContext, RunContext
from runclerk.model.mode import Mode
from runclerk.model.run import Run
from runclerk.storage.digests import Checkpoint
from runclerk.storage.folder import Content, Folder, Stamp
from runclerk.storage.manifests import Displaced


def absorb(self: Workspace, outcome: Outcome, mode: Mode) -> bool:
    return apply_outcomes(self, [outcome], mode).overview_changed


def tend(self: Workspace, mode: Mode, checkpoint: Checkpoint = no_checkpoint) -> PassContext:
    return do_chores(self, mode, checkpoint)


def skip_write(self: Run, *arguments: Any, **keywords: Any) -> None:
    """A layout's `read` was given a dry run by the queries, so it could ask for a write and get none."""


def clean(run: RunContext, layout: Layout) -> None:
    keep_result(run, events.tidy_narrative(run, layout))


def compress(run: RunContext, layout: Layout) -> None:
    keep_result(run, compression.compress_output(run, layout))


def restore(run: RunContext, layout: Layout) -> None:
    keep_result(run, compression.unpack_output(run, layout))


def update(
    run: RunContext,
    layout: Layout,
    loaded: tuple[dict[str, Any] | None, Content | None],
    displaced: Displaced,
    known: dict[str, tuple[Stamp, str]],
) -> None:
    updated = manifest.update_manifest(run, layout, loaded, displaced, known)
    if updated.complete:
        run.manifest = updated.document


def delete_tree(top: Folder, path: str) -> None:
    with top.parent_of(path) as (folder, name):
        shutil.rmtree(name, dir_fd=folder.descriptor)

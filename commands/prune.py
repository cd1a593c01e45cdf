"""`prune`: lists what a layout allows to be deleted, and deletes it on request."""

import stat
from functools import partial
from typing import Any

from runclerk.commands.session import Session
from runclerk.engine import batch
from runclerk.engine.contexts import pass_context
from runclerk.engine.outcomes import load_records, log_activity
from runclerk.engine.run_listing import list_runs
from runclerk.engine.workspace import Workspace
from runclerk.git import index_file, repositories, visibility
from runclerk.layouts.base import Prunable
from runclerk.model.context import GitGate, PassContext
from runclerk.model.mode import Mode
from runclerk.schemas.errors import Busy
from runclerk.storage.writes import deletion

_NOW = Mode(skip_waits=True)
_LOOK = Mode(dry_run=True, skip_waits=True)


def prune(
    session: Session, workspace: Workspace, *, delete: bool, refusals: list[str] | None = None
) -> list[dict[str, Any]]:
    """Return what can be deleted, with sizes. With `delete`, delete it too.

    A folder that is in use raises Busy. With `refusals`, the reason is added there instead, and the
    rest go on.
    """
    if not delete:
        return _prune(workspace, _LOOK, refusals)
    with session.owning(workspace):
        items = _prune(workspace, _NOW, refusals)
        if items:
            batch.sweep(workspace, Mode())
    return items


def _prune(workspace: Workspace, mode: Mode, refusals: list[str] | None) -> list[dict[str, Any]]:
    context = pass_context(workspace, mode)
    items = []
    began = 0 if mode.dry_run else deletion.disk_time(context.open_folder)
    load_records(workspace)
    list_runs(workspace, mode)
    batch.reconcile_runs(workspace, workspace.table.paths(), _LOOK._replace(skip_hashing=True))
    for item in workspace.layout.prunable(context, workspace.table.summaries()):
        seen = deletion.look(workspace.top, item.relative)
        gate: GitGate = "none" if mode.dry_run else "checked"
        write = partial(deletion.delete, context.open_folder, seen)
        only_copies = _only_copies(context, item, seen)
        try:
            if not mode.dry_run:
                context.open_folder.require_visible_writers()
                deletion.require_older(context.open_folder, seen, began)
            context.perform(
                "prune", f"deleted {item.relative}", item.reason, write, item.relative, gate
            )
        except Busy as busy:
            if refusals is None:
                raise
            refusals.append(str(busy))
            continue
        if not mode.dry_run:
            log_activity(workspace, context.actions[-1:])
        facts = {
            "size": sum(
                status.st_size for status in seen.statuses() if stat.S_ISREG(status.st_mode)
            ),
            "reason": item.reason,
            "warning": item.warning or None,
            "only_copies": only_copies,
        }
        items.append(
            {"path": workspace.top.path_of(item.relative), **facts, "deleted": not mode.dry_run}
        )
    return items


def _only_copies(context: PassContext, item: Prunable, seen: deletion.Seen) -> list[str]:
    """Return a folder's files whose text is neither where the layout has copied it, nor in git."""
    repository = repositories.repository_of(context.top.path)
    tracked = visibility.tracked(context, context.top.path_of(item.relative))
    in_git = {
        name
        for name, entry in tracked.items()
        if repository and not index_file.is_modified(repository, entry)
    }
    tree = seen.trees.get(item.relative, {})
    files = {
        name[1:] for name, status in tree.items() if stat.S_ISREG(status.st_mode) and status.st_size
    }
    return sorted(files - in_git - set(item.copied))

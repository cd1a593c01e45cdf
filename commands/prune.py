"""`prune`: lists what a layout allows to be deleted, and deletes it on request."""

from functools import partial
from typing import Any

from runclerk.commands.session import Session
from runclerk.engine import batch
from runclerk.engine.workspace import Workspace
from runclerk.model.context import GitGate
from runclerk.model.mode import Mode
from runclerk.schemas.errors import Busy
from runclerk.storage import moves
from runclerk.storage.leases import open_for_writing
from runclerk.storage.listing import scan

_NOW = Mode(skip_waits=True)
_LOOK = Mode(dry_run=True, skip_waits=True)


def prune(session: Session, workspace: Workspace, *, delete: bool) -> list[dict[str, Any]]:
    """What can be deleted, with sizes. With `delete`, it is."""
    if not delete:
        return _prune(workspace, _LOOK)
    with session.owning(workspace):
        items = _prune(workspace, _NOW)
        if items:
            batch.sweep(workspace, Mode())
    return items


def _prune(workspace: Workspace, mode: Mode) -> list[dict[str, Any]]:
    workspace.load_records()
    workspace.survey(mode)
    batch.settle(workspace, {*workspace.runs, *workspace.records}, _LOOK._replace(skip_hashing=True))
    context, items = workspace.pass_context(mode), []
    for item in workspace.layout.prunable(context, workspace.summaries()):
        with workspace.top.child(item.relative) as folder:
            files = scan(folder, None).files
            if not mode.dry_run and (held := open_for_writing(folder, files, lease=workspace.policy.lease)):
                raise Busy(f"a process has {folder.path_of(min(held))} open for writing; try again later")
        gate: GitGate = "none" if mode.dry_run else "idle"
        write = partial(moves.delete_tree, workspace.top, item.relative)
        context.perform("prune", f"deleted {item.relative}", item.reason, write, item.relative, gate)
        if not mode.dry_run:
            workspace.log(context.actions[-1:])
        facts = {
            "size": sum(stamp[0] for stamp in files.values()),
            "reason": item.reason,
            "warning": item.warning or None,
        }
        items.append({"path": workspace.top.path_of(item.relative), **facts, "deleted": not mode.dry_run})
    return items

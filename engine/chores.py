"""The pass over a workspace itself, after those over its runs: the layout's chores, then the overview."""

from runclerk.engine.record import Record
from runclerk.engine.retry import schedule_retry
from runclerk.engine.workspace import Workspace, no_checkpoint
from runclerk.model.context import PassContext
from runclerk.model.mode import Mode
from runclerk.storage.digests import Checkpoint


def do_chores(workspace: Workspace, mode: Mode, checkpoint: Checkpoint = no_checkpoint) -> PassContext:
    context, runs, spec = workspace.pass_context(mode, checkpoint), workspace.table.summaries(), None
    with context.guard("tend it"):
        spec = workspace.layout.workspace_chores(context, runs)
        context.findings += workspace.sidecar.rescue_findings()
    workspace.chores = workspace.chores._replace(findings=tuple(context.findings))
    if spec and workspace.policy.overview and not mode.skip_hashing:
        with context.guard("write the overview"):
            workspace.overview.update(context, spec, runs, workspace.findings())
    failures = schedule_retry(context, workspace.chores.failures)
    workspace.chores = Record(
        None, tuple(context.findings), context.waiting, b"", context.wake, context.again, failures=failures
    )
    if not mode.dry_run:
        workspace.log(context.actions, workspace.table.conclude(context.now))
    return context

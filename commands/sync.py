"""`sync`: one pass over each workspace, and the report of it."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from runclerk.commands.session import Session
from runclerk.engine.batch import Progress, sweep
from runclerk.engine.workspace import Workspace
from runclerk.model.mode import Mode
from runclerk.schemas.errors import RunclerkError, finding_for
from runclerk.storage.state import root_folders
from runclerk.storage.system.spelling import real_path

_REFUSALS = ("disk-full", "read-only", "permission-denied")


def sync_workspaces(
    session: Session,
    workspaces: Sequence[Workspace],
    progress_for: Callable[[str], AbstractContextManager[Progress | None]] = lambda path: (
        nullcontext()
    ),
    *,
    skip_waits: bool = False,
    dry_run: bool = False,
) -> dict[str, Any]:
    """Make one pass over each workspace, and return the report.

    A workspace that cannot be worked on at all is an error, and does not stop the others.
    """
    mode = Mode(dry_run=dry_run, skip_waits=skip_waits, compress=True)
    absent = [finding for finding in session.root_findings if finding.code == "missing-root"]
    findings = [finding for finding in session.root_findings if finding not in absent]
    report: dict[str, Any] = {
        "dry_run": dry_run,
        "workspaces": [],
        "actions": [],
        "waiting": [],
        "stays": [],
        "findings": [],
        "errors": [
            f"{finding.path} does not exist; bring it back, or run `runclerk remove` on it"
            for finding in absent
        ],
    }
    report["errors"] += (
        f"{each.path}: {each.message}. {each.fix}"
        for each in findings
        if each.code == "open-files-limit"
    )
    if not dry_run:
        for root in session.environment.config.roots:
            root_folders.note(session.places, real_path(root.path))
    ends = [*workspaces[:1], *workspaces[-1:]]  # Either may be one that cannot be worked on.
    for workspace in workspaces:
        try:
            with (
                nullcontext() if dry_run else session.owning(workspace),
                progress_for(workspace.path) as progress,
            ):
                actions = sweep(
                    workspace, mode._replace(more_to_come=workspace not in ends), progress
                )
        except RunclerkError as error:
            report["errors"].append(str(error))
            continue
        except OSError as error:
            finding = finding_for(error, workspace.path, "work here")
            report["errors"].append(
                f"{finding.path}: {finding.message}. {finding.fix.partition(';')[0]}"
            )
            continue
        runs = len(workspace.table.summaries())
        report["workspaces"].append(
            {"path": workspace.path, "layout": workspace.layout.shown_name, "runs": runs}
        )
        report["actions"] += [action._asdict() for action in actions]
        findings += workspace.findings()
        report["errors"] += _failed_writes(workspace, changed=bool(actions))
        for relative, record in [*workspace.table.records.items(), (".", workspace.own_record)]:
            path = workspace.top.path_of(relative)
            if record.stays:
                report["stays"].append(
                    {"id": path.rpartition("/")[2], "path": path, "reason": "; ".join(record.stays)}
                )
            if record.waiting:
                reason, until = record.waiting
                report["waiting"].append(
                    {"id": path.rpartition("/")[2], "path": path, "reason": reason, "until": until}
                )
    hooks = session.environment.hooks
    if not dry_run:
        hooks.resume()
        hooks.linger()
    # Each workspace reports what is wrong with the one history store.
    report["findings"] = [
        finding._asdict() for finding in dict.fromkeys([*findings, *hooks.findings()])
    ]
    return report


def _failed_writes(workspace: Workspace, *, changed: bool) -> list[str]:
    """Return one error if the system refused a write, or let none succeed.

    An unreadable or faulty file is only a finding.
    """
    codes = _REFUSALS if changed else (*_REFUSALS, "io-error")
    failed = [
        finding for finding in workspace.findings() if finding.code in codes and not finding.reading
    ]
    if not failed:
        return []
    first = failed[0]
    more = f" (and {len(failed) - 1:,} more)" if len(failed) > 1 else ""
    return [f"{first.path}: {first.message}{more}. {first.fix.partition(';')[0]}"]

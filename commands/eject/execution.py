"""Makes a workspace's plan, and carries it out.

The steps are in an order that can be broken off anywhere and begun again.
"""

import os
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import Any

from runclerk.commands.eject.evidence import Evidence
from runclerk.commands.eject.files import plan_files
from runclerk.commands.eject.moves import plan_moves
from runclerk.commands.eject.plan import ASKED, LOOK, Plan, Stage, Step
from runclerk.commands.eject.rules import plan_rules
from runclerk.engine import batch
from runclerk.engine.outcomes import log_activity
from runclerk.engine.run_listing import list_runs
from runclerk.engine.workspace import Workspace
from runclerk.git import operations, repositories
from runclerk.schemas.errors import Busy
from runclerk.storage.folder import Folder, is_within, set_mtime
from runclerk.storage.listing import SIDECAR
from runclerk.storage.state.activity import Action
from runclerk.storage.writes import compressed, deletion, recovery, rewrite_by_swap
from runclerk.storage.writes.journal import rebind_journal

Mtimes = dict[str, list[Any]]
"""By the path that a file or folder ends at: its path now, and the mtime that it is to have."""

_JOURNAL_PATIENCE = 5.0


def make_plan(workspace: Workspace, actions: Iterable[dict[str, Any]]) -> Plan:
    """Return the plan for a workspace, with its steps in the order of their stages."""
    list_runs(workspace, LOOK)
    plan = Plan(workspace, Evidence(workspace.top, actions))
    for planner in (plan_moves, plan_files, workspace.layout.plan_eject, plan_rules):
        with plan.guard("."):
            planner(plan)
    for name in workspace.top.names(f"{SIDECAR}/rescued"):
        plan.leave(
            f"{SIDECAR}/rescued/{name}",
            "it may be the only copy of user data; merge it by hand",
        )
    for action in plan.evidence.of_kind("joined"):
        plan.leave(
            action["path"], "a late writer's files were merged into this run, and stay in it"
        )
    had_leftovers = plan.leftovers or plan.evidence.of_kind("removed")
    if had_leftovers and plan.leftovers.issuperset(plan.runs):
        plan.leave(
            ".",
            "its runs have gone, and runclerk's files may be all that kept this folder; "
            "you can remove it",
        )
    with plan.guard("."):
        _mark_tracked(plan)
    plan.steps.sort(key=lambda step: step.stage)
    return plan


def _mark_tracked(plan: Plan) -> None:
    repository = repositories.repository_of(plan.top.path) if plan.removals else None
    tracked = repository.tracked_under(plan.top.path) if repository else set()
    for index, step in enumerate(plan.steps):
        if step.stage is Stage.REMOVE and plan.top.path_of(step.path) in tracked:
            plan.steps[index] = step._replace(
                detail=f"{step.detail}, which git tracks: commit its removal"
            )


def is_git_idle(plan: Plan) -> bool:
    """Return whether the plan has no steps, or no git operation is in their way.

    If one is, the plan says so once, and not for each of its steps.
    """
    with plan.guard("."):
        if plan.steps:
            operations.require_idle(plan.context)
        return True
    return False


def finish_journal(workspace: Workspace) -> None:
    """Complete the writes that a crash cut short.

    The workspace's jobs are off, so no new write begins.
    """
    sidecar = workspace.sidecar
    deadline = time.monotonic() + _JOURNAL_PATIENCE
    list_runs(workspace, LOOK)
    for relative in workspace.retired.check(workspace.table.runs):
        with workspace.top.child(relative) as folder:
            workspace.take_back_retired(workspace.open_folder(folder, relative))
    while sidecar.journal.names() and time.monotonic() < deadline:
        list_runs(workspace, LOOK)
        open_folder = workspace.open_folder(workspace.top, ".")
        runs = workspace.table.runs
        rebind_journal(sidecar, {open_folder.inode, *runs.values()})
        inodes = {name.partition(".")[0] for name in sidecar.journal.names()}
        owners = {str(inode) for inode in (open_folder.inode, *runs.values())}
        for name in sidecar.journal.names():
            if name.partition(".")[0] not in owners:
                # The entry's run has gone, and the entry may hold a text of that run's.
                sidecar.rescue(sidecar.journal, name, name)
        with suppress(Busy):
            recovery.recover(open_folder)
            compressed.release_originals(open_folder)
            if not rewrite_by_swap.grace_left(open_folder):
                for path, source in rewrite_by_swap.late_arrivals(open_folder).items():
                    rewrite_by_swap.carry_over(open_folder, path, source)
        batch.reconcile_runs(
            workspace, [run for run, inode in runs.items() if str(inode) in inodes], ASKED
        )
        workspace.displaced.sweep(closing=True)
        time.sleep(0.02)


def wanted_mtimes(plan: Plan) -> Mtimes:
    """Return the mtimes to restore.

    They are those in `plan.mtimes`, and those of each folder that the plan or a move touches.
    """
    paths = [*(step.path for step in plan.steps), *plan.homes.values()]
    folders = {
        ".",
        *plan.workspace.containers,
        *plan.homes,
        *(os.path.dirname(path) or "." for path in paths),
    }
    folders |= {os.path.dirname(folder) or "." for folder in plan.first_uses}
    wanted: Mtimes = {path: [path, mtime] for path, mtime in plan.mtimes.items()}
    for path in folders:
        if path.startswith("..") or not plan.top.has_folder(path):
            continue
        status = plan.top.stat(path)
        if status:
            mtime_ns = plan.evidence.mtime_without_runclerk(path, status.st_mtime_ns)
            wanted[plan.home_of(path)] = [path, mtime_ns]
    return wanted


def restore_mtimes(top: Folder, wanted: Mtimes, began_ns: int) -> None:
    """Set the wanted mtimes, deepest path first.

    A folder in which someone has written since the eject began keeps its time.
    """
    for home in sorted(wanted, key=lambda path: (path != ".", path.count("/")), reverse=True):
        place, mtime_ns = wanted[home]
        path = place if top.has_folder(place) else home
        with suppress(OSError):  # Only the owner may set it.
            status = top.stat(path)
            if status is None or status.st_mtime_ns == mtime_ns:
                continue
            if top.has_file(path):
                with top.open_file(path) as descriptor:
                    set_mtime(descriptor, mtime_ns)
                continue
            with top.child(path) as folder:
                entries = (folder.stat(name) for name in folder.names() if name != SIDECAR)
                if not any(entry and entry.st_mtime_ns > began_ns for entry in entries):
                    set_mtime(folder.descriptor, mtime_ns)


def made_folders(plan: Plan) -> list[str]:
    """Return the folders that runclerk made or caused to remain. They go if they end up empty."""
    uses = dict.fromkeys(plan.evidence.folders, plan.context.now) | plan.first_uses
    made = {
        path
        for path, when in uses.items()
        if plan.top.has_folder(path) and plan.evidence.made(path, when)
    }
    return sorted(made | plan.leftovers)


def carry_out(plan: Plan, folders: Sequence[str]) -> list[Step]:
    """Carry out the plan, and return the steps that were made.

    A failure is added to what is left, and holds back only what depends on it.
    """
    done: list[Step] = []

    def attempt(steps: list[Step], write: Callable[[], object]) -> None:
        with plan.guard(steps[0].path):
            operations.require_idle(plan.context)
            write()
            done.extend(steps)

    for name in plan.workspace.sidecar.journal.names():
        reason = "it is part of a write that cannot be finished yet; `runclerk doctor` says why"
        plan.leave(f"{SIDECAR}/journal/{name}", reason, blocks=True)
    if plan.workspace.sidecar.journal.names() or not is_git_idle(plan):
        return done
    for stage, steps in groupby(plan.steps, lambda step: step.stage):
        ready = [step for step in steps if not _is_held_back(plan, step)]
        if stage is Stage.REMOVE and ready:
            seen = deletion.Seen(plan.top, {step.path: plan.removals[step.path] for step in ready})
            attempt(ready, partial(deletion.delete, plan.context.open_folder, seen))
        for step in ready:
            if step.write and not _is_held_back(plan, step):
                attempt([step], step.write)
    for path in sorted(folders, reverse=True):
        if not plan.top.has_folder(path):
            continue
        seen = deletion.look(plan.top, path)
        if seen and len(seen.trees[path]) == 1:
            attempt(
                [Step(Stage.CLEAR, path, "", None)],
                partial(deletion.delete, plan.context.open_folder, seen, grace=0.01),
            )
    if plan.workspace.sidecar.journal.names():
        finish_journal(plan.workspace)
    now = time.time()
    top = plan.top
    actions = [
        Action(
            now,
            "eject",
            top.path,
            None,
            top.path_of(step.path),
            f"{step.stage.name.lower()} {step.path}",
            "asked",
        )
        for step in done
    ]
    ending = Action(
        now, "eject", top.path, None, top.path, "left the workspace", "a person asked", "ejected"
    )
    if not plan.is_blocked:
        actions.append(ending)
    log_activity(plan.workspace, actions)
    return done


def _is_held_back(plan: Plan, step: Step) -> bool:
    if step.stage is Stage.UNHIDE:
        # The rules may be all that keeps an ignored file of a moved run out of commits.
        return plan.is_blocked
    if step.stage is Stage.MOVE:
        return plan.has_trouble_in(step.path)
    # A manifest may be the only record of what a `.gz` beside it came from.
    failed = (each.path for each in plan.left if each.blocks and each.path.endswith(".gz"))
    return step.stage is not Stage.UNPACK and any(
        is_within(path, os.path.dirname(step.path)) for path in failed
    )

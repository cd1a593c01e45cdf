"""Lists a workspace's runs, and finds which need a pass because they or the settings are new."""

import os
from collections.abc import Iterable
from functools import cache

from runclerk.engine.config.effective import refusals, settings_in_force, settings_wanted
from runclerk.engine.contexts import pass_context
from runclerk.engine.outcomes import apply_outcomes
from runclerk.engine.record import Outcome
from runclerk.engine.workspace import Workspace
from runclerk.layouts.same_run import file_number
from runclerk.model.context import PassContext
from runclerk.model.mode import Mode
from runclerk.schemas.errors import Finding
from runclerk.storage.folder import ABSENT, joined
from runclerk.storage.listing import Watch
from runclerk.storage.state.run_states import LONG_GONE
from runclerk.storage.system import mounts
from runclerk.storage.writes.journal import rebind_journal
from runclerk.storage.writes.sidecar import fingerprint


def list_runs(workspace: Workspace, mode: Mode, watch: Watch | None = None) -> set[str]:
    """List the runs, and return those that are new, replaced or gone.

    If the settings have changed, return all of them.
    """
    context = pass_context(workspace, mode)
    layout = workspace.layout
    table = workspace.table
    found = _list_runs(workspace, context, watch)
    with context.guard("use it", ".runclerk"):
        if workspace.newly_locked and workspace.sidecar.owned:
            _take_over(workspace, context, found.values())
        if workspace.sidecar.owned and not (mode.dry_run or context.findings):
            _forget_gone_runs(
                context, (key for path in found for key in (layout.key(path), f"{path}/"))
            )
    workspace.listing_findings = (*context.findings, *_renew_settings(workspace))
    workspace.checkout.count_runs(found, layout.in_completed)
    digest = _settings_digest(workspace, context)
    all_due = digest != workspace.settings_digest
    workspace.settings_digest = digest
    due = {
        relative
        for relative, inode in found.items()
        if all_due or table.runs.get(relative) != inode
    }
    for relative in due:
        table.register(relative, found[relative])
    if all_due:
        with context.guard("list its runs"):
            _drop_former_runs(workspace, table.paths() - found.keys(), mode)
    return due | (table.paths() - found.keys())


def _list_runs(workspace: Workspace, context: PassContext, watch: Watch | None) -> dict[str, int]:
    """Return the inode of each run, by relative path.

    If the layout fails to name the containers, those of the last listing are used.
    """
    layout = workspace.layout
    containers = list(workspace.containers - layout.run_places.groups)
    structure: set[str] = set()
    files: dict[str, list[str]] = {}

    @cache
    def folders_in(relative: str) -> dict[str, int]:
        try:
            with context.top.child(relative) as folder:
                structure.add(relative)
                if watch:
                    watch(folder.descriptor, relative)
                with os.scandir(folder.descriptor) as listing:
                    entries = list(listing)
                files[relative] = [e.name for e in entries if e.is_file(follow_symlinks=False)]
                return {e.name: e.inode() for e in entries if e.is_dir(follow_symlinks=False)}
        except OSError as error:
            if error.errno not in ABSENT:
                context.fail(error, "list it", relative, reading=True)
            return {}

    folders_in(".")
    with context.guard("list its runs"):
        containers = list(layout.survey(context, lambda relative: sorted(folders_in(relative))))
    runs = {}
    groups = set()
    # The groups that are found join the list, and so get their turn.
    for container in containers:
        for name, inode in folders_in(container).items():
            relative = joined(container, name)
            if not (relative in layout.run_places.groups or layout.is_run_name(container, name)):
                continue
            if layout.groups_runs(context.top, relative):
                groups.add(relative)
                containers.append(relative)
            else:
                runs[relative] = inode
        paths = (joined(container, name) for name in files.get(container, ()))
        runs |= {path: file_number(path) for path in filter(workspace.run_file, paths)}
    layout.run_places.groups = frozenset(groups)
    if layout.is_single_run:
        runs["."] = context.open_folder.inode
    workspace.containers = frozenset(containers)
    workspace.structure = structure
    return runs


def _take_over(workspace: Workspace, context: PassContext, inodes: Iterable[int]) -> None:
    """Adopt the journal and record the layout, as each new owner does once."""
    rebind_journal(workspace.sidecar, {context.open_folder.inode, *inodes})
    metadata = context.open_folder.metadata
    name = workspace.layout.name
    is_named = workspace.named or (metadata.get("layout") == name and metadata.get("named"))
    context.remember(layout=name, named=is_named or None)
    workspace.newly_locked = False


def _renew_settings(workspace: Workspace) -> list[Finding]:
    """Work out the settings again, and return a finding for each that cannot be applied.

    A layout's defaults may depend on what it found while listing the runs.
    """
    layout = workspace.layout
    options = workspace.options
    mount = workspace.mount
    findings = list(
        refusals(layout, workspace.path, options, workspace.environment.config.defaults)
    )
    workspace.settings = settings_in_force(layout, options, mount)
    if workspace.settings != settings_wanted(layout, options, mount):
        findings.append(mounts.unseen_writers(workspace.path, mount))
    return findings


def _settings_digest(workspace: Workspace, context: PassContext) -> str:
    layout = workspace.layout
    environment = workspace.environment
    opted_in = sorted(workspace.checkout.opted_in)
    inputs = layout.name, layout.context(), workspace.settings, opted_in, environment.config.custom
    groups = sorted(layout.run_places.groups)
    token = workspace.history.register(context, environment.history_max)
    return fingerprint(ascii((inputs, groups, token)).encode())[:16]


def _drop_former_runs(workspace: Workspace, paths: set[str], mode: Mode) -> None:
    """Drop the records of folders that still exist, but were runs only under an earlier layout.

    The current layout must give them no pass.
    """
    for relative in paths:
        if workspace.is_part_of_another(relative):
            continue  # Its next pass drops it. One that is under way would bring it back.
        container = os.path.dirname(relative) or "."
        name = os.path.basename(relative)
        is_run = container in workspace.containers and workspace.layout.is_run_name(container, name)
        if not is_run and workspace.top.has_folder(relative):
            apply_outcomes(workspace, [Outcome(relative, None)], mode)


def _forget_gone_runs(context: PassContext, keys: Iterable[str]) -> None:
    """Remove metadata that has had no run for `LONG_GONE`, or at once under `doctor --fix`."""
    sidecar = context.open_folder.sidecar
    noted = context.open_folder.metadata.get("gone") or {}
    gone = {name: noted.get(name, context.now) for name in sidecar.metadata_apart_from(keys)}
    for name, since in list(gone.items()):
        if context.mode.fix or context.now - since > LONG_GONE:
            sidecar.forget_named(name)
            del gone[name]
    context.remember(gone=gone or None)

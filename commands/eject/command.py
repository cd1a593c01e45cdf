"""`eject`: takes runclerk out of a root's workspaces, and the root out of the settings.

The settings go first, so that no daemon writes anything back. What a second attempt could then no
longer find out is stored in the state folder until the end: the workspaces, their folders' mtimes
and the folders that runclerk made.
"""

import os
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any

from runclerk.commands.eject import execution, traces
from runclerk.commands.eject.plan import LOOK, Plan, Stage, Step
from runclerk.commands.find_run import find_run
from runclerk.commands.session import Session
from runclerk.daemon.control import client
from runclerk.engine.config import config_file
from runclerk.engine.config.exclusion import excluder
from runclerk.engine.run_listing import list_runs
from runclerk.engine.workspace import Workspace
from runclerk.git import exclude_file, repositories
from runclerk.layouts import projects, recognition, registry
from runclerk.schemas.errors import NoDaemonError, RunclerkError, UsageError
from runclerk.storage.folder import Folder, is_within, joined
from runclerk.storage.listing import SIDECAR
from runclerk.storage.state import activity, project_folders, root_folders
from runclerk.storage.system.spelling import real_path
from runclerk.storage.writes import deletion
from runclerk.storage.writes.observed_sidecar import OutsideSidecar
from runclerk.storage.writes.retired import RetiredFiles
from runclerk.storage.writes.sidecar import WORKSPACE_KEY, Sidecar, fingerprint

_JOBS_OFF = dict.fromkeys(("events", "relocate", "compress", "roll_stream_log", "overview"), False)
_LOCK_TIMEOUT = 5.0


class Ejection:
    """One attempt to take runclerk out of a root. It goes on from where an earlier one stopped."""

    def __init__(self, session: Session, root: str) -> None:
        self._session = session
        self._places = session.places
        self._root = config_file.absolute(root)
        self._path = real_path(config_file.absolute(root))
        self._name = f"ejecting-{fingerprint(os.fsencode(self._path))[:16]}"
        self._progress: dict[str, Any] = self._places.read_state(self._name).get("workspaces", {})
        self._actions: dict[str, list[dict[str, Any]]] = defaultdict(list)
        self.report: dict[str, Any] = {
            "root": self._root,
            "done": False,
            "settings": [],
            "steps": [],
            "left": [],
        }

    def run(self, *, carry_out: bool) -> dict[str, Any]:
        """Plan the eject, carry it out if asked to, and return the report."""
        self._progress = {**dict(self._find()), **self._progress}
        if carry_out:
            self._save()
        self._leave_settings(carry_out)
        folders = {each["folder"] for each in self._progress.values()}
        for action in activity.read(self._places):
            if action["workspace"] in folders:
                self._actions[action["workspace"]].append(action)
        for address, entry in sorted(self._progress.items(), reverse=True):  # An inner one first.
            try:
                if not os.path.isdir(entry["folder"]):
                    self._remove_rules(entry["folder"], carry_out)
                else:
                    with closing(self._open(address, entry)) as workspace:
                        if carry_out:
                            self._eject(workspace, entry)
                        else:
                            self._preview(workspace)
            except (RunclerkError, OSError) as error:
                self.report["left"].append(
                    {"path": entry["folder"], "reason": str(error), "blocks": True}
                )
        self.report["done"] = carry_out and not any(each["blocks"] for each in self.report["left"])
        if self.report["done"]:
            self._places.remove_state(self._name)
        elif carry_out:
            # The next attempt may be days later, and has to take the times as they are then.
            for entry in self._progress.values():
                entry.pop("mtimes", None)
                entry.pop("began", None)
            self._save()
        return self.report

    def _save(self) -> None:
        self._places.write_state(self._name, {"root": self._path, "workspaces": self._progress})

    def _find(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yield the workspaces of the root and of roots inside it, and folders managed earlier."""
        session = self._session
        inner = [root.path for root in session.usual_roots() if self._takes_in(root.path)]
        found = session.workspaces([self._root, *filter(os.path.isdir, inner)])
        self._require_whole(found)
        former = {self._path}
        for workspace in found:
            list_runs(workspace, LOOK)
            former |= {
                workspace.top.path_of(each)
                for each in workspace.containers
                if workspace.layout.spec.observed
            }
            yield from self._entry(
                workspace.address, workspace.path, workspace.layout.name, workspace.options
            )
        former = {folder for folder in former if os.path.isdir(joined(folder, SIDECAR))}
        logged = {action["workspace"] for action in activity.read(self._places)}
        former |= traces.former_workspaces(
            self._path, {workspace.path for workspace in found}, logged
        )
        for folder in former - {workspace.address for workspace in found}:
            yield from self._entry(
                folder, folder, "plain", session.environment.config.root_for(folder).options
            )

    def _entry(
        self, address: str, folder: str, layout: str, options: dict[str, Any]
    ) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yield a workspace's address and entry, with the layout that it was managed with.

        If that layout is unknown and `layout` is `plain`, report that and yield nothing: as
        `plain`, its moves would be missed.
        """
        stored_layout = None
        with suppress(OSError), Folder.open(folder) as top:
            if address == folder:
                stored_layout = Sidecar(top).metadata(WORKSPACE_KEY).get("layout")
        if stored_layout in registry.layouts(self._session.environment.config.custom):
            layout = stored_layout
        elif stored_layout and layout == "plain":
            reason = (
                f'it was managed with the layout "{stored_layout}"; put that back in the settings, '
                f"or delete its {SIDECAR}/"
            )
            self.report["left"].append({"path": folder, "reason": reason, "blocks": True})
            return
        simple = {
            key: value for key, value in options.items() if isinstance(value, int | float | str)
        }
        yield address, {"folder": folder, "layout": layout, "options": simple}

    def _takes_in(self, root: str) -> bool:
        """Return whether a root lies in the ejected one, if only by a link, or in its worktrees."""
        worktree = projects.worktree_around(real_path(root))
        main = worktree[1] if worktree else real_path(root)
        return is_within(root, self._root) or any(
            is_within(each, self._path) for each in (real_path(root), main)
        )

    def _require_whole(self, found: list[Workspace]) -> None:
        """Raise UsageError if the root is only a part of a workspace.

        Nearly any folder passes for a plain workspace, so a run or `completed/` would.
        """
        if (
            any(each.layout.name != "plain" or each.top.has_folder(SIDECAR) for each in found)
            or self._progress
        ):
            return
        for up in range(1, recognition.DEEPEST_RUN + 1):
            parent = self._path.rsplit("/", up)[0]
            if (
                parent
                and os.path.isdir(f"{parent}/{SIDECAR}/journal")
                and not projects.is_project(self._path)
            ):
                raise UsageError(f"{self._root} lies in the workspace {parent}; eject that")
        try:  # An observed workspace has no folder of runclerk's to recognise it by.
            workspace, run = find_run(self._session, self._path)
        except RunclerkError:
            return
        if run != "." and workspace.layout.spec.observed and not projects.is_project(self._path):
            raise UsageError(f"{self._root} lies in the workspace {workspace.path}; eject that")

    def _leave_settings(self, carry_out: bool) -> None:
        places = self._places
        path = self._path
        changes = self.report["settings"]
        configured = {root.path for root in self._session.environment.config.roots}
        worktree = projects.worktree_around(path)
        main = worktree[1] if worktree else path
        gone = []
        only_watched = False
        for root in self._session.usual_roots():
            base = real_path(root.path)
            if self._takes_in(root.path):
                gone.append(root.path)
                changes.append({"action": "remove", "root": root.path})
            elif is_within(path, base) or is_within(main, base):
                is_excluded = excluder(base, root.exclude)
                if not is_excluded(path):
                    only_watched |= root.path not in configured
                    changes.append({"action": "exclude", "root": root.path})
        if not carry_out:
            return
        for each in gone:
            config_file.edit_roots(places, each, present=False)
            project_folders.note(places, real_path(each), holds_projects=False)
            root_folders.forget(places, real_path(each))
        if len(changes) > len(gone):
            config_file.exclude_project(places, path, everywhere=only_watched)
        with suppress(NoDaemonError):
            for each in gone or [path]:
                client.ask(places, "remove", 600, path=real_path(each))

    def _open(self, address: str, entry: dict[str, Any]) -> Workspace:
        options = entry["options"] | _JOBS_OFF
        workspace = Workspace(address, entry["layout"], options, self._session.environment)
        if not workspace.writes:
            # An earlier layout or setting may have written there all the same.
            workspace.sidecar = Sidecar(workspace.top)
            workspace.retired = RetiredFiles(workspace.sidecar)
        return workspace

    def _remove_rules(self, folder: str, carry_out: bool) -> None:
        """Remove the exclude rules, which are all that is left of a workspace that has gone."""
        repository = repositories.ignoring_repository_of(folder)
        if repository and any(exclude_file.rules_of(repository.owner(folder))):
            path = f"{repository.common_folder}/info/exclude"
            detail = f"without the rules for {repository.relative(folder)}, which has gone"
            self.report["steps"].append({"action": "restore", "path": path, "detail": detail})
        if repository and carry_out:
            exclude_file.remove(repository.owner(folder))

    def _preview(self, workspace: Workspace) -> None:
        plan = execution.make_plan(workspace, self._actions[workspace.path])
        execution.is_git_idle(plan)
        going = {*plan.homes, *plan.removals}
        empty = []
        for path in reversed(execution.made_folders(plan)):
            if all(f"{path}/{name}" in going for name in plan.top.names(path)):
                going.add(path)
                empty.append(path)
        if plan.top.has_folder(SIDECAR):
            empty.append(SIDECAR)
        self._add_to_report(
            plan, [*plan.steps, *(Step(Stage.CLEAR, path, "", None) for path in empty)]
        )

    def _eject(self, workspace: Workspace, entry: dict[str, Any]) -> None:
        top = workspace.top
        actions = self._actions[workspace.path]
        done = []
        plan = None if top.has_folder(SIDECAR) else execution.make_plan(workspace, actions)
        if plan is None or plan.steps:
            workspace.acquire(timeout=_LOCK_TIMEOUT)
            execution.finish_journal(workspace)
            plan = execution.make_plan(workspace, actions)
            entry["mtimes"] = execution.wanted_mtimes(plan) | entry.get("mtimes", {})
            entry["made"] = sorted({*execution.made_folders(plan), *entry.get("made", ())})
            entry.setdefault("began", time.time_ns())
            self._save()
            done = execution.carry_out(plan, entry["made"])
            if not plan.is_blocked:
                with plan.guard(SIDECAR):
                    workspace.retired.check([])  # That rescues a line which has only just come.
                    deletion.delete_sidecar(workspace.sidecar)
                    done.append(Step(Stage.CLEAR, SIDECAR, "", None))
        execution.restore_mtimes(top, entry.get("mtimes", {}), entry.get("began", 0))
        self._add_to_report(plan, done)
        if not plan.is_blocked:
            OutsideSidecar(self._places, workspace.address).discard()
            self._session.environment.cache.forget(workspace.address)

    def _add_to_report(self, plan: Plan, steps: list[Step]) -> None:
        def whole(path: str) -> str:
            return os.path.normpath(plan.top.path_of(path))

        for step in steps:
            names = {Stage.CLEAR: "remove", Stage.UNHIDE: "restore"}
            action = names.get(step.stage, step.stage.name.lower())
            detail = step.detail or "runclerk's own folder"
            self.report["steps"].append(
                {"action": action, "path": whole(step.path), "detail": detail}
            )
        for left in dict.fromkeys(plan.left):
            path = left.path if left.blocks else plan.home_of(left.path)
            self.report["left"].append(
                {"path": whole(path), "reason": left.reason, "blocks": left.blocks}
            )

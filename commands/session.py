"""What a one-off command works with: the settings, the workspaces it was pointed at, and their ownership."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property
from typing import Any, Self

from runclerk.commands.run_names import as_on_disk, composed, ending_in
from runclerk.daemon.control import client
from runclerk.engine import copies
from runclerk.engine.config import config_file
from runclerk.engine.config.config_file import Root, absolute
from runclerk.engine.discovery.followed_root import missing_finding
from runclerk.engine.discovery.search import Found, RootContents, RootSearch, unsettled
from runclerk.engine.duplicates import run_meant_by
from runclerk.engine.environment import Environment
from runclerk.engine.run_listing import survey
from runclerk.engine.workspace import Workspace
from runclerk.layouts import registry
from runclerk.layouts.projects import EVIDENCE, holds_any
from runclerk.model.mode import QUICK_LOOK
from runclerk.schemas.errors import Finding, NoDaemonError, RunclerkError, UsageError, finding_for
from runclerk.schemas.text import suggestion
from runclerk.storage.folder import ABSENT, is_within
from runclerk.storage.state import project_folders
from runclerk.storage.state.app_paths import AppPaths
from runclerk.storage.state.cache import Cache
from runclerk.storage.system.open_files import raise_limit_on_open_files
from runclerk.storage.system.spelling import real_path
from runclerk.storage.writes.sidecar import OwnedElsewhere

_LOCK_TIMEOUT = 2.0
_MANY_WORKSPACES = 50
_CONTAINERS = ("tasks", "active", "completed")


class NoSuchRunError(RunclerkError):
    """No run that is there has the name."""


class Session:
    def __init__(self, places: AppPaths | None = None) -> None:
        self.places = places or AppPaths.find()
        cache = Cache(self.places.cache)
        self.environment = Environment(self.places, config_file.load(self.places, cache), cache)
        self.root_findings: list[Finding] = []
        self._open: dict[str, Workspace] = {}
        self._contents: dict[tuple[str, str], RootContents] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for workspace in self._open.values():
            workspace.close()
        self.environment.close()
        self.environment.hooks.linger()

    @cached_property
    def daemon_status(self) -> dict[str, Any] | None:
        return client.status(self.places)

    def usual_roots(self, layout: str | None = None) -> list[Root]:
        """The configured roots, and those that a running daemon was given."""
        loaded = self.environment.settings
        watched = self.daemon_status["roots"] if self.daemon_status else []
        roots = {root["path"]: loaded.root_for(root["path"], root["layout"]) for root in watched}
        roots = {**{root.path: root for root in loaded.roots}, **roots}
        return [root._replace(layout=loaded.check_layout(layout)) if layout else root for root in roots.values()]

    def workspaces(self, paths: Sequence[str] = (), layout: str | None = None) -> list[Workspace]:
        roots = self.environment.settings.given_roots(paths, layout) if paths else self.usual_roots(layout)
        if not roots:
            raise UsageError("there are no roots; name one, or set one up with `runclerk add ROOT`")
        return self._search(roots)

    def contents(self, root: Root) -> RootContents:
        """What a root holds. Each is searched once."""
        key = root.path, root.layout
        if key not in self._contents:
            path, recogniser = real_path(root.path), registry.recogniser(root.layout, self.environment.settings.custom)
            held_projects = path in self._folders_of_projects
            self._contents[key] = RootSearch(root, path, recogniser).run(held_projects=held_projects)
        return self._contents[key]

    @cached_property
    def _folders_of_projects(self) -> set[str]:
        return project_folders.known(self.places)

    def _search(self, roots: Sequence[Root]) -> list[Workspace]:
        wanted: dict[str, Found] = {}
        findings = self.root_findings
        for root in sorted(roots, key=lambda root: real_path(root.path)):  # The settings of an inner root win.
            try:
                contents = self.contents(root)
            except (FileNotFoundError, NotADirectoryError):
                findings.append(missing_finding(root.path))
            except OSError as error:
                if len(roots) == 1:
                    raise
                findings.append(finding_for(error, root.path, "search it"))
            else:
                findings += contents.findings
                wanted.update(self._as_set(root, contents.workspaces))
        if len(wanted) > _MANY_WORKSPACES:
            raise_limit_on_open_files()
        opened = []
        for address, found in sorted(wanted.items()):
            try:
                opened.append(self._workspace(address, found))
            except OSError as error:
                if len(wanted) == 1:
                    raise
                findings += [] if error.errno in ABSENT else [finding_for(error, found.folder, "open it")]
        links = [root.path for root in self.environment.settings.roots if os.path.islink(root.path)]
        findings[:] = unsettled(findings, [*(each.path for each in opened), *map(real_path, links)])
        return opened

    def _as_set(self, root: Root, workspaces: dict[str, Found]) -> dict[str, Found]:
        """Under a root from the command line, a workspace takes the options that the daemon would give it."""
        loaded = self.environment.settings
        if root in loaded.roots:
            return workspaces
        path, workspaces = real_path(root.path), dict(workspaces)
        inner = sorted((place, index) for index, place in enumerate(self._root_paths) if is_within(place, path))
        for address, found in workspaces.items():
            around = [loaded.roots[index] for place, index in inner if is_within(found.folder, place)]
            is_given = found.is_given and not root.exclude_base
            workspaces[address] = found._replace(options=[root, *around][-1].options, is_given=is_given)
        return workspaces

    @cached_property
    def _root_paths(self) -> list[str]:
        return [real_path(root.path) for root in self.environment.settings.roots]

    def _workspace(self, address: str, found: Found) -> Workspace:
        if address not in self._open:
            workspace = self._open[address] = Workspace(address, found.layout, found.options, self.environment)
            workspace.link, workspace.is_given, workspace.named = found.link, found.is_given, found.named
        return self._open[address]

    @contextmanager
    def owning(self, workspace: Workspace) -> Iterator[None]:
        """Take a workspace's lock. A running daemon lends it, and takes it back even if this process dies."""
        with ExitStack() as stack:
            lender = None
            with suppress(NoDaemonError):
                connection = stack.enter_context(closing(client.Connection(self.places, timeout=3600)))
                lender = connection if connection.ask("lend", path=workspace.address)["lent"] else None
            try:
                try:
                    workspace.acquire(timeout=_LOCK_TIMEOUT)
                except OwnedElsewhere as owned:
                    if owned.pid and not lender:
                        raise
                    workspace.acquire(timeout=60)  # Another command, which will not be long.
                yield
            finally:
                workspace.release()
                self.environment.cache.flush()
                if lender:
                    with suppress(RunclerkError):
                        lender.ask("return")

    def find_run(self, name: str) -> tuple[Workspace, str]:
        """A run by its id, by the end of its path, or by a path that it has or once had. Of several, the nearest."""
        if ("/" in name or os.path.isdir(name)) and (found := self.run_at(name)):
            return found
        runs = [(workspace, run) for workspace in self._search(self.usual_roots()) for run in _runs_of(workspace)]
        matches = ending_in(name, runs, _paths_of)
        matches = list(dict.fromkeys(_meant_by(name, *match) for match in matches))
        matches = copies.nearest(matches) if len(matches) > 1 else matches
        if len(matches) == 1:
            return matches[0]
        if matches:
            candidates = ", ".join(workspace.top.path_of(run) for workspace, run in matches)
            raise RunclerkError(f'"{name}" is ambiguous; give one of these paths: {candidates}')
        if os.path.exists(name) and ("/" in name or name in (".", "..")) and (found := self._around(real_path(name))):
            return found
        typed = composed(os.path.basename(os.path.normpath(name)))
        hint = suggestion(typed, self.run_ids(), "give its path, or set up its root with `runclerk add ROOT`")
        raise NoSuchRunError(f'there is no run "{name}"; {hint}')

    def run_at(self, path: str) -> tuple[Workspace, str] | None:
        """The run that has this path, or once had it."""
        return self._by_path(real_path(as_on_disk(absolute(path))))

    def _around(self, path: str) -> tuple[Workspace, str] | None:
        """The run that a file or folder lies in."""
        parents = (path.rsplit("/", up)[0] for up in range(1, path.count("/")))
        return next(filter(None, map(self._by_path, parents)), None)

    def run_ids(self) -> set[str]:
        workspaces = self._search(self.usual_roots())
        return {os.path.basename(workspace.top.path_of(run)) for workspace in workspaces for run in _runs_of(workspace)}

    def _recognise(self, folder: str) -> dict[str, Found]:
        """The workspaces that lie in this very folder, by address."""
        loaded = self.environment.settings
        root = loaded.root_for(folder)
        links = (each.path for each in loaded.roots if os.path.islink(each.path) and real_path(each.path) == folder)
        link, recogniser = next(links, None), registry.recogniser(root.layout, loaded.custom)
        with suppress(OSError):
            return {
                address: Found(name, folder, root.options, not root.exclude_base, link, root.layout != "auto")
                for address, name in recogniser.search(folder, thorough=False, link=link).workspaces.items()
                if registry.folder_at(recogniser.every[name], address) == folder
            }
        return {}

    def _by_files(self, path: str) -> tuple[Workspace, str] | None:
        """A run that is a few named files, by its folder or its first file."""
        folder = path if os.path.isdir(path) else os.path.dirname(path)
        found = {key: each for key, each in self._recognise(folder).items() if key != folder and path in (folder, key)}
        if len(found) > 1:
            raise RunclerkError(f"{path} is ambiguous; give one of these paths: {', '.join(found)}")
        workspaces = (self._workspace(*item) for item in found.items())
        return next(((workspace, ".") for workspace in workspaces if "." in _runs_of(workspace)), None)

    def _as_its_root_finds(self, found: Found) -> Found:
        """A folder of runs that its root only observes is not tidied because a command names one of its runs."""
        base = self.environment.settings.root_for(found.folder).exclude_base
        if found.layout != "plain" or not base or os.path.isdir(f"{found.folder}/.runclerk"):
            return found
        return self.contents(self.environment.settings.root_for(base)).workspaces.get(found.folder, found)

    def _by_path(self, path: str) -> tuple[Workspace, str] | None:
        ancestors = [path.rsplit("/", up)[0] or "/" for up in range(min(registry.DEEPEST_RUN, path.count("/")) + 1)]
        guesses: list[tuple[int, Found]] = []
        for folder in filter(os.path.isdir, ancestors):
            found = self._recognise(folder).get(folder)
            kept = os.path.isdir(f"{folder}/.runclerk") or self.environment.settings.root_for(folder).layout != "auto"
            # Nearly any folder passes for a plain workspace, a run too, so that guess needs a sign and comes last.
            if found and (kept or found.layout != "plain" or (folder != path and holds_any(path, EVIDENCE))):
                guesses.append((0 if kept else 2 if found.layout == "plain" else 1, found))
        guesses.sort(key=lambda guess: (guess[0], os.path.basename(guess[1].folder) in _CONTAINERS))
        for _, found in guesses:
            folder, workspace = found.folder, self._workspace(found.folder, self._as_its_root_finds(found))
            relative, runs = os.path.relpath(path, folder), _runs_of(workspace)
            if relative in runs:
                return _meant_by(path, workspace, relative)
            if (os.path.dirname(relative) or ".") in workspace.containers:
                key = composed(workspace.layout.key(relative))
                if moved := next((run for run in runs if composed(workspace.layout.key(run)) == key), None):
                    return workspace, run_meant_by(workspace, moved)
        return self._by_files(path)


def _meant_by(name: str, workspace: Workspace, relative: str) -> tuple[Workspace, str]:
    """A moved run's own path means that run. Its id and its old path mean the newest run that had them."""
    by_id = ending_in(name, [workspace.top.path_of(workspace.layout.key(relative))], lambda path: [path])
    is_exact = workspace.layout.in_completed(relative) and not by_id
    return workspace, relative if is_exact else run_meant_by(workspace, relative)


def _paths_of(run: tuple[Workspace, str]) -> tuple[str, str]:
    """Where it is, and its key as a path, which a move does not change."""
    workspace, relative = run
    return workspace.top.path_of(relative), workspace.top.path_of(workspace.layout.key(relative))


def _runs_of(workspace: Workspace) -> list[str]:
    survey(workspace, QUICK_LOOK)
    return sorted(workspace.table.runs)

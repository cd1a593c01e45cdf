"""Holds what a one-off command works with: the settings, its workspaces, and their ownership."""

import errno
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property
from typing import Any, Self

from runclerk.commands.agent_look import AgentLook
from runclerk.daemon.control import client
from runclerk.engine.config import config_file
from runclerk.engine.config.config_file import Root
from runclerk.engine.discovery.followed_root import missing_finding
from runclerk.engine.discovery.search import Found, RootContents, RootSearch, still_open
from runclerk.engine.environment import Environment
from runclerk.engine.run_names import RunNames
from runclerk.engine.workspace import Workspace
from runclerk.layouts import registry
from runclerk.schemas.errors import (
    FAILURES,
    Finding,
    NoDaemonError,
    RunclerkError,
    UsageError,
    finding_for,
)
from runclerk.storage.folder import ABSENT, is_within
from runclerk.storage.state import project_folders, root_folders
from runclerk.storage.state.app_paths import AppPaths
from runclerk.storage.state.cache import Cache
from runclerk.storage.system import open_files
from runclerk.storage.system.spelling import real_path
from runclerk.storage.writes.sidecar import OwnedElsewhere

_LOCK_TIMEOUT = 2.0
_MANY_WORKSPACES = 50


class Session:
    """The settings and open workspaces of one command. Leaving the `with` block closes them."""

    def __init__(self, places: AppPaths | None = None) -> None:
        self.places = places or AppPaths.find()
        cache = Cache(self.places.cache)
        self.environment = Environment(self.places, config_file.load(self.places, cache), cache)
        self.root_findings: list[Finding] = []
        self.names: RunNames | None = None
        """The runs' names, where the daemon has them already."""
        self._open: dict[str, Workspace] = {}
        self._contents: dict[tuple[str, str], RootContents] = {}
        self.environment.agents.look = AgentLook(self.environment, self._open.values())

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
        """Return the configured roots, and those that a running daemon was given."""
        loaded = self.environment.config
        watched = self.daemon_status["roots"] if self.daemon_status else []
        roots = {root["path"]: loaded.root_for(root["path"], root["layout"]) for root in watched}
        roots = {**{root.path: root for root in loaded.roots}, **roots}
        return [
            root._replace(layout=loaded.check_layout(layout)) if layout else root
            for root in roots.values()
        ]

    def workspaces(self, paths: Sequence[str] = (), layout: str | None = None) -> list[Workspace]:
        """Open and return the workspaces in these paths, or by default in the usual roots."""
        if paths:
            roots = self.environment.config.given_roots(paths, layout)
        else:
            roots = self.usual_roots(layout)
        if not roots:
            raise UsageError("there are no roots; name one, or set one up with `runclerk add ROOT`")
        return self.search_roots(roots)

    def contents(self, root: Root) -> RootContents:
        """Return what a root holds. Each root is searched once."""
        key = root.path, root.layout
        if key not in self._contents:
            path = real_path(root.path)
            if root_folders.is_unmounted(self.places, path):
                raise FileNotFoundError(errno.ENOENT, "It is not mounted", path)
            recogniser = registry.recogniser(root.layout, self.environment.config.custom)
            held_projects = path in self._folders_of_projects
            self._contents[key] = RootSearch(root, path, recogniser).run(
                held_projects=held_projects
            )
        return self._contents[key]

    @cached_property
    def _folders_of_projects(self) -> set[str]:
        return project_folders.known(self.places)

    def search_roots(self, roots: Sequence[Root]) -> list[Workspace]:
        """Open and return the workspaces in these roots, and add any trouble to `root_findings`."""
        wanted: dict[str, Found] = {}
        findings = self.root_findings
        # The settings of an inner root win.
        for root in sorted(roots, key=lambda root: real_path(root.path)):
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
            open_files.raise_limit_on_open_files()
        opened = []
        left_out = []
        room = open_files.room_for_workspaces(open_files.WHILE_READ)
        for address, found in sorted(wanted.items()):
            if len(self._open) >= room and address not in self._open:
                left_out.append(found.folder)
                continue
            try:
                opened.append(self.open_workspace(address, found))
            except OSError as error:
                if len(wanted) == 1:
                    raise
                if error.errno not in ABSENT:
                    findings.append(finding_for(error, found.folder, "open it"))
        if left_out:
            findings.append(open_files.limit_finding(left_out))
        links = [root.path for root in self.environment.config.roots if os.path.islink(root.path)]
        findings[:] = still_open(
            findings, [*(each.path for each in opened), *map(real_path, links)]
        )
        return opened

    def unsearched(self) -> list[Finding]:
        """Return the findings that say that a root, or a part of one, could not be looked at."""
        codes = {*FAILURES, "missing-root", "unsearched"}
        listings = (each for opened in self._open.values() for each in opened.listing_findings)
        found = [*self.root_findings, *(each for each in listings if each.reading)]
        return [each for each in found if each.code in codes]

    def _as_set(self, root: Root, workspaces: dict[str, Found]) -> dict[str, Found]:
        """Return the workspaces with the options that the daemon would give them.

        That changes only those under a root from the command line.
        """
        loaded = self.environment.config
        if root in loaded.roots:
            return workspaces
        path = real_path(root.path)
        workspaces = dict(workspaces)
        inner = sorted(
            (place, index) for index, place in enumerate(self._root_paths) if is_within(place, path)
        )
        for address, found in workspaces.items():
            around = [
                loaded.roots[index] for place, index in inner if is_within(found.folder, place)
            ]
            is_given = found.is_given and not root.exclude_base
            workspaces[address] = found._replace(
                options=[root, *around][-1].options, is_given=is_given
            )
        return workspaces

    @cached_property
    def _root_paths(self) -> list[str]:
        return [real_path(root.path) for root in self.environment.config.roots]

    def open_workspace(self, address: str, found: Found) -> Workspace:
        if address not in self._open:
            workspace = self._open[address] = Workspace(
                address, found.layout, found.options, self.environment
            )
            workspace.link = found.link
            workspace.is_given = found.is_given
            workspace.named = found.named
        return self._open[address]

    @contextmanager
    def owning(self, workspace: Workspace) -> Iterator[None]:
        """Hold a workspace's lock.

        A running daemon lends it, and takes it back even if this process dies.
        """
        with ExitStack() as stack:
            lender = None
            with suppress(NoDaemonError):
                connection = stack.enter_context(
                    closing(client.Connection(self.places, timeout=3600))
                )
                if connection.ask("lend", path=workspace.address)["lent"]:
                    lender = connection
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

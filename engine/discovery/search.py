"""Searches one root for its workspaces."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from runclerk.engine.config.config_file import Root
from runclerk.engine.config.exclusion import excluder
from runclerk.engine.discovery.deep_search import DeepSearch
from runclerk.engine.discovery.inspection import (
    Attention,
    FolderStamp,
    Inspection,
    Inspector,
    marker_test,
)
from runclerk.engine.discovery.walk import Walk, Walker
from runclerk.layouts import projects
from runclerk.layouts.recognition import Recogniser, Search, folder_at, none_yet, shows_evidence
from runclerk.schemas.errors import Finding
from runclerk.schemas.text import counted
from runclerk.storage.folder import Folder, is_within
from runclerk.storage.listing import SIDECAR
from runclerk.storage.system.spelling import real_path


class Found(NamedTuple):
    """A workspace that a search found."""

    layout: str
    folder: str
    options: dict[str, Any]
    """The options of its root."""
    is_given: bool
    """Whether the root is this workspace or its project, and no linked worktree."""
    link: str | None = None
    """Its path by way of the root, if the root is a link."""
    named: bool = False
    """Whether the user named the layout."""


@dataclass
class RootContents:
    """The result of searching one root."""

    workspaces: dict[str, Found] = field(default_factory=dict)
    """The workspaces, by address."""
    findings: list[Finding] = field(default_factory=list)
    projects: list[str] = field(default_factory=list)
    """The projects below the root, and their worktrees."""
    stamps: dict[str, tuple[FolderStamp, Attention]] = field(default_factory=dict)
    """With `tracks`: the paths whose change calls for another search."""
    is_closed: bool = False
    """Whether the root is surely a workspace itself. Its folders are then runs, and not searched.
    """


class RootSearch:
    """Searches one root. With `tracks`, a later search lists only the folders that have changed."""

    def __init__(
        self, root: Root, path: str, recogniser: Recogniser, *, tracks: bool = False
    ) -> None:
        """Prepare a search of the root, whose real path is `path`."""
        self._root = root
        self._path = path
        self._recogniser = recogniser
        self._tracks = tracks
        parent, name = os.path.split(root.path)
        self._link = os.path.join(real_path(parent), name) if os.path.islink(root.path) else None
        self._is_excluded = excluder(
            real_path(root.exclude_base) if root.exclude_base else path, root.exclude
        )
        # A root that is named outright is searched, even if the root around it excludes it.
        if self._is_excluded(path):
            self._is_excluded = excluder(path, ())
        self._inspected: dict[str, Inspection] = {}
        self._deep_search = DeepSearch(marker_test(recogniser))

    def run(self, known: Mapping[str, str] = {}, *, held_projects: bool = False) -> RootContents:
        """Search the root, and return what it holds.

        `known` may give the root's own layout. A root that has `held_projects` is not guessed to be
        plain later.
        """
        path = self._path
        top = Inspection()
        if self._tracks:
            top.depend_on(path)
        own = self._search_top(known, thorough=False, fallback=False)
        if self._tracks:
            for home in self._recogniser.early_homes:
                top.depend_on_home(f"{path}/{home}", own.workspaces)
        if own.finding or path in own.workspaces:
            return self._contents(own, Walk(stamps=top.stamps), is_closed=not own.finding)
        if not any(layout.spec.places for layout in self._recogniser.candidates.values()):
            # A named layout with no place in a project, such as plain.
            own = self._search_top(known)
            return self._contents(own, Walk(stamps=top.stamps), is_closed=path in own.workspaces)
        below = self._walk(closed=own.workspaces)
        is_project = below.folders[path].is_project
        with Folder.open(path) as folder:
            has_evidence = not (is_project or below.projects) and shows_evidence(folder)
        if is_project or not below.projects:
            fallback = has_evidence or self._may_lack_evidence(below, held_projects)
            own = self._search_top(known, thorough=not has_evidence, fallback=fallback)
        if path in own.workspaces:
            stamps = top.stamps if has_evidence else below.stamps
            return self._contents(own, Walk(stamps=stamps), is_closed=has_evidence)
        if (
            own.workspaces
            or below.workspaces
            or any(each.code == "linked-workspace" for each in below.findings)
        ):
            return self._contents(Search(own.workspaces), below)
        is_emptied = below.has_excluded or (held_projects and not below.projects)
        if own.finding or is_emptied:
            return self._contents(own, below)
        return self._contents(Search({}, self._none_yet(below)), below)

    def _walk(self, closed: Iterable[str]) -> Walk:
        inspector = Inspector(
            self._recogniser, follows_worktrees=self._root.worktrees, tracks=self._tracks
        )

        def inspect(folder: str) -> Inspection:
            earlier = self._inspected.get(folder)
            return earlier if earlier and earlier.is_current() else inspector.inspect(folder)

        walker = Walker(
            inspect, self._is_excluded, self._deep_search, follows_worktrees=self._root.worktrees
        )
        below = walker.walk(self._path, closed)
        self._inspected = below.folders if self._tracks else {}
        return below

    def _may_lack_evidence(self, below: Walk, held_projects: bool) -> bool:
        """Return whether the root may be taken for a workspace though no run shows it to be one."""
        if below.projects or any(map(os.path.isdir, below.workspaces)):
            return False
        if self._recogniser.wanted != "auto":
            return not below.workspaces
        is_source = (
            below.folders[self._path].is_project or below.has_hints or self._path.endswith("/src")
        )
        return not (is_source or held_projects or below.has_excluded)

    def _none_yet(self, below: Walk) -> Finding:
        top = below.folders[self._path]
        reason = (
            f"none in its {counted(len(below.projects), 'project')}" if below.projects else None
        )
        finding = none_yet(self._path, reason or "it seems to hold source code, not runs")
        if os.path.isdir(f"{self._path}/{SIDECAR}") and not (top.is_project or top.has_hints):
            # It was managed as a folder of runs, so what looks like a project may be an agent's
            # output.
            return finding._replace(
                fix="If every folder in it is a run, add it with --layout plain."
            )
        return finding

    def _search_top(
        self, known: Mapping[str, str], *, thorough: bool = True, fallback: bool = True
    ) -> Search:
        return self._recogniser.search(
            self._path, known, thorough=thorough, fallback=fallback, link=self._link
        )

    def _contents(self, own: Search, below: Walk, *, is_closed: bool = False) -> RootContents:
        if is_closed:  # No later search goes into its runs.
            self._inspected = {}
        path = self._path
        top = below.folders.get(self._path)
        given = {*own.workspaces, *(top.workspaces if top else ())}
        if projects.worktree_around(path):
            given = set()
        workspaces = {}
        for address, name in {**below.workspaces, **own.workspaces}.items():
            folder = folder_at(self._recogniser.every[name], address)
            link = (
                self._link + folder[len(path) :] if self._link and is_within(folder, path) else None
            )
            if not self._is_excluded(folder):
                named = self._root.layout != "auto"
                workspaces[address] = Found(
                    name, folder, self._root.options, address in given, link, named
                )
        findings = [*filter(None, [own.finding]), *below.findings]
        return RootContents(workspaces, findings, below.projects, below.stamps, is_closed)


def still_open(findings: Iterable[Finding], managed: Sequence[str]) -> list[Finding]:
    """Return the findings, less those about a link that leads to a `managed` workspace."""

    def is_managed(link: str) -> bool:
        target = real_path(link)
        return any(is_within(folder, target) for folder in managed)

    return [
        each
        for each in dict.fromkeys(findings)
        if each.code != "linked-workspace" or not is_managed(each.path)
    ]

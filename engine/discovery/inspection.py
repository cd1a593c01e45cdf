"""Inspects one folder below a root for marks of a project, workspaces, and worktrees."""

import os
import re
import time
from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum
from fnmatch import translate
from functools import cache
from itertools import islice

from runclerk.git import worktrees
from runclerk.layouts import projects
from runclerk.layouts.base import Layout
from runclerk.layouts.places import glob_folders
from runclerk.layouts.recognition import Recogniser, would_be_runs
from runclerk.layouts.tools.plain.layout import ObservedPlain, Plain
from runclerk.schemas.errors import Finding
from runclerk.schemas.text import command
from runclerk.storage.folder import ABSENT, Folder, joined

MOST_ENTRIES = 20_000
_BARE_REPOSITORY = frozenset({"HEAD", "objects", "refs"})
_RUNS_WATCHED = 20
_CLOCK_STEP = 0.05

FolderStamp = tuple[int, int] | None
"""Inode and ctime; None if nothing is there."""


def stamp_at(path: str) -> FolderStamp:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns


class Attention(IntEnum):
    """How closely the daemon follows a path that bears on what was found."""

    OCCASIONAL = 0
    POLLED = 1
    WATCHED = 2


@dataclass(slots=True)
class Inspection:
    """What one folder holds, and the paths on which that result depends."""

    subfolders: list[str] = field(default_factory=list)
    is_project: bool = False
    is_repository: bool = False
    has_hints: bool = False
    is_run: bool = False
    workspaces: dict[str, str] = field(default_factory=dict)
    """Layout names by address."""
    links: list[Finding] = field(default_factory=list)
    worktrees: list[str] = field(default_factory=list)
    main_checkout: str | None = None
    """The folder's main checkout, if it is a linked worktree."""
    trouble: str | None = None
    stamps: dict[str, tuple[FolderStamp, Attention]] = field(default_factory=dict)
    """All of this holds while these paths keep their stamps."""

    def is_current(self) -> bool:
        """Return whether every path that this depends on still has its stamp."""
        return all(stamp_at(path) == stamp for path, (stamp, _) in self.stamps.items())

    def depend_on(self, path: str, attention: Attention = Attention.WATCHED) -> None:
        """Record a path's stamp. Call this before looking at the path."""
        if path not in self.stamps:
            stamp = stamp_at(path)
            if stamp and abs(time.time() - stamp[1] / 1e9) < _CLOCK_STEP:
                # A second change this soon might leave the same ctime, so look again.
                stamp = stamp[0], 0
            self.stamps[path] = stamp, attention

    def depend_on_home(self, home: str, workspaces: Container[str]) -> None:
        """Follow a tool's folder that is not a workspace yet.

        A new entry in it, or one level down, may make it one.
        """
        if home not in workspaces:
            with suppress(OSError):
                for path in (home, *(f"{home}/{name}" for name in os.listdir(home))):
                    self.depend_on(path, Attention.POLLED)


class Inspector:
    """Inspects folders for the layouts that a root may have."""

    def __init__(self, recogniser: Recogniser, *, follows_worktrees: bool, tracks: bool) -> None:
        """Prepare the name patterns. With `tracks`, each inspection records what it depends on."""
        self._recogniser = recogniser
        self._follows_worktrees = follows_worktrees
        self._tracks = tracks
        specs = [(layout, layout.spec) for layout in recogniser.candidates.values()]
        self._triggers = [
            (layout, _any_of(spec.top_names)) for layout, spec in specs if spec.top_names
        ]
        is_trigger = _any_of([name for _, spec in specs for name in spec.top_names]).match
        folder_words = [
            word for layout in recogniser.every.values() for word in layout.folder_words
        ]
        self._runs_like = re.compile(
            "|".join(map(re.escape, ["runs", *folder_words])), re.IGNORECASE
        )
        self._is_of_interest = cache(
            lambda name: bool(is_trigger(name) or self._runs_like.search(name))
        )
        self._known_by_content = [
            layout for layout, _ in specs if type(layout).find is not Layout.find
        ]
        self._layouts_for = cache(self._layouts_for_names)

    def inspect(self, path: str) -> Inspection:
        found = Inspection()
        if self._tracks:
            found.depend_on(path)
        try:
            with os.scandir(path) as listing:
                entries = list(islice(listing, MOST_ENTRIES))
            names = {entry.name for entry in entries}
            found.subfolders = sorted(
                entry.name for entry in entries if entry.is_dir(follow_symlinks=False)
            )
            is_bare = names >= _BARE_REPOSITORY
            found.is_project = is_bare or not names.isdisjoint(projects.PROJECT_FILES)
            found.is_repository = ".git" in names
            found.has_hints = not names.isdisjoint(projects.PROJECT_HINTS)
            found.is_run = not (found.is_project or names.isdisjoint(projects.STATE_EVIDENCE))
            if len(entries) == MOST_ENTRIES:
                found.trouble = f"only the first {MOST_ENTRIES:,} of its entries were searched"
            if is_bare:
                found.subfolders = []
                self._add_worktrees(found, path)
            elif ".git" in names:
                self._add_repository(found, path)
            of_interest = [entry for entry in entries if self._is_of_interest(entry.name)]
            if of_interest:
                with Folder.open(path) as folder:
                    self._add_workspaces(found, folder, of_interest)
        except OSError as error:
            if error.errno not in ABSENT:
                found.trouble = f"it cannot be searched: {error.strerror}"
        return found

    def _add_repository(self, found: Inspection, path: str) -> None:
        git_folder = f"{path}/.git" if ".git" in found.subfolders else None
        if git_folder is None:
            if self._tracks:
                found.depend_on(f"{path}/.git", Attention.OCCASIONAL)
            found.main_checkout = worktrees.main_checkout(path)
            git_folder = None if found.main_checkout else worktrees.git_folder_of(path)
        if git_folder:
            self._add_worktrees(found, git_folder)

    def _add_worktrees(self, found: Inspection, git_folder: str) -> None:
        if not self._follows_worktrees:
            return
        if self._tracks:
            # Until git makes this folder it is polled, since `.git` is far too busy to watch.
            found.depend_on(f"{git_folder}/worktrees")
        for entry, top in worktrees.listed(git_folder).items():
            if self._tracks:
                found.depend_on(f"{entry}/gitdir", Attention.POLLED)
                if top:
                    found.depend_on(f"{top}/.git", Attention.POLLED)
            if top and worktrees.belongs_to(top, entry):
                found.worktrees.append(top)

    def _layouts_for_names(self, names: frozenset[str], is_project: bool) -> list[Layout]:
        """Return the layouts that a folder with these entries may hold.

        A bare name such as `work` says little outside a project.
        """
        matching = (layout for layout, trigger in self._triggers if any(map(trigger.match, names)))
        return [layout for layout in matching if is_project or _is_distinctive(layout)]

    def _add_workspaces(
        self, found: Inspection, folder: Folder, entries: list[os.DirEntry[str]]
    ) -> None:
        layouts = self._layouts_for(frozenset(entry.name for entry in entries), found.is_project)
        if self._tracks:
            for layout in layouts:
                _depend_on_places(found, folder, layout)
        inside: dict[str, str] = {}
        self._recogniser.add_workspaces(folder, layouts, inside)
        inside.pop(".", None)
        for entry in entries:
            if entry.is_symlink():
                found.links += self._linked(entry.path, layouts)
            elif (
                entry.name not in inside
                and self._runs_like.search(entry.name)
                and entry.name in found.subfolders
            ):
                if self._tracks:
                    found.depend_on(entry.path)
                try:
                    with folder.child(entry.name) as child:
                        for relative, name in self._runs_folder(found, child, entry.name).items():
                            inside.setdefault(os.path.normpath(f"{entry.name}/{relative}"), name)
                except PermissionError as error:
                    found.trouble = f"its folder {entry.name} cannot be searched: {error.strerror}"
        # A tool that has a workspace for each of its projects, as DevLoop does, owns the whole tree
        # above them.
        places = (
            place
            for layout in layouts
            if layout.name in inside.values()
            for place in layout.spec.places
        )
        owned = {place.partition("/")[0] for place in places if place.endswith("/*")}
        found.subfolders = [name for name in found.subfolders if name not in owned]
        found.workspaces = {folder.path_of(relative): name for relative, name in inside.items()}
        if self._tracks:
            for home in self._recogniser.early_homes.intersection(found.subfolders):
                found.depend_on_home(folder.path_of(home), found.workspaces)

    def _runs_folder(self, found: Inspection, folder: Folder, name: str) -> dict[str, str]:
        """Return the workspaces in a folder whose name suggests runs, as layout names by path.

        The name is not enough: what the folder holds has to say so too.
        """
        may_be_plain = name in projects.RUNS_FOLDERS and Plain.name in self._recogniser.candidates
        stored = self._recogniser.stored_layout(folder)
        if stored and (
            stored != Plain.name
            or (may_be_plain and self._has_evidence(found, folder, projects.EVIDENCE, or_none=True))
        ):
            return {".": stored}
        inside = {
            relative: layout.name
            for layout in reversed(self._known_by_content)
            for relative in layout.find(folder, thorough=False)
            if relative == "." or not layout.spec.places
        }
        if "." in inside:
            return {".": inside["."]}
        if self._has_evidence(found, folder, projects.AGENT_EVIDENCE) and may_be_plain:
            return {".": Plain.name}
        if may_be_plain and self._has_evidence(found, folder, projects.EVIDENCE):
            return {".": ObservedPlain.name}
        return inside

    def _has_evidence(
        self, found: Inspection, folder: Folder, names: tuple[str, ...], *, or_none: bool = False
    ) -> bool:
        """Return whether any would-be run in the folder holds one of `names`.

        With `or_none`, a folder without any run passes too.
        """
        runs = []
        for run in would_be_runs(folder):
            if projects.holds_any(run, names):
                return True
            runs.append(run)
        if not (runs and self._tracks):
            return or_none and not runs
        by_ctime = sorted(runs, key=lambda run: (stamp_at(run) or (0, 0))[1])
        newest = set(by_ctime[-_RUNS_WATCHED:])
        for run in runs:
            found.depend_on(os.path.dirname(run))
            found.depend_on(run, Attention.WATCHED if run in newest else Attention.OCCASIONAL)
        return any(projects.holds_any(run, names) for run in newest)  # It may have come just now.

    def _linked(self, link: str, layouts: list[Layout]) -> list[Finding]:
        """Return a finding if the link leads to a workspace. runclerk follows no link by itself."""
        name = os.path.basename(link)
        with suppress(OSError), Folder.open(os.path.realpath(link)) as target:
            behind = Folder(target.descriptor, link)
            is_workspace = any(
                any(each.find(behind, thorough=False))
                for each in layouts
                if not each.spec.run_files
            )
            if is_workspace or (
                self._runs_like.search(name) and self._runs_folder(Inspection(), target, name)
            ):
                message = (
                    f"this is a link to {target.path}, which holds runs; "
                    "runclerk follows no link unasked"
                )
                fix = f"Add the link itself: {command('add', link)}."
                return [Finding("linked-workspace", link, message, fix)]
        return []


def marker_test(recogniser: Recogniser) -> Callable[[str], bool]:
    """Return a test of whether an entry of some name may lead to a workspace."""
    globs = [name for layout in recogniser.candidates.values() for name in layout.spec.top_names]
    names = {name.lower() for name in (*globs, *projects.RUNS_FOLDERS)}
    patterns = [name for name in names if "*" in name or "?" in name or "[" in name]
    if patterns:
        match = _any_of(names).match
        return lambda name: bool(match(name))
    return lambda name: name.lower() in names


def names_that_matter(recogniser: Recogniser) -> Callable[[str], object]:
    """Return a test of whether a file or link of some name may change what a search finds."""
    paths = [*projects.PROJECT_FILES, *projects.PROJECT_HINTS, *projects.EVIDENCE, "gitdir"]
    paths += (
        name
        for layout in recogniser.every.values()
        if layout.folder_words
        for name in layout.state_files
    )
    for spec in (layout.spec for layout in recogniser.candidates.values()):
        signs: list[str] = []
        for group in spec.signs:
            if isinstance(group, str):
                signs.append(group)
            else:
                signs.extend(group)
        paths += [*spec.places, *spec.run_files[:1], *signs]
    return _any_of(sorted({name for path in paths for name in path.split("/")} - {"*"})).match


def _any_of(globs: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, dict.fromkeys(globs))) or "(?!)", re.IGNORECASE)


def _is_distinctive(layout: Layout) -> bool:
    spec = layout.spec
    return bool(layout.home or spec.signs or spec.run_files) or all(
        "/" in place for place in spec.places
    )


def _depend_on_places(found: Inspection, folder: Folder, layout: Layout) -> None:
    def look(relative: str) -> list[str]:
        found.depend_on(folder.path_of(relative))
        return folder.subfolders(relative)

    spec = layout.spec
    for relative in (each for place in spec.places for each in glob_folders(look, place)):
        found.depend_on(folder.path_of(relative))
        if spec.sign_fields and spec.state_file:
            found.depend_on(folder.path_of(joined(relative, spec.state_file)), Attention.POLLED)

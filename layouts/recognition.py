"""Works out which workspaces one folder is or holds.

`engine/discovery/` goes through a folder of projects.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from runclerk.layouts import projects
from runclerk.layouts.base import Layout
from runclerk.layouts.custom import Custom
from runclerk.layouts.places import has_signs, is_at
from runclerk.layouts.tools.plain.layout import Plain
from runclerk.layouts.tools.planning.layout import Planning, may_be_gsds
from runclerk.layouts.tools.ralph.layout import Ralph
from runclerk.schemas.errors import Finding
from runclerk.storage.folder import Folder, is_within, joined
from runclerk.storage.listing import SIDECAR
from runclerk.storage.writes.sidecar import WORKSPACE_KEY, Sidecar

DEEPEST_RUN = 5
"""How many folders below its workspace a run is looked for."""
PLAN_FILES = "plan-files"
"""The layout of a folder of Markdown plans that the user names."""
_MOST_RUNS_PROBED = 2000
_PLAIN = Plain()


class Search(NamedTuple):
    """The workspaces found in a root, or a finding that says why there are none."""

    workspaces: dict[str, str]
    """Layout names by address.

    An address is the workspace's absolute path, or its first file's if it is made of `run_files`.
    """
    finding: Finding | None = None


def address(layout: Layout, folder: str) -> str:
    """Return the path that identifies a workspace.

    Several workspaces that are made of named files may share a folder.
    """
    return joined(folder, layout.spec.run_files[0]) if layout.spec.run_files else folder


def folder_at(layout: Layout, address: str) -> str:
    """Return the folder of the workspace that has this address."""
    return (
        address.removesuffix(f"/{layout.spec.run_files[0]}") if layout.spec.run_files else address
    )


def would_be_runs(root: Folder) -> Iterator[str]:
    """Return the absolute paths of the folders that would be runs in a plain workspace here."""
    return map(root.path_of, islice(_PLAIN.runs_in(root), _MOST_RUNS_PROBED))


def shows_evidence(root: Folder) -> bool:
    """Return whether a folder here is clearly an agent's run.

    A `progress.md` in a project does not count.
    """
    has_source = root.has_folder("src")
    for run in would_be_runs(root):
        if projects.holds_any(run, projects.STATE_EVIDENCE) and not run.endswith("/src"):
            return True
        if (
            not has_source
            and projects.holds_any(run, projects.EVIDENCE)
            and not projects.is_project(run)
        ):
            return True
    return False


class Recogniser:
    """Finds the workspaces in a root, and the layout of each."""

    def __init__(self, every: Mapping[str, Layout], wanted: str) -> None:
        """Choose the layouts to try. `wanted` is a layout's name or "auto"."""
        self.early_homes = {
            layout.home for layout in every.values() if layout.home and layout.home_comes_first
        }
        self.every = every
        self.wanted = wanted
        self.candidates = {
            name: each for name, each in every.items() if wanted in ("auto", name, each.shown_name)
        }

    def search(
        self,
        path: str,
        known: Mapping[str, str] = {},
        *,
        thorough: bool = True,
        fallback: bool = True,
        link: str | None = None,
    ) -> Search:
        """Return the workspaces of a root.

        `known` is an earlier result, and `link` is the root's own path if it is a link. Without
        `fallback`, the root itself is not taken for a workspace merely because nothing else fits.
        """
        with Folder.open(path) as root:
            stored = self.stored_layout(root, known.get(path))
            is_bare_guess = (
                not fallback
                and self.wanted == "auto"
                and stored == Plain.name
                and not shows_evidence(root)
            )
            found: dict[str, str] = {}
            if link:
                # The link's name may show the layout where its target's name does not.
                self.add_workspaces(Folder(root.descriptor, link), self.candidates.values(), found)
            if stored and (not is_bare_guess or _was_named(root)):
                found.setdefault(".", stored)
            self.add_workspaces(root, self.candidates.values(), found, thorough=thorough)
            is_here = any(address(self.every[name], ".") == place for place, name in found.items())
            may_be_a_part = self.wanted == "auto" and not stored and not (link and found)
            if may_be_a_part and (is_here or not (found or known)):
                part = self._as_a_part(path)
                if part:
                    return part
            if not (found or known) and fallback and self._holds_plans(root):
                found["."] = PLAN_FILES if self.wanted == "auto" else self.wanted
            if found or known or not fallback:
                return Search({root.path_of(relative): name for relative, name in found.items()})
            objection = self._objection(root)
        if objection is None:
            return Search({path: Plain.name if self.wanted == "auto" else self.wanted})
        return Search({}, none_yet(path, objection))

    def _holds_plans(self, root: Folder) -> bool:
        """Return whether the root's runs are single files that lie in it, and not its folders."""
        layout = self.candidates.get(PLAN_FILES if self.wanted == "auto" else self.wanted)
        if layout is None or not layout.spec.file_globs or projects.is_project(root.path):
            return False
        if self.wanted != "auto":
            return True
        if os.path.basename(root.path) in projects.RUNS_FOLDERS or projects.is_home(root.path):
            return False
        places = layout.run_places
        paths = (
            joined(folder, name)
            for folder in places.containers(root.subfolders)
            for name in root.names(folder)
        )
        plans = sum(map(places.is_run_file, paths))
        is_one_run = projects.holds_any(root.path, projects.EVIDENCE)
        return plans > sum(1 for _ in would_be_runs(root)) and not (
            is_one_run or shows_evidence(root)
        )

    def add_workspaces(
        self,
        root: Folder,
        layouts: Iterable[Layout],
        found: dict[str, str],
        *,
        thorough: bool = False,
    ) -> None:
        """Add the root's workspaces to `found`. The first layout to fit wins.

        `found` has layout names by address, relative to the root.
        """
        for layout in layouts:
            # Below a workspace lie its runs, so only a hidden folder there can be another.
            if "." in found and not (layout.home and root.has_folder(layout.home)):
                continue
            for relative in _readable(layout, root, thorough=thorough):
                if "." in found and relative != layout.home:
                    continue
                if any(is_within(relative, other) for other in found):
                    continue
                is_guess = relative == "." and self.wanted == "auto"
                if is_guess and layout.spec.file_globs and shows_evidence(root):
                    continue  # Its name suggests plans, but it is a folder of runs.
                stored = None
                if not layout.spec.run_files and os.access(
                    f"{root.path_of(relative)}/{SIDECAR}", os.F_OK
                ):
                    with root.child(relative) as folder:
                        stored = self.stored_layout(folder, fitting=layout.name)
                if (
                    stored
                    or self.wanted != "auto"
                    or layout.name != Planning.name
                    or not may_be_gsds(root, relative)
                ):
                    found.setdefault(address(layout, relative), stored or layout.name)

    def stored_layout(
        self, folder: Folder, known: str | None = None, *, fitting: str | None = None
    ) -> str | None:
        """Return the name of the layout that a workspace was first found to have.

        Return None if there is none, or if it was a guess that has proved wrong.
        """
        metadata = Sidecar(folder).metadata(WORKSPACE_KEY)
        name = known or metadata.get("layout")
        if not isinstance(name, str) or name not in self.candidates:
            return None
        is_guess = self.wanted == "auto" and not metadata.get("named") and name != fitting
        return None if is_guess and self._gives_way(name, folder) else name

    def _gives_way(self, name: str, folder: Folder) -> bool:
        """Return whether another layout fits the folder better than the one that was guessed.

        `plain` takes any folder, and `planning` any `.planning`, so a layout with real signs is a
        better guess.
        """
        others = self.candidates.values()
        if name == Planning.name:
            rivals = (layout for layout in others if layout.spec.observed and layout.home)
            return any("." in layout.find(folder, thorough=False) for layout in rivals)
        plain = _PLAIN
        if name != plain.name or plain.has_own_marks(folder):
            return False
        part = self._as_a_part(folder.path)
        if (part and part.workspaces) or self._holds_plans(folder):
            return True
        places = [
            address(layout, place)
            for layout in others
            if not layout.spec.file_globs
            for place in layout.find(folder, thorough=False)
        ]
        if any(
            place == "." or (not place.startswith(".") and folder.has_folder(place))
            for place in places
        ):
            return True
        # A hidden workspace or a named file can lie beside plain runs, so there must be a second
        # reason.
        return bool(places) and not (any(plain.runs_in(folder)) and plain.objection(folder) is None)

    def _as_a_part(self, path: str) -> Search | None:
        """Return the search result for a folder inside a workspace, or None if it is in none."""
        around = _workspace_around(path, self.every)
        if not around:
            return None
        whole, owner = around
        if (
            owner
            and owner.spec.observed
            and owner.run_places.is_container(os.path.relpath(path, whole))
        ):
            return Search({address(owner, whole): owner.name})  # Such as openspec/changes.
        fix = (
            "Give that folder instead. "
            "To keep this one by itself, name its layout, as with --layout plain."
        )
        return Search(
            {}, Finding("no-workspace", path, f"this is only a part of the workspace {whole}", fix)
        )

    def _objection(self, root: Folder) -> str | None:
        """Return why the root itself cannot serve as the workspace, or None if it can."""
        if any(layout.expects(root) for layout in self.candidates.values()):
            return "its folders suggest that one is on its way"
        if self.wanted != "auto":
            layout = next(iter(self.candidates.values()))
            if isinstance(layout, Custom):
                if layout.place:
                    return f"the {self.wanted} layout has its workspace in {layout.place}"
                return None
        return None if self.wanted == Plain.name else _PLAIN.objection(root)


def _readable(layout: Layout, root: Folder, *, thorough: bool) -> Iterator[str]:
    """Yield a layout's workspaces, and stop quietly at a folder that cannot be read.

    Such a folder must not hide the workspaces of the other layouts.
    """
    with suppress(PermissionError):
        yield from layout.find(root, thorough=thorough)


def none_yet(path: str, reason: str) -> Finding:
    """Return the finding for a root that has no workspace yet."""
    fix = "runclerk waits for one. If an agent keeps its runs in a folder here, add that folder."
    return Finding("no-workspace", path, f"there is no workspace here yet, and {reason}", fix)


def _was_named(folder: Folder) -> bool:
    return bool(Sidecar(folder).metadata(WORKSPACE_KEY).get("named"))


def _workspace_around(path: str, every: Mapping[str, Layout]) -> tuple[str, Layout | None] | None:
    """Return the workspace in which this folder is a run or holds runs, and its layout if known.

    If the folder were managed by itself, its runs would be moved to the wrong place.
    """
    parent, name = os.path.split(path)
    if name.lower() == "completed":
        return parent, None
    if name.lower() in ("tasks", "active"):
        with suppress(OSError), Folder.open(parent) as folder:
            if folder.has_folder("completed") or "." in Ralph().find(folder, thorough=False):
                return parent, None
    if any(layout.home and path.endswith(f"/{layout.home}") for layout in every.values()):
        return None
    for _ in range(DEEPEST_RUN):
        if not name or name.startswith("."):
            break
        with suppress(OSError), Folder.open(parent) as folder:
            below = os.path.relpath(path, parent)
            layout = next((each for each in every.values() if _encloses(each, folder, below)), None)
            if layout:
                return parent, layout
            if Sidecar(folder).metadata(WORKSPACE_KEY).get("layout") in tuple(every):
                return parent, None
        parent, name = os.path.split(parent)
    return None


def _encloses(layout: Layout, folder: Folder, below: str) -> bool:
    """Return whether the spec makes `folder` a workspace, with the path `below` as part of it."""
    spec = layout.spec
    if not any(
        is_at(folder.path, place) or (place == "." and spec.run_files) for place in spec.places
    ):
        return False
    # A bare name such as `work` is weak evidence, and a project's top holds much else.
    is_certain = (layout.home or spec.signs) and not spec.run_files
    return bool(is_certain or layout.run_places.leads_to_runs(below)) and has_signs(
        folder, ".", spec
    )

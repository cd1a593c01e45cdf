"""The layouts by name, and the search of a root for workspaces."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from runclerk.layouts.base import Layout
from runclerk.layouts.builtin import SPECS
from runclerk.layouts.custom import Custom
from runclerk.layouts.devloop import DevLoop
from runclerk.layouts.harness import Harness
from runclerk.layouts.octopus import Octopus
from runclerk.layouts.places import has_signs, is_at
from runclerk.layouts.plain import Plain
from runclerk.layouts.planning import Planning
from runclerk.layouts.ralph import Ralph
from runclerk.schemas.errors import Finding
from runclerk.schemas.layout_spec import LayoutSpec
from runclerk.storage.folder import Folder, is_within, joined
from runclerk.storage.sidecar import WORKSPACE_KEY, Sidecar

BUILT_IN: tuple[type[Layout], ...] = (Ralph, Harness, Planning, DevLoop, Octopus, Plain)
"""The layouts that have code, in the order in which they are tried. Any other file in `builtin/` is all data."""
HOMES = tuple(kind.home for kind in BUILT_IN if kind.home)
DEEPEST_RUN = 5
"""How many folders below its workspace a run is looked for."""


class Search(NamedTuple):
    workspaces: dict[str, str]
    """Layout names by address: the workspace's absolute path, or its first file's if it is made of `run_files`."""
    finding: Finding | None = None


def layouts(custom: Sequence[LayoutSpec]) -> dict[str, Callable[[], Layout]]:
    """A maker for each name, in the order in which they are tried. A workspace gets an instance of its own."""
    makers: dict[str, Callable[[], Layout]] = {spec.name: partial(Custom, spec) for spec in custom}
    for kind in BUILT_IN:
        makers.setdefault(kind.name, kind)
    for name, spec in SPECS.items():
        makers.setdefault(name, partial(Custom, spec))
    return makers


def reserved_names() -> set[str]:
    """Those that a user's layout cannot take. It may take an observed one's, which it then replaces."""
    return {"auto", *(kind.name for kind in BUILT_IN if not kind.spec.observed)}


def homes(custom: Sequence[LayoutSpec]) -> list[str]:
    """The hidden folders in which a workspace may appear inside another."""
    return [home for make in layouts(custom).values() if (home := make().home)]


def address(layout: Layout, folder: str) -> str:
    """What tells a workspace from others. Several that are made of named files may share a folder."""
    return joined(folder, layout.spec.run_files[0]) if layout.spec.run_files else folder


def folder_at(layout: Layout, address: str) -> str:
    return address.removesuffix(f"/{layout.spec.run_files[0]}") if layout.spec.run_files else address


def search(
    path: str,
    wanted: str,
    custom: Sequence[LayoutSpec],
    known: Mapping[str, str] = {},
    *,
    thorough: bool = True,
) -> Search:
    """The workspaces in a root. `wanted` is a layout's name or "auto"; `known` is an earlier search's result."""
    every = {name: make() for name, make in layouts(custom).items()}
    candidates = {name: each for name, each in every.items() if wanted in ("auto", name, each.shown_name)}
    with Folder.open(path) as root:

        def first_layout(relative: str) -> str | None:
            """The layout that a workspace was first found to have, unless that was a guess which has proved wrong."""
            with root.child(relative) as folder:
                memo = Sidecar(folder).memo(WORKSPACE_KEY)
                name = known.get(folder.path) or memo.get("layout")
                if not isinstance(name, str) or name not in candidates:
                    return None
                is_guess = wanted == "auto" and not memo.get("named")
                return None if is_guess and _gives_way(name, folder, candidates.values()) else name

        found = {".": name} if (name := first_layout(".")) else {}
        may_be_a_part = wanted == "auto" and not found
        for name, layout in candidates.items():
            # Below a workspace lie its runs, so only a hidden folder there can be another.
            if "." in found and not (layout.home and root.has_folder(layout.home)):
                continue
            for relative in layout.find(root, thorough=thorough):
                if ("." in found and relative != layout.home) or any(is_within(relative, other) for other in found):
                    continue
                is_whole = not layout.spec.run_files
                found.setdefault(address(layout, relative), (is_whole and first_layout(relative)) or name)
        is_here = any(address(every[name], ".") == place for place, name in found.items())
        if may_be_a_part and (is_here or not (found or known)) and (around := _workspace_around(path, every)):
            whole, owner = around
            if owner and owner.spec.observed and owner.run_places.is_container(os.path.relpath(path, whole)):
                return Search({address(owner, whole): owner.name})  # Such as openspec/changes.
            fix = "Give that folder instead. To keep this one by itself, name its layout, as with --layout plain."
            return Search({}, Finding("no-workspace", path, f"this is only a part of the workspace {whole}", fix))
        if found or known:
            return Search({root.path_of(relative): name for relative, name in found.items()})
        objection = _objection(root, wanted, list(candidates.values()))
    if objection is None:
        return Search({path: Plain.name if wanted == "auto" else wanted})
    fix = "runclerk waits for one. If this is a folder of runs, name its layout, as with --layout plain."
    return Search({}, Finding("no-workspace", path, f"there is no workspace here yet, and {objection}", fix))


def _gives_way(name: str, folder: Folder, others: Iterable[Layout]) -> bool:
    """`plain` takes any folder, and `planning` any `.planning`, so a layout with real marks there is a better guess."""
    if name == Planning.name:
        rivals = (layout for layout in others if layout.spec.observed and layout.home)
        return any("." in layout.find(folder, thorough=False) for layout in rivals)
    plain = Plain()
    if name != plain.name or plain.has_own_marks(folder):
        return False
    places = [address(layout, place) for layout in others for place in layout.find(folder, thorough=False)]
    if any(place == "." or (not place.startswith(".") and folder.has_folder(place)) for place in places):
        return True
    # A hidden workspace or a named file can lie beside plain runs, so there must be a second reason.
    return bool(places) and not (any(plain.runs_in(folder)) and plain.objection(folder) is None)


def _workspace_around(path: str, every: Mapping[str, Layout]) -> tuple[str, Layout | None] | None:
    """The workspace that has this folder as a run, or to hold runs. Kept by itself, its runs would be misplaced."""
    parent, name = os.path.split(path)
    if name == "completed":
        return parent, None
    if name in ("tasks", "active"):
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
            if layout := next((each for each in every.values() if _encloses(each, folder, below)), None):
                return parent, layout
            if Sidecar(folder).memo(WORKSPACE_KEY).get("layout") in tuple(every):
                return parent, None
        parent, name = os.path.split(parent)
    return None


def _encloses(layout: Layout, folder: Folder, below: str) -> bool:
    """Whether a folder is this layout's workspace by its spec, and the path below it is part of that."""
    spec = layout.spec
    if not any(is_at(folder.path, place) or (place == "." and spec.run_files) for place in spec.places):
        return False
    # A bare name such as `work` is weak evidence, and a project's top holds much else.
    is_certain = (layout.home or spec.signs) and not spec.run_files
    return bool(is_certain or layout.run_places.leads_to_runs(below)) and has_signs(folder, ".", spec)


def _objection(root: Folder, wanted: str, candidates: list[Layout]) -> str | None:
    """Why the root itself cannot serve as the workspace."""
    if any(layout.expects(root) for layout in candidates):
        return "its folders suggest that one is on its way"
    if wanted != "auto" and isinstance(layout := candidates[0], Custom):
        return f"the {wanted} layout has its workspace in {layout.place}" if layout.place else None
    return None if wanted == Plain.name else Plain().objection(root)

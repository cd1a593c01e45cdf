"""The layouts by name, and the search of a root for workspaces."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from runclerk.layouts.base import Layout
from runclerk.layouts.custom import Custom
from runclerk.layouts.devloop import DevLoop
from runclerk.layouts.harness import Harness
from runclerk.layouts.octopus import Octopus
from runclerk.layouts.plain import Plain
from runclerk.layouts.planning import Planning
from runclerk.layouts.ralph import Ralph
from runclerk.schemas.errors import Finding
from runclerk.schemas.policy import CustomShape
from runclerk.storage.folder import Folder, is_within
from runclerk.storage.sidecar import WORKSPACE_KEY, Sidecar

BUILT_IN: tuple[type[Layout], ...] = (Ralph, Harness, Planning, DevLoop, Octopus, Plain)
HOMES = tuple(kind.home for kind in BUILT_IN if kind.home)
DEEPEST_RUN = 5
"""How many folders below its workspace a run is looked for."""


class Search(NamedTuple):
    workspaces: dict[str, str]
    """Layout names by absolute path."""
    finding: Finding | None = None


def layouts(custom: Sequence[CustomShape]) -> dict[str, Callable[[], Layout]]:
    """A maker for each name. A workspace gets an instance of its own."""
    return {
        **{shape.name: partial(Custom, shape) for shape in custom},
        **{kind.name: kind for kind in BUILT_IN},
    }


def search(
    path: str,
    wanted: str,
    custom: Sequence[CustomShape],
    known: Mapping[str, str] = {},
    *,
    thorough: bool = True,
) -> Search:
    """The workspaces in a root. `wanted` is a layout's name or "auto"; `known` is an earlier search's result."""
    makers = layouts(custom)
    with Folder.open(path) as root:

        def first_layout(relative: str) -> str | None:
            if root.path_of(relative) in known:
                return known[root.path_of(relative)]
            with root.child(relative) as folder:
                name = Sidecar(folder).memo(WORKSPACE_KEY).get("layout")
            return name if name in makers and wanted in ("auto", name) else None

        found = {".": name} if (name := first_layout(".")) else {}
        may_be_a_part = wanted == "auto" and not found
        candidates = [make() for name, make in makers.items() if wanted in ("auto", name)]
        for layout in candidates:
            if "." in found:  # Below a workspace lie its runs, so only a hidden folder there can be another.
                places = [layout.home] if layout.home and root.has_folder(layout.home) else []
            else:
                places = list(layout.find(root, thorough=thorough))
            for relative in places:
                if not any(is_within(relative, other) for other in found):
                    found[relative] = first_layout(relative) or layout.name
        if may_be_a_part and ("." in found or not (found or known)) and (whole := _workspace_around(path)):
            fix = "Give that folder instead. To keep this one by itself, name its layout, as with --layout plain."
            return Search({}, Finding("no-workspace", path, f"this is only a part of the workspace {whole}", fix))
        if found or known:
            return Search({root.path_of(relative): name for relative, name in found.items()})
        objection = _objection(root, wanted, candidates)
    if objection is None:
        return Search({path: Plain.name if wanted == "auto" else wanted})
    fix = "runclerk waits for one. If this is a folder of runs, name its layout, as with --layout plain."
    return Search({}, Finding("no-workspace", path, f"there is no workspace here yet, and {objection}", fix))


def _is_home(path: str) -> bool:
    return any(path.endswith(f"/{home}") for home in HOMES)


def _workspace_around(path: str) -> str | None:
    """The workspace that has this folder as a run, or to hold runs. Kept by itself, its runs would be misplaced."""
    parent, name = os.path.split(path)
    if name == "completed":
        return parent
    if name in ("tasks", "active"):
        with suppress(OSError), Folder.open(parent) as folder:
            if folder.has_folder("completed") or "." in Ralph().find(folder, thorough=False):
                return parent
    if _is_home(path):
        return None
    for _ in range(DEEPEST_RUN):
        if not name or name.startswith("."):
            break
        with suppress(OSError), Folder.open(parent) as folder:
            kept_as = Sidecar(folder).memo(WORKSPACE_KEY).get("layout")
            if _is_home(parent) or any(kind.name == kept_as for kind in BUILT_IN):
                return parent
        parent, name = os.path.split(parent)
    return None


def _objection(root: Folder, wanted: str, candidates: list[Layout]) -> str | None:
    """Why the root itself cannot serve as the workspace."""
    if any(layout.expects(root) for layout in candidates):
        return "its folders suggest that one is on its way"
    if wanted != "auto" and isinstance(layout := candidates[0], Custom):
        return f"the {wanted} layout has its workspace in {layout.place}" if layout.place else None
    return None if wanted == Plain.name else Plain().objection(root)

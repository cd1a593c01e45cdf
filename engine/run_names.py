"""Gives each run a short name that no other has, and finds the runs that a name means."""

import os
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import TypeVar

from runclerk.engine.copies import Place
from runclerk.engine.workspace import Workspace

Candidate = TypeVar("Candidate")
CUT = "…"
"""A narrow table puts this in place of the start of a name."""


def composed(text: str) -> str:
    """Return the text in Unicode's composed form, NFC."""
    return unicodedata.normalize("NFC", text)


def ending_in(
    name: str, candidates: Iterable[Candidate], paths_of: Callable[[Candidate], Sequence[str]]
) -> list[Candidate]:
    """Return the candidates with a path that ends in `name`.

    Of two that differ only in Unicode form, return the one spelled as typed.
    """
    is_cut = name.startswith(CUT) and name != CUT
    ending = name[1:] if is_cut else f"/{os.path.normpath(name).strip('/')}"
    wanted = composed(ending)
    last = os.path.basename(ending)
    matches = [
        each
        for each in candidates
        if any(composed(path).endswith(wanted) for path in paths_of(each))
    ]
    as_typed = [each for each in matches if any(path.endswith(last) for path in paths_of(each))]
    return as_typed or matches


def _without_ending(workspace: Workspace, relative: str) -> str:
    return os.path.splitext(relative)[0] if workspace.run_file(relative) else relative


def run_id(workspace: Workspace, relative: str) -> str:
    return os.path.basename(workspace.top.path_of(_without_ending(workspace, relative)))


def own_paths(place: Place) -> list[str]:
    """Return the run's path, and the shortened forms of it that tables and names are made from.

    The run `runs/v2/oars` of the worktree `wt` of `shop` also goes by `shop@wt/oars`, `wt/oars`,
    `shop@wt/v2/oars`, and so on for each folder above it.
    """
    workspace, relative = place
    short = _without_ending(workspace, relative)
    if relative == ".":
        tail = [os.path.relpath(workspace.path, workspace.origin.checkout)]
    else:
        *folders, id = short.split("/")
        tail = [id, *(f"{folder}/{id}" for folder in folders)]
    worktree = workspace.origin.worktree
    projects = [workspace.project]
    if worktree:
        projects = [f"{workspace.project}@{os.path.basename(worktree)}", worktree]
    paths = [os.path.normpath(f"{project}/{each}") for project in projects for each in tail]
    paths += map(workspace.top.path_of, (short, relative))
    # A run of named files may share its folder, and then its first file names it.
    return [*paths, workspace.address] if relative == "." else paths


def _key_path(place: Place) -> str:
    """Return the run's key as a path, which a move does not change."""
    workspace, relative = place
    return workspace.top.path_of(workspace.layout.key(relative))


def runs_named(name: str, runs: Iterable[Place]) -> list[Place]:
    """Return the runs that a name may mean.

    A run that once had the name gives way to one in its workspace that has it now.
    """
    matches = ending_in(name, runs, lambda place: [*own_paths(place), _key_path(place)])
    current = ending_in(name, matches, own_paths)
    taken = {workspace for workspace, _ in current}
    return [place for place in matches if place in current or place[0] not in taken]


class RunNames:
    """The names of the runs in some workspaces, whose runs have been listed."""

    def __init__(self, workspaces: Iterable[Workspace]) -> None:
        self._by_last_part: dict[str, list[Place]] = {}
        self._endings: dict[str, dict[str, set[Place]]] = {}
        self._workspaces = {workspace.address: workspace for workspace in workspaces}
        for workspace in self._workspaces.values():
            for part, relative in _last_parts(workspace):
                self._by_last_part.setdefault(part, []).append((workspace, relative))

    def of(self, workspace: Workspace, relative: str) -> str:
        """Return a run's shortest name. One outside these workspaces has only its path."""
        listed = self._workspaces.get(workspace.address)
        if listed is None or relative not in listed.table.runs:
            return workspace.top.path_of(relative)
        workspace = listed
        place = workspace, relative
        id = run_id(*place)
        # An id that was used again means the last run that had it.
        shortest = 2 if f"{relative}.2" in workspace.table.runs else 1
        if self._by_last_part.get(composed(id)) == [place] and shortest == 1 and id[:1] != "-":
            return id
        paths = [path.split("/")[1:] for path in own_paths(place)]
        for length in range(shortest, max(map(len, paths))):
            for parts in paths:
                name = "/".join(parts[-length:])
                rivals = self._by_ending(composed(parts[-1])).get(composed(name), ())
                if _is_only_one(name, place, rivals):
                    return name
        return workspace.address if relative == "." else workspace.top.path_of(relative)

    def runs_named(self, name: str) -> list[Place]:
        return runs_named(name, self._by_last_part.get(composed(os.path.basename(name)), ()))

    def _by_ending(self, last_part: str) -> dict[str, set[Place]]:
        """Return the runs that go by each name with this last part."""
        if last_part not in self._endings:
            endings = self._endings[last_part] = {}
            for place in self._by_last_part.get(last_part, ()):
                for path in map(composed, {*own_paths(place), _key_path(place)}):
                    for start in (index + 1 for index, each in enumerate(path) if each == "/"):
                        endings.setdefault(path[start:], set()).add(place)
        return self._endings[last_part]


def _is_only_one(name: str, place: Place, rivals: Collection[Place]) -> bool:
    if name.startswith("-") or any(workspace is not place[0] for workspace, _ in rivals):
        return False
    return len(rivals) == 1 or runs_named(name, rivals) == [place]


def _last_parts(workspace: Workspace) -> Iterator[tuple[str, str]]:
    """Yield each word that a run's name may end in, with that run."""
    has_files = bool(workspace.layout.spec.file_globs)
    for key, places in workspace.table.by_key():
        for relative in places:
            if relative == key and relative != "." and not has_files:  # The usual case.
                yield composed(relative.rpartition("/")[2]), relative
                continue
            paths = [relative, _without_ending(workspace, relative), key]
            if relative == ".":
                paths = own_paths((workspace, relative))
            for part in {path.rpartition("/")[2] for path in paths}:
                yield composed(part), relative

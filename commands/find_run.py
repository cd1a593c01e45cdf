"""Finds the run that a person means by RUN: an id, the end of a path, or a path."""

import os
from collections.abc import Iterable
from contextlib import suppress

from runclerk.commands.session import Session
from runclerk.engine import copies
from runclerk.engine.config.config_file import absolute
from runclerk.engine.copies import Place
from runclerk.engine.discovery.search import Found
from runclerk.engine.duplicates import last_moved_from, run_meant_by
from runclerk.engine.run_listing import list_runs
from runclerk.engine.run_names import RunNames, composed, ending_in, run_id, runs_named
from runclerk.engine.workspace import Workspace
from runclerk.layouts import recognition, registry
from runclerk.layouts.projects import EVIDENCE, holds_any
from runclerk.model.mode import QUICK_LOOK
from runclerk.schemas.errors import RunclerkError
from runclerk.schemas.text import suggestion
from runclerk.storage.system.spelling import real_path

_CONTAINERS = ("tasks", "active", "completed")


class NoSuchRunError(RunclerkError):
    """No run that is there has the name."""


class AmbiguousRunError(RunclerkError):
    """Several runs have the name, and none is nearer than the others."""

    def __init__(self, name: str, paths: Iterable[str]) -> None:
        super().__init__(f'"{name}" is ambiguous; give one of these paths: {", ".join(paths)}')


def find_run(session: Session, name: str) -> Place:
    """Return a run by its id, by the end of its path, or by a path that it has or once had.

    Of several matches, return the nearest.
    """
    if "/" in name or os.path.exists(name):
        found = run_at(session, name)
        if found:
            return found
    runs = [
        (workspace, run)
        for workspace in session.search_roots(session.usual_roots())
        for run in _runs_of(workspace)
    ]
    matches = runs_named(name, runs)
    matches = list(dict.fromkeys(_meant_by(name, *match) for match in matches))
    if len(matches) > 1:
        matches = copies.nearest(matches)
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise AmbiguousRunError(name, (workspace.top.path_of(run) for workspace, run in matches))
    if os.path.exists(name) and ("/" in name or name in (".", "..")):
        found = _around(session, real_path(name))
        if found:
            return found
    typed = composed(os.path.basename(os.path.normpath(name)))
    hint = suggestion(
        typed, run_ids(session), "give its path, or set up its root with `runclerk add ROOT`"
    )
    unsearched = session.unsearched()
    if unsearched:
        cause = f"{unsearched[0].path}: {unsearched[0].message}"
        raise NoSuchRunError(
            f'there is no run "{name}" in what could be searched ({cause}); {hint}'
        )
    raise NoSuchRunError(f'there is no run "{name}"; {hint}')


def run_at(session: Session, path: str) -> Place | None:
    """Return the run that has this path, or once had it."""
    return _by_path(session, real_path(as_on_disk(absolute(path))))


def _around(session: Session, path: str) -> Place | None:
    """Return the run that a file or folder lies in."""
    for up in range(1, path.count("/")):
        found = _by_path(session, path.rsplit("/", up)[0])
        if found:
            return found
    return None


def run_names(session: Session) -> RunNames:
    """Return the names of the runs under the usual roots."""
    findings = list(session.root_findings)
    workspaces = []
    with suppress(OSError):
        workspaces = session.search_roots(session.usual_roots())
    session.root_findings[:] = findings  # They may be of roots that the command was not given.
    for workspace in workspaces:
        if not workspace.settings_digest:
            list_runs(workspace, QUICK_LOOK)
    return RunNames(workspaces)


def run_ids(session: Session) -> set[str]:
    """Return the id of every run under the usual roots."""
    workspaces = session.search_roots(session.usual_roots())
    return {run_id(workspace, run) for workspace in workspaces for run in _runs_of(workspace)}


def _recognise(session: Session, folder: str) -> dict[str, Found]:
    """Return the workspaces that lie in this very folder, by address."""
    loaded = session.environment.config
    root = loaded.root_for(folder)
    link = None
    for configured in loaded.roots:
        if os.path.islink(configured.path) and real_path(configured.path) == folder:
            link = configured.path
            break
    recogniser = registry.recogniser(root.layout, loaded.custom)
    with suppress(OSError):
        workspaces = recogniser.search(folder, thorough=False, link=link).workspaces
        return {
            address: Found(
                name, folder, root.options, not root.exclude_base, link, root.layout != "auto"
            )
            for address, name in workspaces.items()
            if recognition.folder_at(recogniser.every[name], address) == folder
        }
    return {}


def _by_files(session: Session, path: str) -> Place | None:
    """Return a run that is a few named files, given its folder or its first file."""
    folder = path if os.path.isdir(path) else os.path.dirname(path)
    found = {
        key: each
        for key, each in _recognise(session, folder).items()
        if key != folder and path in (folder, key)
    }
    if len(found) > 1:
        raise RunclerkError(f"{path} is ambiguous; give one of these paths: {', '.join(found)}")
    for address, each in found.items():
        workspace = session.open_workspace(address, each)
        if "." in _runs_of(workspace):
            return workspace, "."
    return None


def _as_its_root_finds(session: Session, found: Found) -> Found:
    """Return a plain workspace as the search of its root finds it.

    A folder of runs that its root only observes must not be tidied because a command names one of
    its runs.
    """
    base = session.environment.config.root_for(found.folder).exclude_base
    if found.layout != "plain" or not base or os.path.isdir(f"{found.folder}/.runclerk"):
        return found
    contents = session.contents(session.environment.config.root_for(base))
    return contents.workspaces.get(found.folder, found)


def _by_path(session: Session, path: str) -> Place | None:
    ancestors = [
        path.rsplit("/", up)[0] or "/"
        for up in range(min(recognition.DEEPEST_RUN, path.count("/")) + 1)
    ]
    guesses: list[tuple[int, Found]] = []
    for folder in filter(os.path.isdir, ancestors):
        found = _recognise(session, folder).get(folder)
        is_managed = (
            os.path.isdir(f"{folder}/.runclerk")
            or session.environment.config.root_for(folder).layout != "auto"
        )
        # Nearly any folder passes for a plain workspace, a run too, so that guess needs a sign
        # and comes last.
        if not found:
            continue
        if is_managed:
            guesses.append((0, found))
        elif found.layout == recognition.PLAN_FILES:
            guesses.append((3, found))
        elif found.layout != "plain":
            guesses.append((1, found))
        elif folder != path and holds_any(path, EVIDENCE):
            guesses.append((2, found))
    guesses.sort(
        key=lambda guess: (guess[0], os.path.basename(guess[1].folder).lower() in _CONTAINERS)
    )
    for _, found in guesses:
        folder = found.folder
        workspace = session.open_workspace(found.folder, _as_its_root_finds(session, found))
        relative = os.path.relpath(path, folder)
        runs = _runs_of(workspace)
        if relative in runs:
            return _meant_by(path, workspace, relative)
        if (os.path.dirname(relative) or ".") in workspace.containers:
            key = composed(workspace.layout.key(relative))
            moved = next((run for run in runs if composed(workspace.layout.key(run)) == key), None)
            if moved:
                return workspace, run_meant_by(workspace, moved)
    return _by_files(session, path)


def _meant_by(name: str, workspace: Workspace, relative: str) -> Place:
    """Return the run that `name` means, given a run that matches it.

    A moved run's own path means that run. Its id and its old path mean the newest run that had
    them.
    """
    by_id = ending_in(
        name, [workspace.top.path_of(workspace.layout.key(relative))], lambda path: [path]
    )
    is_exact = workspace.layout.in_completed(relative) and not by_id
    return workspace, relative if is_exact else run_meant_by(workspace, relative)


def _runs_of(workspace: Workspace) -> list[str]:
    list_runs(workspace, QUICK_LOOK)
    return sorted(workspace.table.runs)


def as_on_disk(path: str) -> str:
    """Return the path with each name in the Unicode form that its folder has it in."""
    parent, name = os.path.split(path)
    if path.isascii() or os.path.lexists(path):
        return path
    parent = as_on_disk(parent)
    with suppress(OSError):
        for entry in os.listdir(parent):
            if composed(entry) == composed(name):
                return os.path.join(parent, entry)
    return os.path.join(parent, name)


def place_now(workspace: Workspace, relative: str) -> str:
    """Return where a run is, which may have moved since it was looked up."""
    if workspace.has_run(relative):
        return relative
    list_runs(workspace, QUICK_LOOK)
    moved_to = last_moved_from(workspace, relative)
    if moved_to:
        return moved_to
    return next(iter(workspace.duplicates(relative)), relative)

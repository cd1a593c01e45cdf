"""Removes runclerk's own files from an observed workspace.

An earlier version or setting may have put them there.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack

from runclerk.git import repositories
from runclerk.layouts.base import Layout
from runclerk.model.context import PassContext
from runclerk.model.generated import MANIFESTS, OVERVIEWS, holds_generated
from runclerk.storage.folder import Folder, is_within, joined
from runclerk.storage.listing import SIDECAR
from runclerk.storage.writes import deletion
from runclerk.storage.writes.journal import JournaledFolder
from runclerk.storage.writes.sidecar import WORKSPACE_KEY, OwnedElsewhere, Sidecar


def clear_leftovers(context: PassContext, layout: Layout, containers: Iterable[str]) -> None:
    """Remove the `.runclerk/` folders, overviews and manifests that no longer belong here.

    The top, and each folder of runs, may once have been managed as a workspace. Anything that holds
    user data stays.
    """
    top = context.top
    settings = context.settings
    places = sorted({".", *containers})
    theirs = [place for place in places if place != "." and _is_named_workspace(top, place)]
    places = [place for place in places if not any(is_within(place, other) for other in theirs)]
    in_use = "." if context.open_folder.sidecar.top is top else None
    sidecars = [
        place for place in places if place != in_use and top.has_folder(joined(place, SIDECAR))
    ]
    overviews = [
        joined(place, name)
        for place in places
        for name in OVERVIEWS
        if not (settings.overview and place == layout.spec.overview_folder)
        and holds_generated(layout, top, joined(place, name), name)
    ]
    if not (sidecars or overviews):
        return
    subfolders = [joined(place, name) for place in places for name in top.subfolders(place)]
    folders = {".", *subfolders} - {*theirs}
    if settings.manifest:
        folders = {path for path in folders if not _is_run(layout, containers, path)}
    manifests = (joined(folder, name) for folder in folders for name in MANIFESTS)
    seen = deletion.look(top, *overviews, *filter(top.has_file, manifests))
    files = [path for path in sorted(seen.trees) if holds_generated(layout, top, path, path)]
    files = _untracked(context, files)
    sidecars = list(_without_user_data(context, sidecars))
    if not (files or sidecars):
        return

    def write() -> None:
        with ExitStack() as stack:
            locked = {place: _lock(stack, top, place) for place in {".", *sidecars} - {in_use}}
            open_folder = (
                context.open_folder
                if in_use
                else JournaledFolder(locked["."], top, ".", WORKSPACE_KEY, lease=settings.lease)
            )
            deletion.delete(
                open_folder, seen._replace(trees={path: seen.trees[path] for path in files})
            )
            for place in _without_user_data(context, locked):
                deletion.delete_sidecar(locked[place])

    names = [*(joined(place, SIDECAR) for place in sidecars), *files]
    detail = f"removed its own {', '.join(names[:3])}"
    if len(names) > 3:
        detail += f" and {len(names) - 3} more"
    try:
        context.perform(
            "repair",
            detail,
            f"{layout.shown_name} keeps these folders itself",
            write,
            gate="checked",
            even_if_observed=True,
        )
    except OwnedElsewhere as owned:
        fix = "Stop that runclerk, which may be an older one; these files are then removed."
        context.report(
            "leftover", ".", f"{owned.finding.message}, so runclerk's own files stay in it", fix
        )
        context.trouble = "error"  # No event reports when a lock is released.


def _is_run(layout: Layout, containers: Iterable[str], path: str) -> bool:
    container, _, name = path.rpartition("/")
    return (container or ".") in containers and layout.is_run_name(container or ".", name)


def _is_named_workspace(top: Folder, place: str) -> bool:
    if not top.has_folder(joined(place, SIDECAR)):
        return False
    with top.child(place) as folder:
        return bool(Sidecar(folder).metadata(WORKSPACE_KEY).get("named"))


def _untracked(context: PassContext, paths: list[str]) -> list[str]:
    """Return the paths that may be removed: in the daemon, only those that git does not track.

    The daemon reports a tracked file and leaves it. `sync` was asked for, and removes that too.
    """
    repository = (
        repositories.repository_of(context.top.path) if paths and context.mode.live else None
    )
    tracked = repository.tracked_under(context.top.path) if repository else set()
    in_git = [path for path in paths if context.top.path_of(path) in tracked]
    if in_git:
        fix = "Run `runclerk sync` to remove such files, then commit that."
        context.report(
            "leftover",
            in_git[0],
            "runclerk wrote this in a tool's own folder, and git tracks it",
            fix,
        )
    return [path for path in paths if path not in in_git]


def _without_user_data(context: PassContext, places: Iterable[str]) -> Iterator[str]:
    """Yield the places whose `.runclerk/` has no user data, and report the others."""
    for place in places:
        home = joined(place, SIDECAR)
        if any(context.top.names(f"{home}/{name}") for name in ("journal", "rescued")):
            fix = "Move it out of the project; its journal/ and rescued/ may hold text of yours."
            context.report(
                "leftover", home, "it may hold a file from a write that was cut short", fix
            )
        else:
            yield place


def _lock(stack: ExitStack, top: Folder, place: str) -> Sidecar:
    sidecar = Sidecar(stack.enter_context(top.child(place)))
    sidecar.acquire()
    stack.callback(sidecar.release)
    return sidecar

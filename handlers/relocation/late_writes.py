"""Merges files that were written at a moved run's old path into the run.

They replace none of the run's files.
"""

import os
from collections.abc import Iterator
from itertools import count

from runclerk.git import operations, visibility
from runclerk.handlers.relocation.job import quiet_listing
from runclerk.layouts.base import Layout
from runclerk.model import generated
from runclerk.model.context import PassContext, RunContext
from runclerk.schemas.errors import Withheld
from runclerk.schemas.text import command
from runclerk.storage import modes
from runclerk.storage.folder import Folder, stamp_of
from runclerk.storage.listing import Listing
from runclerk.storage.writes import deletion, links, moves


def join_when_quiet(run: RunContext, layout: Layout, home: str) -> None:
    """Move this folder's files into the run at `home`, and remove the folder."""
    renames = new_paths(run.top, layout, run.relative, home, run.listing)
    # Checked early as well, so that no futile wait is shown.
    _require_harmless(run, home, renames, run.listing)
    is_empty = not run.folder.names()
    # Whoever made an empty folder may be about to write in it.
    wait = run.settings.relocate_after if is_empty else run.short_wait
    listing = quiet_listing(
        run, wait, f"the files written in {run.relative}/ join {home} once they have been quiet"
    )
    if listing is None:
        return
    operations.require_idle(run)
    renames = new_paths(run.top, layout, run.relative, home, listing)
    _require_harmless(run, home, renames, listing)

    def write() -> None:
        join(run, run.relative, renames, listing)

    run.perform(
        "relocate",
        f"merged late writes into {home}",
        "they were written at its old path",
        write,
        gate="checked",
        kind="joined",
    )


def _require_harmless(
    run: RunContext, home: str, renames: dict[str, str], listing: Listing
) -> None:
    """Raise Withheld if the merge would break a link, or change unasked how git treats a file."""
    if visibility.tracked(run, run.folder.path) and not visibility.is_asked(run, "relocate"):
        remedy = command("run", "finish", run.top.path_of(home))
        raise Withheld(
            f"git tracks files written late in {run.relative}/; "
            f"{remedy} moves them and stages the move"
        )
    visibility.require_same_after_renames(run, run.relative, renames)
    for link in links.read_all(run.top, (f"{run.relative}/{path}" for path in listing.others)):
        if links.retarget(run.top, link, run.relative, home):
            raise Withheld(f"the link {link.path} would break in {home}; move it by hand")


def new_paths(
    top: Folder, layout: Layout, source: str, home: str, listing: Listing
) -> dict[str, str]:
    """Return where each late file and folder goes.

    One whose name is taken in the run gets a number, as in `summary.2.md`.
    """
    places = {source: home}
    for name in sorted(
        [*listing.files, *listing.others, *(prefix[:-1] for prefix in listing.folders if prefix)]
    ):
        path = f"{source}/{name}"
        if name in generated.MANIFESTS and generated.holds_generated(layout, top, path, path):
            continue
        target = f"{places[os.path.dirname(path)]}/{os.path.basename(path)}"
        if not (top.has_folder(path) and top.has_folder(target)):
            target = next(each for each in _numbered(target) if _is_free(top, each, path, places))
        places[path] = target
    del places[source]
    return places


def _numbered(path: str) -> Iterator[str]:
    stem, extension = os.path.splitext(path)
    yield path
    for number in count(2):
        yield f"{stem}.{number}{extension}"


def _is_free(top: Folder, target: str, path: str, places: dict[str, str]) -> bool:
    """Return whether the late file at `path` may take the name `target`.

    A compressed file keeps its name, and so does another late file that has yet to move.
    """
    namesake = f"{os.path.dirname(path)}/{os.path.basename(target)}"
    if namesake != path and (top.stat(namesake) or target in places.values()):
        return False
    return _is_same_file(top, path, target) or not (top.stat(target) or top.stat(f"{target}.gz"))


def _is_same_file(top: Folder, path: str, target: str) -> bool:
    """Return whether both paths name one file.

    On some disks a move is a link and an unlink, and a crash may have come between them.
    """
    one = top.stat(path)
    other = top.stat(target)
    return bool(one and other and os.path.samestat(one, other))


def join(context: PassContext, source: str, renames: dict[str, str], listing: Listing) -> None:
    """Make the renames, and remove the rest of the folder unless someone wrote in it again."""
    top = context.top
    for path, target in renames.items():
        if _is_same_file(top, path, target):
            deletion.delete(context.open_folder, deletion.look(top, path), grace=0)
        elif top.stat(path) and not (top.has_folder(path) and top.has_folder(target)):
            # A new folder moves whole.
            _keep_private(top, path, target)
            # Stage first, since after a crash nothing would show that this is still to do.
            visibility.stage_move(context, path, target)
            moves.move(top, path, target)
    for name, stamp in listing.files.items():
        # Only a manifest that runclerk made is still there.
        path = f"{source}/{name}"
        seen = deletion.look(top, path)
        is_unchanged = [stamp_of(status) for status in seen.statuses()] == [stamp]
        if is_unchanged and path not in renames:
            deletion.delete(context.open_folder, seen, grace=0)
    moves.remove_empty_tree(top, source, listing)


def _keep_private(top: Folder, path: str, target: str) -> None:
    """Close a file or folder to those whom only its present folder keeps out."""
    denied = modes.denied_for(top, os.path.dirname(path)) & ~modes.denied_for(
        top, os.path.dirname(target)
    )
    if denied and top.has_folder(path):
        with top.child(path) as folder:
            modes.restrict(folder.descriptor, denied, top)
    elif denied and top.has_file(path):
        with top.open_file(path) as descriptor:
            modes.restrict(descriptor, denied, top)

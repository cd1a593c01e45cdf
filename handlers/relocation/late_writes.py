"""Files that were written at a moved run's old path. They join the run, and replace none of its files."""

import os
from collections.abc import Iterator
from itertools import count

from runclerk.git import operations, visibility
from runclerk.handlers.relocation.job import quiet_listing
from runclerk.layouts.base import Layout
from runclerk.model import generated
from runclerk.model.context import PassContext, RunContext
from runclerk.schemas.errors import Withheld
from runclerk.storage import modes
from runclerk.storage.folder import Folder, stamp_of
from runclerk.storage.listing import Listing
from runclerk.storage.writes import deletion, links, moves


def join_when_quiet(run: RunContext, layout: Layout, home: str) -> None:
    """Move this folder's files into the run at `home`, and remove the folder."""
    renames = new_paths(run.top, layout, run.relative, home, run.listing)
    _require_harmless(run, home, renames, run.listing)  # Early too, so no futile wait is shown.
    is_empty = not run.folder.names()
    wait = (
        run.settings.relocate_after if is_empty else run.short_wait
    )  # Its maker may be about to write.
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
    if visibility.tracked(run, run.folder.path) and not visibility.is_asked(run, "relocate"):
        remedy = visibility.command("run", "finish", run.top.path_of(home))
        raise Withheld(
            f"git tracks files written late in {run.relative}/; {remedy} moves them and stages the move"
        )
    visibility.require_same_after_renames(run, run.relative, renames)
    for link in links.read_all(run.top, (f"{run.relative}/{path}" for path in listing.others)):
        if links.retarget(run.top, link, run.relative, home):
            raise Withheld(f"the link {link.path} would break in {home}; move it by hand")


def new_paths(
    top: Folder, layout: Layout, source: str, home: str, listing: Listing
) -> dict[str, str]:
    """Return where each late file and folder goes. One whose name the run has gets a number, as in `summary.2.md`."""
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
    """A compressed file keeps its name, and so does another late file that has yet to move."""
    namesake = f"{os.path.dirname(path)}/{os.path.basename(target)}"
    if namesake != path and (top.stat(namesake) or target in places.values()):
        return False
    return _is_same_file(top, path, target) or not (top.stat(target) or top.stat(f"{target}.gz"))


def _is_same_file(top: Folder, path: str, target: str) -> bool:
    """On some disks a move is a link and an unlink, and a crash may have come between them."""
    one = top.stat(path)
    other = top.stat(target)
    return bool(one and other and os.path.samestat(one, other))


def join(context: PassContext, source: str, renames: dict[str, str], listing: Listing) -> None:
    """Make the renames, and remove what is left of the folder unless someone has written in it again."""
    top = context.top
    for path, target in renames.items():
        if _is_same_file(top, path, target):
            deletion.delete(context.open_folder, deletion.look(top, path), grace=0)
        elif top.stat(path) and not (
            top.has_folder(path) and top.has_folder(target)
        ):  # A new folder moves whole.
            _keep_private(top, path, target)
            visibility.stage_move(
                context, path, target
            )  # First, since nothing would tell of it after a crash.
            moves.move(top, path, target)
    for name, stamp in listing.files.items():
        seen = deletion.look(
            top, f"{source}/{name}"
        )  # Only a manifest that runclerk made is still there.
        if [stamp_of(status) for status in seen.statuses()] == [
            stamp
        ] and f"{source}/{name}" not in renames:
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

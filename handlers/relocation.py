"""The relocation job: moves finished runs into the completed folder, and reopened ones back."""

from runclerk.layouts.base import Layout
from runclerk.model.context import RunContext
from runclerk.model.run import NARRATIVE
from runclerk.schemas.errors import Busy
from runclerk.storage import moves
from runclerk.storage.folder import is_inside
from runclerk.storage.journal import JournaledFolder
from runclerk.storage.leases import open_for_writing
from runclerk.storage.listing import Listing, scan

STRAY_WINDOW = 3600


def _destination(run: RunContext, layout: Layout) -> str | None:
    completed = layout.in_completed(run.relative)
    if run.state.life == "finished" and not completed:
        return layout.completed_path(run.relative)
    if completed and (run.state.life == "active" or (run.mode.force_move and run.state.life == "unknown")):
        move = run.site.memo.get("move", {})
        origin = move.get("from") if move.get("to") == run.relative else None
        usable = isinstance(origin, str) and is_inside(origin) and layout.key(origin) == run.site.key
        return origin if usable else layout.live_path(run.relative)
    return None


def report_collision(run: RunContext, other: str) -> None:
    run.report("collision", ".", f"{other} has the same id, so neither moves", "Rename or merge one of the two.")
    run.hold(f"it collides with {other}")


def _deep_listing(run: RunContext, reason: str) -> Listing | None:
    """Every file, ignored ones too, once none is being written and the run is still as this pass saw it."""
    listing = scan(run.folder, None)
    own = {run.manifest_name}
    stamps = (stamp for path, stamp in listing.files.items() if path not in run.listing.files)
    newest = max((min(stamp[1], stamp[2]) / 1e9 for stamp in stamps), default=0)
    if not run.has_waited(newest, run.policy.relocate_after, reason):
        return None
    if held := open_for_writing(run.folder, listing.files, lease=run.site.lease):
        raise Busy(f"a process has {min(held)} open for writing")
    if any(listing.files.get(path) != stamp for path, stamp in run.listing.files.items() if path not in own):
        raise Busy("it has just changed")
    if run.site.sequences():
        raise Busy("an earlier write to it is still being finished")
    return listing


def relocate(run: RunContext, layout: Layout) -> str | None:
    """Move the run if it is due, and return its new place."""
    destination = _destination(run, layout)
    if run.twins or destination is None or not (run.policy.relocate or run.mode.force_move):
        return None
    leaving = run.state.life == "finished"
    if leaving and (refusal := layout.refuses_move(run)):
        run.hold(refusal)
        return None
    linked = not leaving and moves.is_link_to(run.top, destination, run.relative)
    if run.top.stat(destination) and not linked:
        report_collision(run, destination)
        run.trouble = "error"  # What is in the way is not a run, so no event will tell when it has gone.
        return None
    reason = f"it moves to {destination.rpartition('/')[0] or '.'}/ once it has been quiet"
    if not run.has_waited(run.last_entry, run.policy.relocate_after, reason) or not _deep_listing(run, reason):
        return None

    def write() -> None:
        run.top.child(destination.rpartition("/")[0] or ".", create=True).close()
        run.site.remember(move={"from": run.relative, "to": destination, "at": run.now, "done": False})
        if linked:
            run.top.remove(destination)
        moves.move(run.top, run.relative, destination, run.site.inode)

    run.perform("relocate", f"moved {run.relative} to {destination}", f"its status is {run.state.status}", write)
    return None if run.mode.dry_run else destination


def follow_up(run: RunContext, layout: Layout) -> None:
    """Finish a move at the run's new place, also after a crash."""
    move = run.site.memo.get("move", {})
    if move.get("to") != run.relative or move.get("done") or run.mode.dry_run or run.state.life == "broken":
        return
    if layout.leaves_link and layout.in_completed(run.relative):
        moves.leave_link(run.top, layout.live_path(run.relative), run.relative)
    layout.after_move(run, move["from"], move["at"])
    run.remember(move={**move, "done": True})


def merge_strays(run: RunContext, layout: Layout, home_path: str, finished_at: float | None) -> bool:
    """Deal with a folder that has no state file and a finished run's id. False if it may be a new run."""
    move = run.site.memo.get("move", {})
    moved_at = move["at"] if move.get("to") == home_path and move.get("from") == run.relative else None
    moved_at = moved_at or (finished_at if layout.moves_itself else None)
    listing = scan(run.folder, None)
    made_at = min([*listing.folders.values(), *(stamp[2] for stamp in listing.files.values())]) / 1e9
    if moved_at is None or made_at - moved_at > STRAY_WINDOW or listing.unseen or not run.policy.relocate:
        return False
    with run.top.child(home_path) as home:
        names = [path for path in [*listing.files, *listing.others] if path != NARRATIVE or not home.has_file(path)]
        folders = [prefix[:-1] for prefix in listing.folders if prefix and not home.has_folder(prefix[:-1])]
        if NARRATIVE in listing.others or any(home.stat(path) for path in [*names, *folders]):
            return False
        reason = f"a late writer's files move to {home_path} once they have been quiet"
        if run.has_waited(run.last_entry, run.policy.relocate_after, reason) and _deep_listing(run, reason):
            site = JournaledFolder(run.site.sidecar, home, home_path, run.site.key, lease=run.site.lease)

            def write() -> None:
                moves.merge_strays(run.folder, listing, site, NARRATIVE)
                moves.remove_if_empty(run.top, run.relative)

            run.perform("relocate", f"merged strays into {home_path}", "a late writer recreated its old path", write)
    return True

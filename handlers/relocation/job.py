"""The relocation job: moves finished runs into the completed folder, and reopened ones back."""

import os
from collections.abc import Container, Iterable
from contextlib import nullcontext, suppress
from functools import partial
from itertools import count

from runclerk.git import hiding, kept_rules, npm_ignore, operations, visibility
from runclerk.handlers.relocation import collisions, occupants
from runclerk.layouts.base import Layout
from runclerk.model.context import PassContext, RunContext
from runclerk.model.run import Run
from runclerk.schemas.errors import Busy, Problem, Withheld
from runclerk.schemas.metadata import Move
from runclerk.schemas.text import command
from runclerk.storage.folder import CTIME_NS, MTIME_NS, is_inside, joined
from runclerk.storage.listing import Listing, scan
from runclerk.storage.system.leases import open_for_writing
from runclerk.storage.writes import deletion, links, moves, undo

_RECHECK = 30.0


def origin_of(run: RunContext, layout: Layout) -> str:
    """Return where a run in the completed folder came from."""
    move = run.open_folder.metadata.get("move", {})
    origin = move.get("from") if move.get("to") == run.relative else None
    if (
        isinstance(origin, str)
        and is_inside(origin)
        and layout.key(origin) == layout.key(run.relative)
    ):
        return origin
    return layout.live_path(run.relative)


def _home(run: RunContext) -> str:
    """Return where the run would be without runclerk."""
    move = run.open_folder.metadata.get("move", {})
    if move.get("to") == run.relative:
        return move.get("home", move["from"])
    if move.get("from") == run.relative and not move.get("done"):
        return move.get("home", run.relative)
    return run.relative


def _destination(run: RunContext, layout: Layout) -> str | None:
    """Return where the run belongs, or None if it is in the right place."""
    completed = layout.in_completed(run.relative)
    if run.state.life == "finished" and not completed:
        return layout.completed_path(run.relative)
    if completed and (
        run.state.life == "active" or (run.mode.force_move and run.state.life == "unknown")
    ):
        return origin_of(run, layout)
    return None


def _free_name(run: RunContext, layout: Layout, destination: str) -> str:
    """Return the destination with the first number that no run has, as in `completed/login.2`."""
    names = (f"{destination}.{number}" for number in count(2))
    return next(
        name for name in names if not (run.top.stat(name) or run.top.stat(layout.live_path(name)))
    )


def has_failed(run: Run, layout: Layout) -> bool:
    return layout.condition(run.state.status, finished=run.state.life == "finished") == "failed"


def quiet_listing(run: RunContext, seconds: float, reason: str) -> Listing | None:
    """Return a listing of every file, ignored ones too, or None until all have been quiet.

    Raise Busy if a file is being written or the run is no longer as this pass saw it, and Withheld
    if a process or a checkout holds the folder in place.
    """
    if not run.has_waited(run.last_entry, seconds, reason):
        return None
    # Checked early as well, since this is asked again every few seconds.
    occupants.require_no_process(run, run.listing)
    listing = scan(run.folder, None)
    own = {run.manifest_name}
    stamps = (stamp for path, stamp in listing.files.items() if path not in run.listing.files)
    newest = max((min(stamp[MTIME_NS], stamp[CTIME_NS]) / 1e9 for stamp in stamps), default=0)
    if not run.has_waited(newest, seconds, reason):
        return None
    held = open_for_writing(run.folder, listing.files, lease=run.open_folder.lease, moving=True)
    if held:
        raise Busy(f"a process has {min(held)} open for writing")
    if any(
        listing.files.get(path) != stamp
        for path, stamp in run.listing.files.items()
        if path not in own
    ):
        raise Busy("it has just changed")
    if run.open_folder.sequences():
        raise Busy("an earlier write to it is still being finished")
    if listing.folders.keys() != run.listing.folders.keys():
        occupants.require_no_process(run, listing)
    occupants.require_no_checkout(run, listing)
    return listing


def relocate(run: RunContext, layout: Layout) -> str | None:
    """Move the run if it is due, and return its new place."""
    destination = _destination(run, layout)
    was_asked = (
        "move_asked_for" in run.open_folder.metadata
        and run.open_folder.metadata["move_asked_for"] == run.open_folder.identity
    )
    if destination is None and was_asked:
        run.remember(move_asked_for=None)
    if (
        run.collides
        or destination is None
        or not (run.settings.relocate or run.mode.force_move or was_asked)
    ):
        return None
    try:
        return _move_if_due(run, layout, destination, was_asked=was_asked)
    except (Withheld, Busy):
        if run.mode.names_run:  # The move goes on by itself once the cause has gone.
            run.remember(move_asked_for=run.open_folder.identity)
        raise


def _move_if_due(
    run: RunContext, layout: Layout, destination: str, *, was_asked: bool
) -> str | None:
    leaving = run.state.life == "finished"
    asked = was_asked or visibility.is_asked(run, "relocate")
    if leaving and (refusal := layout.refuses_move(run)):
        run.hold(refusal)
        return None
    if leaving and destination in run.duplicates:
        destination = _free_name(run, layout, destination)
    linked = not leaving and moves.is_link_to(run.top, destination, run.relative)
    if run.top.stat(destination) and not linked:
        collisions.report(run, destination)
        # What is in the way may not be a run, and then no event reports when it has gone.
        run.trouble = "error"
        return None
    # Checked early as well, so that no futile wait is shown.
    require_git_unchanged(run, destination, run.listing, asked=asked)
    if run.agent_in_turn and not run.mode.names_run:
        run.hold("it moves once its agent's turn has ended")
        return None
    wait = run.settings.relocate_after if leaving and not was_asked else run.short_wait
    if has_failed(run, layout) and run.settings.relocate_failed_after is not None:
        wait = run.settings.relocate_failed_after
    listing = quiet_listing(
        run, wait, f"it moves to {os.path.dirname(destination) or '.'}/ once it has been quiet"
    )
    if listing is None:
        return None
    _move(run, layout, destination, listing, asked=asked, replaces_link=linked)
    return None if run.mode.dry_run else destination


def _remedy(run: Run) -> str:
    """Return the command by which a user asks for this run's move."""
    return command("run", "finish" if run.state.life == "finished" else "reopen", run.folder.path)


def require_git_unchanged(run: Run, destination: str, listing: Listing, *, asked: bool) -> None:
    """Raise Withheld unless git would see the run's files at the destination as it does now."""
    visibility.require_untracked(run, run.relative, asked=asked, remedy=_remedy(run))
    names = [*listing.files, *listing.ignored, *listing.others]
    is_leaving = run.state.life == "finished"
    visibility.require_same_after_move(
        run,
        run.relative,
        destination,
        names,
        is_leaving=is_leaving,
        asked=asked,
        remedy=_remedy(run),
    )
    old = run.folder.path
    new = run.top.path_of(destination)
    pairs = {f"{old}/{name}": f"{new}/{name}" for name in names}
    npm_ignore.require_still_ignored(run.top.path, pairs, "it does not move", old)


def _leaves_link(run: RunContext, layout: Layout) -> bool:
    return layout.leaves_link or run.settings.leave_link


def _links_to_change(
    run: RunContext, destination: str, listing: Listing, *, asked: bool, leaves_link: bool
) -> tuple[list[links.Link], list[links.Retarget]]:
    """Return the links in or into the run that the move would break, and their new targets."""
    found = links.read_all(run.top, (f"{run.relative}/{path}" for path in listing.others))
    if not leaves_link:
        found += links.leading_into(run.open_folder.sidecar, run.relative)
    pairs = []
    for link in found:
        if link.path != destination:
            change = links.retarget(run.top, link, run.relative, destination)
            if change:
                pairs.append((link, change))
    for link, _ in pairs:
        if not os.access(os.path.dirname(link.path) or ".", os.W_OK, dir_fd=run.top.descriptor):
            raise Withheld(
                f"a move would break the link {link.path}, whose folder is read-only", _RECHECK
            )
        if not asked and visibility.tracked(run, run.top.path_of(link.path)):
            raise Withheld(
                f"it does not move, since git tracks the link {link.path} to it; "
                f"{_remedy(run)} moves it"
            )
    return [link for link, _ in pairs], [change for _, change in pairs]


def _move(
    run: RunContext,
    layout: Layout,
    destination: str,
    listing: Listing,
    *,
    asked: bool,
    replaces_link: bool,
) -> None:
    top = run.top
    sidecar = run.open_folder.sidecar
    leaving = run.state.life == "finished"
    leaves_link = leaving and _leaves_link(run, layout)
    # Checked early as well, since git's answers below must hold.
    operations.require_idle(run)
    require_git_unchanged(run, destination, listing, asked=asked)
    affected, changes = _links_to_change(
        run, destination, listing, asked=asked, leaves_link=leaves_link
    )
    old_link = deletion.look(top, *([destination] if replaces_link else []))

    folders = [os.path.dirname(path) or "." for path in (run.relative, destination)]

    def write() -> None:
        with undo.noting_mtimes(top, *folders):
            move_with_links()

    def move_with_links() -> None:
        top.child(folders[1], create=True).close()
        if leaving and run.settings.leave_link:
            kept_rules.hide_link(run, run.relative)
        hiding.before_move(run, layout, destination)
        with links.one_at_a_time(sidecar) if changes else nullcontext():
            if not links.are_current(top, affected):
                raise Busy("a link to it has just changed")
            move: Move = {"from": run.relative, "to": destination, "at": run.now, "done": False}
            move["home"] = destination if run.mode.force_move and not leaving else _home(run)
            for link, change in zip(affected, changes, strict=True):
                undo.note(top, link=link.path, old=change.old, new=change.new)
            if changes:
                move["links"] = [list(change) for change in changes]
            run.open_folder.remember(move=move, move_asked_for=None)
            _pass_metadata_on(run, layout, destination)
            if replaces_link and moves.is_link_to(top, destination, run.relative):
                _remove_link(run, destination, old_link)
            moves.move(top, run.relative, destination, run.open_folder.inode)
            with suppress(OSError):  # `follow_up` tries again, and reports it.
                if leaves_link:
                    moves.leave_link(top, run.relative, destination)
                for change in changes:
                    links.apply(sidecar, change)
        if asked:
            with suppress(Busy, Problem):  # `follow_up` tries this again too.
                visibility.stage_move(run, run.relative, destination)

    detail = f"moved {run.relative} to {destination}"
    reason = f"its status is {run.state.status}"
    run.perform(
        "relocate",
        detail,
        reason,
        write,
        gate="checked",
        kind="moved",
        facts={"origin": run.relative, "to": destination},
    )


def _pass_metadata_on(run: RunContext, layout: Layout, destination: str) -> None:
    """Move a run's metadata to its new name, if the move renames it.

    The old name's metadata records where the run went.
    """
    sidecar = run.open_folder.sidecar
    old_key = layout.key(run.relative)
    new_key = layout.key(destination)
    if new_key != old_key:
        sidecar.write_metadata(new_key, dict(run.open_folder.metadata))
        sidecar.write_metadata(old_key, {**sidecar.metadata(old_key), "successor": destination})
        sidecar.forget(run.open_folder.key)


def follow_up(run: RunContext, layout: Layout) -> None:
    """Finish a move at the run's new place, also after a crash."""
    move = run.open_folder.metadata.get("move", {})
    if (
        move.get("done")
        and move["to"] not in (run.relative, move.get("home"))
        and not run.top.stat(move["to"])
    ):
        # Someone took it from there, and may put it back themselves.
        run.remember(move={**move, "home": move["to"]})
    if (
        move.get("to") != run.relative
        or move.get("done")
        or run.mode.dry_run
        or run.state.life == "broken"
    ):
        return
    if _leaves_link(run, layout) and layout.in_completed(run.relative):
        moves.leave_link(run.top, origin_of(run, layout), run.relative)
    for change in (links.Retarget(*change) for change in move.get("links", ())):
        if is_inside(change.path):
            links.apply(run.open_folder.sidecar, change)
    if not run.top.has_folder(move["from"]):
        visibility.stage_move(run, move["from"], run.relative)
    layout.after_move(run, move["from"], move["at"])
    finished: Move = {**move, "done": True}
    finished.pop("links", None)
    run.remember(move=finished)


def remove_dead_links(
    context: PassContext, layout: Layout, containers: Iterable[str], runs: Container[str]
) -> None:
    """Remove the links that were left for runs that have since gone.

    Such a link would make `mkdir` of that name fail, and git does not show it.
    """
    top = context.top
    if not context.settings.leave_link:
        return
    for container in containers:
        for name in set(top.names(container)) - set(top.subfolders(container)):
            path = joined(container, name)
            home = None if layout.in_completed(path) else layout.completed_path(path)
            if (
                home
                and home not in runs
                and not top.stat(home)
                and moves.is_link_to(top, path, home)
            ):
                write = partial(_remove_link, context, path, deletion.look(top, path))
                context.perform(
                    "repair", f"removed the link {path}", f"{home} has gone", write, path
                )


def _remove_link(context: PassContext, path: str, seen: deletion.Seen) -> None:
    deletion.delete(context.open_folder, seen, grace=0)
    kept_rules.forget_link(context, path)

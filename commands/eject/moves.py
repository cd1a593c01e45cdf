"""Moves back what runclerk moved, with the links that it left or changed."""

import os
import re
from functools import partial

from runclerk.commands.eject.plan import ASKED, Plan, Stage
from runclerk.engine import duplicates
from runclerk.engine.contexts import read_run, run_context
from runclerk.git import operations, visibility
from runclerk.handlers.manifest import leftover_manifests
from runclerk.handlers.relocation import late_writes, occupants
from runclerk.model import generated
from runclerk.schemas.errors import Busy
from runclerk.schemas.text import counted
from runclerk.storage.folder import is_inside, joined
from runclerk.storage.listing import scan
from runclerk.storage.system.leases import open_for_writing
from runclerk.storage.writes import deletion, links, moves, undo

_CLOCK_TICK = 0.02
"""A run that runclerk moved existed when that pass began. The disk's clock may differ by a tick."""


def _last_move(plan: Plan, relative: str) -> tuple[str, float] | None:
    """Return where a run would be without runclerk, and when runclerk last moved it."""
    layout = plan.layout
    logged = plan.evidence.moves.get(relative)
    with plan.open_folder(relative) as open_folder:
        move = open_folder.metadata.get("move", {})
    if move.get("from") == relative and not move.get("done") and "home" in move:
        # That move never took place.
        return move["home"], move["at"]
    if move.get("to") == relative and "home" in move:
        return move["home"], move["at"]
    if move.get("to") == relative and not logged:  # The first release kept only the last move.
        return (move["from"], move["at"]) if layout.in_completed(relative) else None
    if not (move or logged) and layout.leaves_link and layout.in_completed(relative):
        live = layout.live_path(relative)
        return (live, plan.context.now) if moves.is_link_to(plan.top, live, relative) else None
    return logged


def _is_leftover(plan: Plan, relative: str) -> bool:
    """Return whether the folder holds only a leftover manifest.

    That happens when git or someone else takes the run's files away.
    """
    if relative == "." or not set(plan.top.names(relative)) <= set(generated.MANIFESTS):
        return False
    with plan.open_folder(relative) as open_folder:
        run = run_context(
            plan.workspace,
            open_folder,
            scan(open_folder.folder, None),
            [],
            ASKED,
            plan.context.checkpoint,
        )
        if not leftover_manifests.is_leftover(run, plan.layout):
            return False
        return b'"path"' in open_folder.folder.read_bytes(min(run.listing.files))


def plan_moves(plan: Plan) -> None:
    """Add the steps that move runs and remnants back, and that restore or remove links."""
    top = plan.top
    layout = plan.layout
    unknown = dict[str, int]()
    late = _late_writes(plan)
    due = []
    for relative in plan.runs:
        with plan.guard(relative):
            move = _last_move(plan, relative)
            if _is_leftover(plan, relative):
                plan.leftovers.add(relative)
            elif (
                move
                and is_inside(move[0])
                and re.fullmatch(rf"{re.escape(layout.key(move[0]))}(\.\d+)?", layout.key(relative))
            ):
                due.append((move[1], relative, move[0]))
            elif layout.in_completed(relative) and not layout.spec.observed:
                unknown[os.path.dirname(relative)] = unknown.get(os.path.dirname(relative), 0) + 1
    # Of runs that had one id, the last gets it back.
    for when, relative, home in sorted(due, reverse=True):
        with plan.guard(relative):
            _plan_move(plan, relative, home, when, has_late_write=late.get(home) == relative)
    for relative, move in plan.evidence.remnants.items():
        if is_inside(relative) and is_inside(move[0]) and top.has_folder(relative):
            with plan.guard(relative):
                _plan_move(plan, relative, *move)
    for folder, count in unknown.items():
        plan.leave(
            folder, f"it holds {counted(count, 'run')} that runclerk has no record of moving"
        )
    for destination, (_, when) in plan.evidence.moves.items():
        plan.note_use(destination, when)
    notes = plan.evidence.notes
    if any("relinked" in note or (plan.homes and "link" in note) for note in notes):
        plan.add(Stage.RELINK, ".", "give links their old texts", partial(_restore_links, plan))
    _plan_dead_links(plan)


def _late_writes(plan: Plan) -> dict[str, str]:
    """Return each folder that is a late write, with the run that it belongs to."""
    found = {}
    for relative in plan.runs:
        with plan.guard(relative):
            if duplicates.last_moved_from(plan.workspace, relative):
                with read_run(plan.workspace, relative, ASKED) as run:
                    home = duplicates.late_write_to(plan.workspace, run)
                    if home:
                        found[relative] = home
    return found


def _join_late_write(plan: Plan, source: str, run: str) -> None:
    _require_free(plan, source)
    with plan.top.child(source) as folder:
        listing = scan(folder, None)
    renames = late_writes.new_paths(plan.top, plan.layout, source, run, listing)
    at_the_end = {path: source + target.removeprefix(run) for path, target in renames.items()}
    visibility.require_same_after_renames(plan.context, source, at_the_end)
    late_writes.join(plan.context, source, renames, listing)


def _plan_move(
    plan: Plan, relative: str, home: str, when: float, *, has_late_write: bool = False
) -> None:
    top = plan.top
    if home == relative:
        return
    if plan.evidence.born_after(relative, when + _CLOCK_TICK):
        plan.leave(relative, f"it is newer than the folder that runclerk moved here from {home}")
        return
    plan.note_use(relative, when)
    if has_late_write:
        plan.add(
            Stage.MOVE,
            home,
            f"into {relative}, its run",
            partial(_join_late_write, plan, home, relative),
        )
    elif plan.layout.reuses_ids and (home in plan.runs or home in plan.homes.values()):
        plan.leave(relative, f"a later run has its old path, {home}")
        return
    elif top.stat(home) and not moves.is_link_to(top, home, relative):
        raise Busy(f"{home} is taken; rename that, and eject again")
    _require_free(plan, relative)
    plan.homes[relative] = home
    plan.add(Stage.MOVE, relative, f"back to {home}", partial(_move_back, plan, relative, home))


def _require_free(plan: Plan, relative: str) -> list[str]:
    """Raise if the folder is in use. Return the links and special files in it."""
    with plan.open_folder(relative) as open_folder:
        listing = scan(open_folder.folder, None)
        run = run_context(plan.workspace, open_folder, listing, [], ASKED, plan.context.checkpoint)
        held = open_for_writing(
            open_folder.folder, listing.files, lease=open_folder.lease, moving=True
        )
        if held:
            raise Busy(f"a process has {min(held)} open for writing")
        if open_folder.folder.stat(".git"):
            operations.require_idle(run)
        occupants.require_no_process(run, listing)
        occupants.require_no_checkout(run, listing)
        return [f"{relative}/{path}" for path in listing.others]


def _move_back(plan: Plan, relative: str, home: str) -> None:
    top = plan.top
    sidecar = plan.workspace.sidecar
    notes = plan.evidence.notes
    found = links.read_all(top, _require_free(plan, relative))
    found = found + links.leading_into(sidecar, relative)
    # The first release changed no link, so one that leads nowhere now may be right again after
    # the move.
    own_texts = {note["new"] for note in notes if "link" in note} if found else set()
    changes = []
    for link in found:
        if link.path != home and (link.text in own_texts or os.path.exists(top.path_of(link.path))):
            change = links.retarget(top, link, relative, home)
            if change:
                changes.append(change)
    if changes:
        undo.note(top, relinked=changes, origin=relative)
    link_paths = [home] if moves.is_link_to(top, home, relative) else []
    old_link = deletion.look(top, *link_paths)
    if moves.is_link_to(top, home, relative):
        deletion.delete(plan.context.open_folder, old_link, grace=0)
    if top.stat(home):
        raise Busy(f"{home} is taken; rename that, and eject again")
    # Stage the move first: after a crash, nothing would show that it still had to be staged.
    visibility.stage_move(plan.context, relative, home)
    moves.move(top, relative, home)
    for change in changes:
        notes.append({"link": change.path, "new": change.new})
        links.apply(sidecar, change)
    if changes:
        links.forget_search(sidecar)


def _restore_links(plan: Plan) -> None:
    """Finish any interrupted changes to links, and give links their old texts.

    A link is spelled as its maker did only if that leads to the same place.
    """
    top = plan.top
    sidecar = plan.workspace.sidecar
    notes = list(undo.notes(plan.top))
    for note in notes:
        if "relinked" in note and not top.stat(note["origin"]):
            for change in note["relinked"]:
                if is_inside(change[0]):
                    links.apply(sidecar, links.Retarget(*change))
    for note in reversed(notes):
        if "link" not in note:
            continue
        path = plan.home_of(note["link"])
        if not is_inside(path):
            continue
        text = links.text_of(top, path)
        if not text or text == note["old"]:
            continue
        folder = os.path.dirname(top.path_of(path))
        target = os.path.normpath(os.path.join(folder, text))
        old_target = os.path.normpath(os.path.join(folder, note["old"]))
        if target == old_target:
            links.apply(sidecar, links.Retarget(path, text, note["old"]))


def _plan_dead_links(plan: Plan) -> None:
    top = plan.top
    layout = plan.layout
    if not (layout.leaves_link or plan.workspace.settings.leave_link):
        return
    for container in plan.workspace.containers:
        for name in set(top.names(container)) - set(top.subfolders(container)):
            path = joined(container, name)
            target = None if layout.in_completed(path) else layout.completed_path(path)
            if (
                target
                and (target in plan.leftovers or not top.stat(target))
                and moves.is_link_to(top, path, target)
            ):
                plan.remove(
                    deletion.look(top, path), "a link that was left for a run that has gone"
                )

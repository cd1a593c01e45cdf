"""Moves what `jj ralph migrate` leaves of a 1.0 run into `migrated/`."""

from runclerk.git import visibility
from runclerk.model.context import PassContext
from runclerk.schemas.errors import Problem
from runclerk.schemas.text import command
from runclerk.storage.folder import changed_at
from runclerk.storage.listing import scan
from runclerk.storage.writes import moves, undo

PREFIX = ".migrated-"


def shelve(context: PassContext, name: str) -> None:
    """Move a remnant into `migrated/` when that is due, or report it if relocation is off."""
    status = context.top.stat(name)
    target = f"migrated/{name.removeprefix(PREFIX)}"
    if status is None or not context.top.has_folder(name):
        return
    if context.top.stat(target):
        raise Problem(
            "collision", context.top.path_of(name), f"{target} exists too", "Rename one of the two."
        )
    if not context.settings.relocate:
        context.report(
            "misplaced", name, "it belongs in migrated/, and relocation is off", "Move it by hand."
        )
    else:
        _move_if_due(context, name, target, changed_at(status))


def _move_if_due(context: PassContext, name: str, target: str, quiet_since: float) -> None:
    with context.top.child(name) as folder:
        listing = scan(folder, None)
    asked = "relocate" in context.checkout.opted_in
    remedy = command("add", context.top.path, "--relocate")
    visibility.require_untracked(context, name, asked=asked, remedy=remedy)
    names = [*listing.files, *listing.others]
    visibility.require_same_after_move(
        context, name, target, names, is_leaving=True, asked=asked, remedy=remedy
    )
    if not context.has_waited(quiet_since, context.settings.relocate_after):
        return

    def write() -> None:
        undo.note(context.top, shelved=target, origin=name, at=context.now)
        # This comes first, since after a crash nothing would show that it is still to do.
        visibility.stage_move(context, name, target)
        with undo.noting_mtimes(context.top, ".", "migrated"):
            moves.move(context.top, name, target)

    context.perform(
        "relocate",
        f"moved {name} to {target}",
        "it is a migrated remnant",
        write,
        target,
        "checked",
        kind="shelved",
        facts={"origin": name, "to": target},
    )

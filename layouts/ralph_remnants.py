"""Moves what `jj ralph migrate` leaves of a 1.0 run into `migrated/`."""

from runclerk.model import git_gate, ignore_rules
from runclerk.model.context import PassContext
from runclerk.schemas.errors import Problem
from runclerk.storage import moves, undo
from runclerk.storage.folder import changed_at
from runclerk.storage.listing import scan

PREFIX = ".migrated-"


def shelve(context: PassContext, name: str) -> None:
    status, target = context.top.stat(name), f"migrated/{name.removeprefix(PREFIX)}"
    if status is None or not context.top.has_folder(name):
        return
    if context.top.stat(target):
        raise Problem("collision", context.top.path_of(name), f"{target} exists too", "Rename one of the two.")
    if not context.policy.relocate:
        context.report("misplaced", name, "it belongs in migrated/, and relocation is off", "Move it by hand.")
    elif refusal := context.checkout.refusal("relocate", context.top.path):
        context.report("misplaced", name, f"it belongs in migrated/, but {refusal}", "Move it by hand.")
    elif context.has_waited(changed_at(status), context.policy.relocate_after):
        with context.top.child(name) as folder:
            listing = scan(folder, None)
        if git_gate.is_from_git(context, f"{name}/{min(listing.files, default='.')}"):
            return
        rules = ignore_rules.rules_for_move(context, name, target, listing, completing=True)

        def write() -> None:
            ignore_rules.keep(context, rules)
            undo.note(context.top, shelved=target, origin=name, at=context.now)
            with undo.noting_mtimes(context.top, ".", "migrated"):
                moves.move(context.top, name, target)

        context.perform("relocate", f"moved {name} to {target}", "it is a migrated remnant", write, target)

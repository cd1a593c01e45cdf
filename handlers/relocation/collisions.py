"""The finding for two folders with one id."""

from runclerk.model.context import RunContext


def report(run: RunContext, other: str, *, other_failed: bool = False) -> None:
    """Report that `other` has the same id as this run, and hold the run in place."""
    fix = "Rename or merge one of the two."
    if other_failed:
        fix += " For a tool that retries in place, set relocate_failed_after or leave_link = true."
    elif other in run.duplicates:
        fix += " For a tool that numbers its runs or keeps their paths, set leave_link = true."
    run.report("collision", ".", f"{other} has the same id, so neither moves", fix)
    run.hold(f"it collides with {other}")

"""Passes as the daemon makes them, one at a time, with a clock that the test sets."""

from contextlib import contextmanager

from runclerk.commands.session import Session
from runclerk.engine.outcomes import apply_outcomes
from runclerk.engine.reconcile import reconcile
from runclerk.engine.record import Changes
from runclerk.engine.run_listing import list_runs
from runclerk.engine.workspace import no_checkpoint
from runclerk.model.mode import Mode

LIVE = Mode(live=True)


@contextmanager
def live_passes(clerk, workspace):
    """A function that makes one of the daemon's passes over `run`, in this process."""
    with Session(clerk.places) as session:
        (kept,) = session.workspaces([str(workspace)])
        kept.acquire()
        list_runs(kept, LIVE)

        def one_pass(overdue=False):
            outcome = reconcile(kept, "run", LIVE, no_checkpoint, None, Changes(None, overdue))
            apply_outcomes(kept, [outcome], LIVE)
            return outcome

        yield one_pass

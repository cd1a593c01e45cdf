"""Looks at a root of any layout, in this process."""

from runclerk.commands import runs
from runclerk.commands.session import Session


def rows_in(clerk, root):
    """The rows of `runs`."""
    with Session(clerk.places) as session:
        return runs.every_run(session, session.workspaces([str(root)]))

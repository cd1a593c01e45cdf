"""What a pass has been asked to do."""

from typing import NamedTuple


class Mode(NamedTuple):
    dry_run: bool = False
    skip_waits: bool = False
    """Do not wait for `progress_quiet` and `relocate_after`."""
    compress: bool = False
    """Compress the output that is due. Other passes leave it."""
    fix: bool = False
    """Accept what `doctor --fix` may accept."""
    skip_hashing: bool = False
    """A dry run that reads no artifact."""
    live: bool = False
    """Whether this is the daemon's pass.

    It waits for a run to be quiet first, and leaves an unchanged one until its own time to retry.
    """
    force_move: bool = False
    """A person asked for this run to move."""
    asked: bool = False
    """A person finished this very run, so its move does not wait for its tool."""
    more_to_come: bool = False
    """The command goes on to another workspace, which does the work that all of them share."""

    @property
    def names_run(self) -> bool:
        """Return whether a person named this very run."""
        return self.asked or self.force_move


QUICK_LOOK = Mode(dry_run=True, skip_hashing=True)
"""The mode for queries."""
EXAMINE = Mode(dry_run=True, skip_waits=True)
"""The mode of `doctor` and `verify`."""

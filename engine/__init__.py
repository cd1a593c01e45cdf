"""One pass over a run or a workspace, the same for the daemon and the commands."""

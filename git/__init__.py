"""All that runclerk knows of git: what it tracks and ignores, and when a job must wait for it."""

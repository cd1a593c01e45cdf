"""Plans how to take runclerk out of one workspace, and carries that out."""

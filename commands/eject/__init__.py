"""`eject`: plans how to undo runclerk's writes, and carries that out."""

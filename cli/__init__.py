"""The commands and their display."""

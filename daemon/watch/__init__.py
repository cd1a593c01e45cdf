"""File watchers."""

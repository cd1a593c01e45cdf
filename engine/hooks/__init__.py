"""Decides which hooks to call, and queues the calls."""

"""`changes`: what agents did since a time."""

"""The protocols by which runclerk changes a user's files without losing a write."""

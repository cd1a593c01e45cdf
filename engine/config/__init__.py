"""Reads and edits config.toml, and works out the settings of a workspace."""

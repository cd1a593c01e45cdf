"""The commands and their display."""

import runclerk.compat  # noqa: F401

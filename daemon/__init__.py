"""The live service: it watches workspaces and decides when each pass runs."""

import runclerk.compat  # noqa: F401

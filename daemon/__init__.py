"""The live service: it watches workspaces and decides when each pass runs."""

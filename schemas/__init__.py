"""The shapes of data: settings, findings, and the files that agents write."""

import runclerk.compat  # noqa: F401

VERSION = "0.1.0"

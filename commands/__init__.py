"""What each command does, apart from its arguments and display."""

import runclerk.compat  # noqa: F401

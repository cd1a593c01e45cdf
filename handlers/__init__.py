"""One module for each job. None of them names a layout."""

import runclerk.compat  # noqa: F401

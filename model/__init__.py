"""What jobs and layouts work with: a run, the context of a pass, and readers of Markdown."""

import runclerk.compat  # noqa: F401

"""Every read and write of a user's tree, and runclerk's own files."""

import runclerk.compat  # noqa: F401

"""Every read and write of a user's tree, and runclerk's own files."""

"""`history`, `diff`, `restore` and `runs --deleted`."""

"""`doctor` and `verify`."""

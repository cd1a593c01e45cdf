"""One folder for each tool, with its spec and any code that it needs."""

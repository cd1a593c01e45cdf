"""One module for each job. None of them names a layout."""

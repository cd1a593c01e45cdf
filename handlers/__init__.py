"""The five jobs. None of them names a layout."""

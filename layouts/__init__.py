"""One module for each layout: where runs are, what state they are in, what is allowed."""

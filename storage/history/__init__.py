"""The store of earlier versions of runs' files: one SQLite database in the state folder."""

"""The store of earlier versions of runs' files: a SQLite database in the state folder, and its bulk files."""

"""The history's database and its bulk files."""

"""Released calls whose shape today's code no longer has. Rows of table.py point here, and nothing else may."""

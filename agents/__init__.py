"""Reads the files that agent clients keep for themselves, to learn what each agent is doing.

Nothing here writes, locks or knows of runs.
"""

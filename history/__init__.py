"""Keeps earlier versions of runs' files, and notices when one is overwritten."""

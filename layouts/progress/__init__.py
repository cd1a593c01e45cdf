"""Readers of tasks, phases and rounds in Markdown, which several layouts share."""

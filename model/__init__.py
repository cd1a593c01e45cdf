"""What jobs and layouts work with: a run, the context of a pass, and readers of Markdown."""

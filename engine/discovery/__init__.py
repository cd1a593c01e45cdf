"""Finds the workspaces of a root, which may be one workspace, a project, or a folder of projects."""

"""Finds the workspaces of a root, which may be a workspace, a project, or a folder of projects."""

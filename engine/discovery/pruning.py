"""The folders that a search does not enter."""

from runclerk.layouts import projects

_NEVER = frozenset(
    {"node_modules", "bower_components", "site-packages", "__pycache__", "lost+found"}
)
NOT_SOURCE = frozenset({
    "vendor", "third_party", "third-party", "deps", "Pods", "venv", "env",
    "target", "build", "dist", "out", "Library",
})  # fmt: skip
"""Dependencies and build output. Outside a project, such a folder may itself be one."""
_SAMPLES = frozenset({
    "test", "tests", "__tests__", "testdata", "test-data", "test_data", "fixture", "fixtures",
    "__fixtures__", "test-fixtures", "test_fixtures", "example", "examples", "sample", "samples",
    "template", "templates", *projects.RUNS_FOLDERS,
})  # fmt: skip
"""What looks like a workspace in these is a sample or a run's output, and nobody's work."""


def is_entered(name: str) -> bool:
    return name[0] != "." and name not in _NEVER


def is_entered_in_project(name: str) -> bool:
    return is_entered(name) and name not in NOT_SOURCE and name.lower() not in _SAMPLES

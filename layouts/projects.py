"""What marks a folder as a project or as a folder of runs, and which project a workspace is in."""

import os
from collections.abc import Collection
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from runclerk.git import worktrees
from runclerk.layouts.places import is_at
from runclerk.schemas.layout_spec import LayoutSpec

PROJECT_FILES = frozenset({
    ".git", ".hg", ".svn", ".jj", "pyproject.toml", "setup.py", "package.json", "deno.json",
    "Cargo.toml", "go.mod", "pom.xml", "build.gradle", "build.gradle.kts", "build.sbt", "Gemfile",
    "composer.json", "CMakeLists.txt", "meson.build", "build.zig", "mix.exs", "Package.swift",
    "pubspec.yaml", "flake.nix",
})  # fmt: skip
_MOST_ENTRIES = 200
RUNS_FOLDERS = ("runs", ".runs")
PROJECT_HINTS = frozenset({
    "src", "node_modules", ".venv", "Makefile", "Dockerfile", "requirements.txt", "setup.cfg",
    "AGENTS.md", "CLAUDE.md", *RUNS_FOLDERS,
})  # fmt: skip
"""These suggest a project too, but a run or a folder of runs may have them."""
STATE_EVIDENCE = ("run.json", "DONE")
EVIDENCE = ("progress.md", *STATE_EVIDENCE)
"""A folder with one of these is an agent's run, and not only something that looks like one."""
AGENT_EVIDENCE = ("progress.md", "DONE")
"""Only these are enough to tidy a folder that the user has not named."""


def is_home(path: str) -> bool:
    """Return whether the path is the user's home folder or `/`."""
    return path in ("/", os.path.realpath(os.path.expanduser("~")))


def is_project(path: str) -> bool:
    with suppress(OSError):
        return not PROJECT_FILES.isdisjoint(os.listdir(path))
    return False


def holds_any(folder: str, names: Collection[str]) -> bool:
    """Return whether a folder has an entry with one of these names, in any letter case."""
    if any(os.access(f"{folder}/{name}", os.F_OK) for name in names):
        return True
    with suppress(OSError), os.scandir(folder) as entries:
        present = {entry.name.lower() for entry in islice(entries, _MOST_ENTRIES)}
        return not present.isdisjoint(map(str.lower, names))
    return False


class Origin(NamedTuple):
    """The project and the checkout that a workspace belongs to."""

    project: str
    """The project's folder; for a linked worktree, the same folder in the main checkout."""
    checkout: str
    """The project's folder in the checkout where the workspace lies."""
    worktree: str | None
    """The top of that checkout, if it is a linked worktree."""


def origin_of(folder: str, spec: LayoutSpec) -> Origin:
    """Return the project and the checkout of the workspace in `folder`."""
    checkout = project_around(folder, spec)
    worktree = worktree_around(checkout)
    if worktree:
        top, main = worktree
        return Origin(main + checkout.removeprefix(top), checkout, top)
    return Origin(checkout, checkout, None)


def worktree_around(folder: str) -> tuple[str, str] | None:
    """Return the tops of the linked worktree around a folder and of its main checkout, or None."""
    top = next((path for path in _upwards(folder) if os.access(f"{path}/.git", os.F_OK)), None)
    main = top and worktrees.main_checkout(top)
    return (top, main) if top and main else None


def project_around(folder: str, spec: LayoutSpec) -> str:
    """Return the folder of the project that the workspace in `folder` belongs to."""
    # A repository may have the same name as a workspace.
    if "." in spec.places and os.access(f"{folder}/.git", os.F_OK):
        return folder
    for place in spec.places:
        if is_at(folder, place):
            return folder.rsplit("/", place.count("/") + 1)[0] or "/"
    if "." in spec.places:
        return folder
    for path in _upwards(folder):
        if is_project(path) and not is_home(path):
            return path
    return os.path.dirname(folder) if os.path.basename(folder) in RUNS_FOLDERS else folder


def _upwards(path: str) -> list[str]:
    return [path.rsplit("/", up)[0] for up in range(path.count("/"))]

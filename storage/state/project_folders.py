"""Records the roots that have held projects.

Once its projects have gone, such a root must not be taken for a folder of runs.
"""

from contextlib import suppress

from runclerk.storage.state.app_paths import AppPaths
from runclerk.storage.system import locks

_NAME = "project-folders"


def known(places: AppPaths) -> set[str]:
    """Return the roots that are recorded as holding projects."""
    return set(places.read_state(_NAME).get("paths", ()))


def note(places: AppPaths, path: str, *, holds_projects: bool) -> None:
    """Record whether a root holds projects."""
    if (path in known(places)) != holds_projects:
        with suppress(OSError), locks.exclusive(places.in_state(".")):
            paths = known(places) | {path} if holds_projects else known(places) - {path}
            places.write_state(_NAME, {"paths": sorted(paths)})

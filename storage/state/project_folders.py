"""The roots that have held projects. Emptied of those, such a root must not be taken for a folder of runs."""

from contextlib import suppress

from runclerk.storage.state.app_paths import AppPaths
from runclerk.storage.system import locks

_NAME = "project-folders"


def known(places: AppPaths) -> set[str]:
    return set(places.read_state(_NAME).get("paths", ()))


def note(places: AppPaths, path: str, *, holds_projects: bool) -> None:
    if (path in known(places)) != holds_projects:
        with suppress(OSError), locks.exclusive(places.in_state(".")):
            paths = known(places) | {path} if holds_projects else known(places) - {path}
            places.write_state(_NAME, {"paths": sorted(paths)})

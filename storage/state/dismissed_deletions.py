"""Records the deleted runs that a person has dismissed. A live run has that in its metadata."""

from runclerk.storage.state.app_paths import AppPaths
from runclerk.storage.state.run_states import LONG_GONE
from runclerk.storage.system import locks

_NAME = "dismissed-deletions"


def times(places: AppPaths) -> dict[str, float]:
    """Return when each was dismissed, by path."""
    return dict(places.read_state(_NAME).get("paths", {}))


def note(places: AppPaths, path: str, now: float) -> None:
    """Record that a deleted run is dismissed, and forget those that were long ago."""
    with locks.exclusive(places.in_state(".")):
        recent = {other: time for other, time in times(places).items() if now - time < LONG_GONE}
        places.write_state(_NAME, {"paths": recent | {path: now}})

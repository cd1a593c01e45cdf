"""Picks entries from the activity log."""

import os
import time
from collections.abc import Iterator
from typing import Any

from runclerk.storage import activity
from runclerk.storage.app_paths import AppPaths


def actions(run: str | None, within: float | None, *, follow: bool) -> Iterator[dict[str, Any]]:
    places, workspace = AppPaths.find(), None
    # An id needs no run to exist any more, only to be in the log. Anything else is looked up.
    if run and all(entry["run"] != run for entry in activity.read(places)) and not (follow and "/" not in run):
        from runclerk.commands.session import Session

        with Session(places) as session:
            found, relative = session.find_run(run)
            run, workspace = os.path.basename(found.top.path_of(relative)), found.path
    oldest = 0 if within is None else time.time() - within
    for entry in activity.read(places, follow=follow):
        if entry["time"] >= oldest and run in (None, entry["run"]) and workspace in (None, entry["workspace"]):
            yield entry

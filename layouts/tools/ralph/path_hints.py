"""The three fields of a Ralph run.json that name the run's folder, and go stale when it moves."""

import re
from functools import partial
from typing import Any

from runclerk.layouts.base import set_fields
from runclerk.layouts.state_fields import field_at
from runclerk.model import waits
from runclerk.model.context import RunContext

STATE = ".state/run.json"
_ARCHIVE_PATH = ("last_archive_path",)
_HINTS = (_ARCHIVE_PATH, ("handoff", "path"), ("artifact_refs", "handoff_ref"))


def corrections(document: Any, relative: str) -> dict[tuple[str, ...], str]:
    """Return new values for the hints that name this run at another place than `relative`."""
    values: dict[tuple[str, ...], str] = {}
    for keys in _HINTS:
        hint = field_at(document, keys)
        if isinstance(hint, str) and not f"{hint}/".startswith(f".workflow/ralph/{relative}/"):
            # The project's own folder may bear the task's name, so the last mention counts.
            name = rf"(?<![^/]){re.escape(relative.rpartition('/')[2])}(?![^/])"
            place = re.search(
                rf"(?<![^/])(?:tasks/|completed/)?{name}(?!.*{name})(?!.*/\.workflow/)", hint
            )
            if place and place[0] != relative:
                values[keys] = hint[: place.start()] + relative + hint[place.end() :]
    return values


def stale(document: Any, relative: str, *, flat: bool) -> list[str]:
    """Return the names of the stale hints.

    The hints that jj 0.2 leaves stale at every `finalize` and `resume` are left out.
    """
    completed = relative.startswith("completed/")
    checked = document
    if flat:
        left_by_jj = ("handoff", "artifact_refs") if completed else _ARCHIVE_PATH
        checked = {key: value for key, value in document.items() if key not in left_by_jj}
    return [".".join(keys) for keys in corrections(checked, relative)]


def update(run: RunContext, reason: str) -> None:
    """Point the hints at the place where the run is now."""
    loaded = run.load(STATE)
    values = corrections(loaded and loaded[0], run.relative)
    if values:
        write = partial(set_fields, run, STATE, values, keep_mtime=True, undoable=True)
        run.perform("repair", "pointed run.json's paths at the run's place", reason, write, STATE)


def report_or_fix(run: RunContext, fields: str) -> None:
    """Report the stale hints, or update them under `doctor --fix`."""
    if run.mode.fix:
        update(run, "they named another")
        return
    status = run.top.stat(run.relative)
    # jj renames the folder first, and rewrites the hints a moment later.
    if status and run.has_waited(min(status.st_ctime, run.now), waits.HALF_WRITTEN):
        message = f"the run is in {run.relative}, but not according to {fields}"
        run.report("stale-path", STATE, message, "Run `runclerk doctor --fix`.")

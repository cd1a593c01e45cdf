"""`history --forget`: erases versions, and the titles that runclerk has taken from them."""

from contextlib import suppress
from typing import NamedTuple

from runclerk.commands.history import file_versions
from runclerk.commands.history.stored_runs import layout_of, opened
from runclerk.commands.session import Session
from runclerk.engine.hooks import hook_queue
from runclerk.engine.outcomes import load_records
from runclerk.engine.reconcile import reconcile
from runclerk.engine.record import CACHE_KIND
from runclerk.engine.workspace import no_checkpoint
from runclerk.history.located import Located, with_workspaces
from runclerk.history.store import trimming, versions
from runclerk.model.mode import QUICK_LOOK
from runclerk.storage.state import activity


class Forgotten(NamedTuple):
    versions: int
    shared: dict[str, list[str]]
    """For each file, the other runs whose histories still have one of its texts."""
    set_aside: str | None
    """A damaged history that was set aside, and may have them all."""


def forget(session: Session, located: Located, name: str | None) -> Forgotten:
    """Drop the versions of every file, or of the named one."""
    store = session.environment.history
    dropped = file_versions.by_file(session, located, name)
    count = 0
    if located.run.id is not None:
        file = name and file_versions.file_in(located, name)
        count = trimming.forget(store, located.run.id, file)
    _erase_titles(session, located)
    shared = {}
    for file, stored in dropped.items():
        with store.reading() as database:
            shas = {version.sha for version in stored if version.size}
            runs = {run for sha in shas for run in versions.runs_with(database, sha)}
            if runs:
                shared[file] = sorted(each.path for each in with_workspaces(database, runs))
    return Forgotten(count, shared, store.set_aside if store.damage_finding() else None)


def _erase_titles(session: Session, located: Located) -> None:
    """Take the run's titles out of the activity log, the hook queue and the cache."""
    places = session.places
    key = layout_of(session, located.workspace).key(located.run.relative)
    paths = activity.erase_titles(places, located.workspace.path, key)
    if hook_queue.exists(places):
        with hook_queue.transaction(places) as queue:
            queue.erase_titles({located.path, *paths})
    cache = session.environment.cache
    if not _is_cache_current(session, located):
        cache.put(located.workspace.address, CACHE_KIND, located.run.relative, None)
    cache.erase_leftovers()


def _is_cache_current(session: Session, located: Located) -> bool:
    """Return whether the cache has only what the run's files say now."""
    relative = located.run.relative
    with suppress(OSError), opened(session, located.workspace) as workspace:
        load_records(workspace)
        cached = workspace.table.records.get(relative)
        record = cached and reconcile(workspace, relative, QUICK_LOOK, no_checkpoint).record
        return bool(cached and record and record.summary == cached.summary)
    return False

"""Finds the tasks that agents have ticked in a run, from the versions of its files."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from runclerk.commands.history.file_versions import by_file
from runclerk.commands.history.stored_runs import layout_of
from runclerk.commands.session import Session
from runclerk.git import authorship
from runclerk.history.located import Located
from runclerk.history.store import texts
from runclerk.history.store.versions import Version
from runclerk.layouts.progress import ticks
from runclerk.model.run import Run
from runclerk.schemas.layout_spec import LayoutSpec
from runclerk.storage.folder import MIB, SIZE

_MOST_STEPS = 100
"""Of a file with more new versions, the earlier ones are taken as one step."""


class Tick(NamedTuple):
    time: float
    file: str
    text: str


class _Step(NamedTuple):
    time: float
    data: bytes
    is_news: bool
    """Whether an agent wrote it, in the time that is asked about."""


def ticked(
    session: Session, run: Run | None, located: Located, since: float, *, is_new: bool
) -> list[Tick]:
    """Return the tasks that were ticked after `since` and not opened again. `run` may have gone.

    The first versions of a run are how runclerk found it, and no news, unless the run `is_new`.
    """
    spec = layout_of(session, located.workspace).spec
    stored = by_file(session, located, None)
    found: list[Tick] = []
    for file in sorted({*stored, *(run.listing.files if run else ())}):
        versions = stored.get(file, [])
        is_text = bool(versions) or file.lower().endswith(".md")
        if is_text and ticks.may_hold_tasks(file, spec):
            steps = _steps(session, run, file, versions, since)
            began_empty = is_new or _came_later(versions, stored)
            in_other_files = {tick.text for tick in found}
            own = _ticks_in(file, steps, spec, [] if began_empty else None)
            found += (tick for tick in own if tick.text not in in_other_files)
    return sorted(found, key=lambda tick: tick.time)


def _ticks_in(
    file: str, steps: Iterator[_Step], spec: LayoutSpec, before: ticks.Tasks | None
) -> list[Tick]:
    done: list[Tick] = []
    for step in steps:
        after = ticks.tasks_in(file, step.data, spec)
        if after is None:
            continue
        if step.is_news and before is not None:
            opened = set(ticks.newly_done(after, before)) & {text for text, _ in after}
            done = [tick for tick in done if tick.text not in opened]
            done += (Tick(step.time, file, text) for text in ticks.newly_done(before, after))
        before = after
    # A task that went with an overwrite and came back is still one task.
    most = Counter(text for text, _ in before or ())
    seen = Counter[str]()
    distinct = []
    for tick in done:
        seen[tick.text] += 1
        if seen[tick.text] <= max(1, most[tick.text]):
            distinct.append(tick)
    return distinct


def _came_later(versions: list[Version], stored: dict[str, list[Version]]) -> bool:
    """Return whether a file was added to a run that the history already had."""
    return versions[0].author == "added" if versions else bool(stored)


def _steps(
    session: Session, run: Run | None, file: str, versions: list[Version], since: float
) -> Iterator[_Step]:
    """Yield the file as it was at `since`, then each later text, and last what is on disk."""
    small = [each for each in versions if each.size <= MIB]
    earlier = [each for each in small if each.time < since]
    later = small[len(earlier) :]
    written = (run and run.mtime_of(file)) or 0
    current = None
    if run and written >= since and file in run.listing.files:
        current = run.text(file) if run.listing.files[file][SIZE] <= MIB else None
    if current is not None and small and hashlib.sha256(current).digest() == small[-1].sha:
        current = None
    if not later and current is None:
        return
    for version in [*earlier[-1:], *later[:1], *later[1:][-_MOST_STEPS:]]:
        with session.environment.history.reading() as database:
            data = texts.read(database, version.sha)
        if data is not None:
            is_agents = version.author in ("", "added")
            yield _Step(version.time, data, is_agents and version.time >= since)
    if run and current is not None:
        yield _Step(written, current, not authorship.file_written_by_git(run, file))

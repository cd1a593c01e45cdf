"""Finds the tasks that agents have ticked in a run, from the versions of its files."""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

from runclerk.commands.history.file_versions import by_file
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
    session: Session, run: Run, located: Located, spec: LayoutSpec, since: float, *, is_new: bool
) -> list[Tick]:
    """Return the tasks that were ticked after `since` and not opened again, each once.

    The first versions of a run are how runclerk found it, and no news, unless the run `is_new`.
    """
    stored = by_file(session, located, None)
    done: dict[str, Tick] = {}
    for file in sorted({*stored, *run.listing.files} - {run.manifest_name}):
        versions = stored.get(file, [])
        is_text = bool(versions) or file.lower().endswith(".md")
        if not (is_text and ticks.may_hold_tasks(file, spec)):
            continue
        began_empty = is_new or _came_later(versions, stored)
        before: ticks.Tasks | None = [] if began_empty else None
        for step in _steps(session, run, file, versions, since):
            after = ticks.tasks_in(file, step.data, spec)
            if after is None:
                continue
            if step.is_news and before is not None:
                for text in {text for text, is_done in after if not is_done}:
                    if (text, True) in before and (text, True) not in after:
                        done.pop(text, None)
                for text in ticks.newly_done(before, after):
                    done.setdefault(text, Tick(step.time, file, text))
            before = after
    return sorted(done.values(), key=lambda tick: tick.time)


def _came_later(versions: list[Version], stored: dict[str, list[Version]]) -> bool:
    """Return whether a file was added to a run that the history already had."""
    return versions[0].author == "added" if versions else bool(stored)


def _steps(
    session: Session, run: Run, file: str, versions: list[Version], since: float
) -> Iterator[_Step]:
    """Yield the file as it was at `since`, then each later text, and last what is on disk."""
    small = [each for each in versions if each.size <= MIB]
    earlier = [each for each in small if each.time < since]
    later = small[len(earlier) :]
    stamp = run.listing.files.get(file)
    written = run.mtime_of(file) or 0
    current = run.text(file) if stamp and stamp[SIZE] <= MIB and written >= since else None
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
    if current is not None:
        yield _Step(written, current, not authorship.file_written_by_git(run, file))

"""`history`, `cat --at` and `diff`. They read the store and the tree, so they need no daemon."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from typing import Any

from runclerk.commands.history.stored_runs import (
    locate,
    require_root,
    run_with_versions_of,
    versions_of,
)
from runclerk.commands.session import Session
from runclerk.engine.config.config_file import absolute
from runclerk.git import text_diff
from runclerk.history.located import Located
from runclerk.history.store import texts, versions
from runclerk.history.store.versions import Version
from runclerk.schemas import text
from runclerk.schemas.errors import RunclerkError, UsageError
from runclerk.storage.folder import is_inside, is_within
from runclerk.storage.system.spelling import real_path


def file_in(located: Located, name: str) -> str:
    """Return a file's path in its run. A whole path, as a finding gives it, will do too."""
    path = os.path.normpath(name).removeprefix(f"{located.folder}/")
    if not is_inside(path):
        raise UsageError(f'"{name}" is not a path inside the run')
    return path


def run_and_file(session: Session, run: str, file: str | None) -> tuple[Located, str | None]:
    """Return the run and the file that the arguments RUN and FILE mean.

    Without FILE, RUN may be the path of a file, also of one that has gone.
    """
    path = real_path(absolute(run))
    if file is None:
        owner = run_with_versions_of(session, path)
        if owner:
            return owner, path
    located = locate(session, run)
    if located.run.is_file:
        return located, file or located.run.name
    is_file = file is None and "/" in run and os.path.isfile(path) and is_within(path, located.path)
    return located, path if is_file else file


def by_file(session: Session, located: Located, name: str | None) -> dict[str, list[Version]]:
    """Return the versions of every file, or of the named one. Raise if that one has none."""
    files: dict[str, list[Version]] = {}
    for version in versions_of(session, located):
        files.setdefault(version.file, []).append(version)
    if name is None:
        return files
    path = file_in(located, name)
    if path in files:
        return {path: files[path]}
    otherwise = (
        "`runclerk history RUN` lists its files"
        if files
        else "`runclerk sync` or a daemon makes the first"
    )
    hint = text.suggestion(path, files, otherwise)
    if files and os.path.lexists(f"{located.folder}/{path}"):
        hint = "Markdown, .txt and state files get one at each change, from a daemon or `sync`"
    raise RunclerkError(f'{located.run.name} has no versions of "{name}"; {hint}')


def numbered(stored: Sequence[Version], number: int) -> Version:
    """Return the version with this number, or raise an error that says which there are."""
    for version in stored:
        if version.number == number:
            return version
    first = stored[0].number
    last = stored[-1].number
    have = f"only version {last}" if first == last else f"versions {first} to {last}"
    raise RunclerkError(f"there is no version {number} of {stored[0].file}; the history has {have}")


def version_before(stored: Sequence[Version], current: bytes | None) -> Version | None:
    """Return the version before the current content, or None if there is none.

    runclerk's own cleaning does not count as a step.
    """
    if current is None or hashlib.sha256(current).digest() != stored[-1].sha:
        return stored[-1]
    steps = 2 if stored[-1].author == "cleaning" and len(stored) > 2 else 1
    return stored[-1 - steps] if len(stored) > steps else None


def content_of(session: Session, version: Version) -> bytes:
    """Return a version's content. Raise if it is damaged in the history."""
    with session.environment.history.reading() as database:
        data = texts.read(database, version.sha)
    if data is None:
        raise RunclerkError(
            f"version {version.number} of {version.file} is damaged in the history; try another"
        )
    return data


def rows(session: Session, located: Located, name: str | None) -> list[dict[str, Any]]:
    """Return a row for each version of every file, or of the named one."""
    path = name and file_in(located, name)
    if path and not os.path.lexists(f"{located.folder}/{path}"):
        by_file(session, located, name)  # Raises an error that says what is wrong with the name.
    return [
        {
            "file": each.file,
            "version": each.number,
            "time": each.time,
            "size": each.size,
            "sha": each.sha.hex(),
        }
        for each in versions_of(session, located)
        if path in (None, each.file)
    ]


def cat(session: Session, located: Located, name: str, number: int) -> bytes:
    """Return the content of one version of a file."""
    (stored,) = by_file(session, located, name).values()
    return content_of(session, numbered(stored, number))


def history_began(session: Session, located: Located) -> float:
    """Return when the history of the run's workspace began; 0 if that is not known."""
    if located.run.id is None:
        return 0
    with session.environment.history.reading() as database:
        stored = versions.workspaces(database, located.run.address)
    return stored[0].since if stored else 0


def diff(
    session: Session, located: Located, name: str | None, when: float | None, number: int | None
) -> Iterator[bytes]:
    """Yield the diff from an earlier version of each file to the disk, as `patch` reads it."""
    require_root(session, located)
    for file, stored in sorted(by_file(session, located, name).items()):
        current = located.on_disk(file)
        if number is not None:
            old: Version | None = numbered(stored, number)
        elif when is not None:
            old = _as_of(stored, when)
        else:
            old = version_before(stored, current)
            if old is None:
                continue
        hunks = text_diff.hunks(content_of(session, old) if old else b"", current or b"")
        if hunks:
            old_name = f"a/{file}\tversion {old.number}" if old else "/dev/null"
            new_name = "/dev/null" if current is None else f"b/{file}\tnow"
            yield os.fsencode(f"--- {old_name}\n+++ {new_name}\n") + hunks


def _as_of(stored: Sequence[Version], when: float) -> Version | None:
    """Return the version that was current at `when`, or None if the file was not there.

    Where the versions of that time have expired, return the oldest that is left.
    """
    old = next((version for version in reversed(stored) if version.time <= when), None)
    if old is None:
        return stored[0] if stored[0].number > 1 else None
    return None if old is stored[-1] and old.ended and old.ended < when else old

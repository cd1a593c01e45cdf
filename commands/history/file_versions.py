"""`history`, `cat --at` and `diff`. They read the store and the tree, so they need no daemon."""

import difflib
import hashlib
import io
import os
from collections.abc import Iterator, Sequence
from typing import Any

from runclerk.commands.history.stored_runs import Located, locate, run_with_versions_of, versions_of
from runclerk.commands.session import Session
from runclerk.engine.config.config_file import absolute
from runclerk.history.store import texts, trimming, versions
from runclerk.history.store.versions import Version
from runclerk.schemas import text
from runclerk.schemas.errors import RunclerkError, UsageError
from runclerk.storage.folder import ABSENT, NARRATIVE_LIMIT, Folder, is_inside, is_within, joined
from runclerk.storage.system.spelling import real_path


def file_in(located: Located, name: str) -> str:
    """A file's path in its run. A whole path, as a finding gives it, will do too."""
    path = os.path.normpath(name).removeprefix(f"{located.path}/")
    if not is_inside(path):
        raise UsageError(f'"{name}" is not a path inside the run')
    return path


def run_and_file(session: Session, run: str, file: str | None) -> tuple[Located, str | None]:
    """Without FILE, RUN may be the path of a file, also of one that has gone."""
    path = real_path(absolute(run))
    if file is None and (owner := run_with_versions_of(session, path)):
        return owner, path
    located = locate(session, run)
    is_file = file is None and "/" in run and os.path.isfile(path) and is_within(path, located.path)
    return located, path if is_file else file


def by_file(session: Session, located: Located, name: str | None) -> dict[str, list[Version]]:
    """The versions of every file, or of this one, which has to have some."""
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
    if files and os.path.lexists(f"{located.path}/{path}"):
        hint = "only Markdown and state files get them, from `runclerk sync` or a daemon"
    raise RunclerkError(f'{located.run.name} has no versions of "{name}"; {hint}')


def numbered(kept: Sequence[Version], number: int) -> Version:
    found = next((version for version in kept if version.number == number), None)
    if found:
        return found
    first = kept[0].number
    last = kept[-1].number
    have = f"only version {last}" if first == last else f"versions {first} to {last}"
    raise RunclerkError(f"there is no version {number} of {kept[0].file}; the history has {have}")


def version_before(kept: Sequence[Version], current: bytes | None) -> Version | None:
    """The last version that is not what is there now. runclerk's own cleaning does not count as a step."""
    if current is None or hashlib.sha256(current).digest() != kept[-1].sha:
        return kept[-1]
    steps = 2 if kept[-1].author == "cleaning" and len(kept) > 2 else 1
    return kept[-1 - steps] if len(kept) > steps else None


def content_of(session: Session, version: Version) -> bytes:
    with session.environment.history.reading() as database:
        data = texts.read(database, version.sha)
    if data is None:
        raise RunclerkError(
            f"version {version.number} of {version.file} is damaged in the history; try another"
        )
    return data


def on_disk(located: Located, file: str) -> bytes | None:
    try:
        with Folder.open(located.workspace.path) as top:
            content = top.read(joined(located.run.relative, file), NARRATIVE_LIMIT)
    except OSError as error:
        if error.errno in ABSENT:
            return None
        raise
    return content.data if content else None


def rows(session: Session, located: Located, name: str | None) -> list[dict[str, Any]]:
    path = name and file_in(located, name)
    if path and not os.path.lexists(f"{located.path}/{path}"):
        by_file(session, located, name)  # It says what is wrong with the name.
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
    (kept,) = by_file(session, located, name).values()
    return content_of(session, numbered(kept, number))


def forget(session: Session, located: Located, name: str | None) -> tuple[int, list[str]]:
    """How many versions were dropped, and the places where some of their text is still kept."""
    store = session.environment.history
    dropped = by_file(session, located, name)
    elsewhere = [store.set_aside] if store.damage_finding() else []
    if located.run.id is None:
        return 0, elsewhere
    count = trimming.forget(store, located.run.id, name and file_in(located, name))
    with store.reading() as database:
        shas = {version.sha for kept in dropped.values() for version in kept}
        return count, elsewhere + versions.runs_with(database, shas)


def diff(
    session: Session, located: Located, name: str | None, since: float | None, number: int | None
) -> Iterator[bytes]:
    """From an earlier version of each file to what is on disk now, in the form that `patch` reads."""
    for file, kept in sorted(by_file(session, located, name).items()):
        current = on_disk(located, file)
        if number is not None:
            old: Version | None = numbered(kept, number)
        elif since is not None:
            old = _as_of(kept, session.environment.clock() - since)
        elif (old := version_before(kept, current)) is None:
            continue
        names = f"a/{file}" if old else "/dev/null", "/dev/null" if current is None else f"b/{file}"
        notes = f"version {old.number}" if old else "", "" if current is None else "now"
        before, after = (
            io.BytesIO(data or b"").readlines()
            for data in (old and content_of(session, old), current)
        )
        old_name, new_name = map(os.fsencode, names)
        old_note, new_note = map(os.fsencode, notes)
        for line in difflib.diff_bytes(
            difflib.unified_diff, before, after, old_name, new_name, old_note, new_note
        ):
            yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"


def _as_of(kept: Sequence[Version], when: float) -> Version | None:
    """None if the file was not there. Where the versions of that time have expired, the oldest that is left."""
    old = next((version for version in reversed(kept) if version.time <= when), None)
    if old is None:
        return kept[0] if kept[0].number > 1 else None
    return None if old is kept[-1] and old.ended and old.ended < when else old

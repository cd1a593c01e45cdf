"""Reads the texts that only the history has, for `grep --history` and for `doctor`."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import Any

from runclerk.commands.grep import Query, grep, row_of, runs_under
from runclerk.commands.history.stored_runs import locate, stored_under, versions_of
from runclerk.commands.session import Session
from runclerk.history.located import Located
from runclerk.history.store import texts
from runclerk.history.store.versions import Version
from runclerk.model.line_context import with_context
from runclerk.schemas.errors import RunclerkError
from runclerk.storage import decoding


def files_under(session: Session, root: str | None) -> Iterator[tuple[Located, list[Version]]]:
    """Yield each file's versions, the newest first, with its run."""
    for located in stored_under(session, root):
        stored = sorted(versions_of(session, located), key=lambda each: (each.file, -each.number))
        for _, of_file in groupby(stored, lambda each: each.file):
            yield located, list(of_file)


def distinct_texts(
    session: Session, stored: list[Version], current: bytes
) -> Iterator[tuple[Version, bytes]]:
    """Yield a file's versions with their texts, apart from those that a later text begins with."""
    seen = set()
    for later, version in zip([None, *stored], stored, strict=False):
        if version.sha in seen:
            continue
        seen.add(version.sha)
        if later is None and texts.is_extended(version.sha, version.size, current):
            continue
        with session.environment.history.reading() as database:
            if later and texts.is_stored_as_append(database, later.sha, version.sha, version.size):
                continue
            data = texts.read(database, version.sha)
        if data:
            yield version, data


def grep_with_history(
    session: Session, root: str | None, query: Query, on_error: Callable[[str], None]
) -> Iterator[dict[str, Any]]:
    """Yield the matches on disk, and then those in the history."""
    if root and not os.path.lexists(os.path.expanduser(root)):
        with suppress(RunclerkError):
            root = locate(session, root).path
    # Where there is a history, it is no error that all else has gone.
    if not stored_under(session, root):
        runs = runs_under(session, root, on_error)
    elif root and not os.path.lexists(root):
        runs = []
    else:
        runs = runs_under(session, root, lambda message: None)
        for finding in session.unsearched():
            on_error(f"{finding.path}: {finding.message}")
    yield from grep(runs, query, on_error)
    yield from _matches(session, root, query)


def _matches(session: Session, root: str | None, query: Query) -> Iterator[dict[str, Any]]:
    """Yield each matching line that its file no longer has, in the newest version with it."""
    for located, stored in files_under(session, root):
        file = stored[0].file
        where = {
            **located.facts(),
            "workspace": located.workspace.path,
            "file": file,
        }
        current = located.if_readable(file) or b""
        seen = {text for _, text in query.search.matches(decoding.narrowed([current]))}
        for version, data in distinct_texts(session, stored, current):
            if query.first_only and seen:
                break
            read = partial(decoding.narrowed, [data])
            new = [match for match in query.search.matches(read()) if match[1] not in seen]
            seen.update(text for _, text in new)
            wanted = (new[:1], 0) if query.first_only else (new, query.context)
            for line in with_context(*wanted, read):
                yield row_of({**where, "version": version.number}, line)

"""The rows of the history: workspaces, their runs, and the versions of each run's files."""

import os
from collections.abc import Collection, Iterable, Sequence
from sqlite3 import Connection
from typing import Any, Literal, NamedTuple

from runclerk.history.store import schema, texts
from runclerk.storage.folder import CTIME_NS, INODE, MTIME_NS, SIZE, Stamp

NO_TEXT = b""
SINGLE_FILE = "0 file "
"""Begins the identity of a run that is a single file."""
Author = Literal["", "added", "cleaning", "restore", "git", "checkout"]
"""Who wrote a version. The first two are anyone else, and `added` is a new file of a known run.

Git's version is `git` if it lost most of the text before it, and otherwise `checkout`.
"""


class Version(NamedTuple):
    """One version of one file in a run."""

    file: str
    number: int
    time: float
    size: int
    sha: bytes
    """`NO_TEXT` in a last version whose text was dropped for room."""
    mode: int
    stamp: str
    """The file need not be read again while it has this stamp."""
    author: Author = ""
    ended: float | None = None
    """When it was replaced or deleted. `history_keep` counts from then."""
    overwrote: int | None = None
    """The earlier version whose text is still missing from this one, until someone accepts that."""
    overwrote_at: float | None = None


class StoredRun(NamedTuple):
    """A run as the history knows it."""

    id: int | None
    address: str
    """The workspace's path, with the layout's name where two layouts may share a folder."""
    relative: str
    name: str
    identity: str
    status: str
    title: str

    @property
    def is_file(self) -> bool:
        return self.identity.startswith(SINGLE_FILE)

    @property
    def short_name(self) -> str:
        """Its id, as `runs` gives it. That of a single file has no ending."""
        return os.path.splitext(self.name)[0] if self.is_file else self.name


def path_of_file(run: str, file: str) -> str:
    """Return where one of a run's files is, given the run's path. The run may be that file."""
    is_itself = os.path.basename(run) == file and not os.path.isdir(run)
    return run if is_itself else f"{run}/{file}"


class NewVersion(NamedTuple):
    """A version to store, with its bytes and the version that it follows."""

    version: Version
    data: bytes
    before: Version | None


class Update(NamedTuple):
    """What one pass has for the history of one run."""

    run: StoredRun
    added: Sequence[NewVersion] = ()
    revised: Sequence[Version] = ()
    """Last versions with the same bytes as before, and a new stamp, mode, end or finding."""
    other_files: Sequence[str] | None = None
    """The run's files that get no versions, if they have changed."""


_MOST_NAMED = 500
_VERSIONS = f"SELECT {', '.join(Version._fields)} FROM versions"
_HAS_FILES = "EXISTS (SELECT 1 FROM usage WHERE run = id AND kind = 'present')"
_END = f"UPDATE versions SET ended = ? WHERE {schema.PRESENT}"
_PUT_LAST = (
    f"INSERT OR REPLACE INTO versions VALUES (?, 1, {', '.join('?' * len(Version._fields))})"
)


def stamp_text(stamp: Stamp) -> str:
    """Return a file's stamp as a version stores it."""
    return f"{stamp[SIZE]} {stamp[MTIME_NS]} {stamp[CTIME_NS]} {stamp[INODE]}"


def _bytes(text: str) -> bytes:
    """Encode text for storage, surrogates included.

    Names need not be UTF-8, and a title read from JSON may hold any surrogate.
    """
    return text.encode(errors="surrogatepass")


def _text(data: bytes) -> str:
    return data.decode(errors="surrogatepass")


def _versions(database: Connection, where: str, *values: object) -> list[Version]:
    rows = database.execute(f"{_VERSIONS} WHERE {where}", values)
    return [Version(os.fsdecode(row[0]), *row[1:]) for row in rows]


def last_versions(
    database: Connection, run: int, files: Collection[str] | None = None
) -> dict[str, Version]:
    """Return the last version of each of a run's files, by file.

    With `files`, the result may be limited to those and to the files that have a finding.
    """
    if files is not None and len(files) >= _MOST_NAMED:
        files = None
    some = "" if files is None else f" AND (overwrote OR file IN ({', '.join('?' * len(files))}))"
    found = _versions(
        database, f"run = ? AND is_last = 1{some}", run, *map(os.fsencode, files or ())
    )
    return {version.file: version for version in found}


def all_versions(database: Connection, run: int) -> list[Version]:
    """Return all of a run's versions that have their text, oldest first."""
    return _versions(database, "run = ? AND sha != x'' ORDER BY time, file, number", run)


def version_of(database: Connection, run: int, file: str, number: int) -> Version | None:
    where = "run = ? AND is_last IN (0, 1) AND file = ? AND number = ? AND sha != x''"
    return next(iter(_versions(database, where, run, os.fsencode(file), number)), None)


def _run(row: Sequence[Any]) -> StoredRun:
    return StoredRun._make((row[0], *map(os.fsdecode, row[1:4]), *map(_text, row[4:])))


def runs_like(database: Connection, run: StoredRun, names: Collection[str]) -> list[StoredRun]:
    """Return the stored runs that may be this one.

    They are the runs with its folder's identity, in any workspace, and the runs in its workspace
    that are at its place or have one of these names.
    """
    query = f"""
        SELECT * FROM runs WHERE identity = ?1
        UNION ALL SELECT * FROM runs WHERE address = ?2 AND relative = ?3
        UNION ALL SELECT * FROM runs WHERE +address = ?2\
 AND name IN ({", ".join("?" * len(names))})"""
    values = _bytes(run.identity), *map(os.fsencode, (run.address, run.relative, *names))
    return [_run(row) for row in database.execute(query, values)]


def all_runs(database: Connection) -> list[StoredRun]:
    query = "SELECT runs.* FROM runs JOIN workspaces USING (address) ORDER BY address, relative"
    return [_run(row) for row in database.execute(query)]


def runs_with_files(database: Connection, address: str) -> list[StoredRun]:
    """Return a workspace's runs that had files on disk at their last pass."""
    query = f"SELECT * FROM runs WHERE address = ? AND {_HAS_FILES}"
    return [_run(row) for row in database.execute(query, (os.fsencode(address),))]


def runs_with(database: Connection, sha: bytes) -> list[StoredRun]:
    """Return the runs that have a version with this digest."""
    query = (
        f"SELECT DISTINCT runs.* FROM versions JOIN runs ON id = run WHERE {schema.has_sha('?1')}"
    )
    return [_run(row) for row in database.execute(query, (sha,))]


def runs_that_lost_files(database: Connection, since: float) -> list[StoredRun]:
    """Return the runs in which a file was deleted after this time, and none is left."""
    query = f"""
        SELECT * FROM runs WHERE id IN (
            SELECT run FROM versions WHERE is_last = 1 AND ended IS NOT NULL AND ended > ?
        ) AND NOT {_HAS_FILES}"""
    return [_run(row) for row in database.execute(query, (since,))]


def other_files(database: Connection, run: int) -> list[str]:
    """Return the names of a run's files that get no versions."""
    row = database.execute("SELECT names FROM other_files WHERE run = ?", (run,)).fetchone()
    return os.fsdecode(row[0]).split("\0") if row and row[0] else []


def accept_overwrite(database: Connection, run: int, file: str) -> None:
    query = """
        UPDATE versions SET overwrote = NULL, overwrote_at = NULL
        WHERE run = ? AND is_last = 1 AND file = ?"""
    database.execute(query, (run, os.fsencode(file)))


def save(database: Connection, updates: Sequence[Update]) -> None:
    """Store the updates' runs, versions and texts."""
    first = {
        version.sha: data
        for update in updates
        for version, data, before in update.added
        if before is None
    }
    with texts.adding_first(database, first):
        for update in updates:
            _save_rows(database, update)


def _save_rows(database: Connection, update: Update) -> None:
    run = _save_run(database, update.run)
    for version, data, before in update.added:
        if before:
            texts.add(database, version.sha, data, before.sha, before.size)
            textless = "DELETE FROM versions WHERE run = ? AND is_last = 1 AND file = ? AND sha = ?"
            database.execute(textless, (run, os.fsencode(version.file), NO_TEXT))
            replaced = """
                UPDATE OR REPLACE versions SET is_last = 0, ended = ?, stamp = '', overwrote = NULL
                WHERE run = ? AND is_last = 1 AND file = ?"""
            database.execute(replaced, (before.ended, run, os.fsencode(version.file)))
    rows = ((run, os.fsencode(new.version.file), *new.version[1:]) for new in update.added)
    database.executemany(_PUT_LAST, rows)
    # Use UPDATE, since another process may have trimmed the row and its text.
    for version in update.revised:
        revised = """
            UPDATE versions SET mode = ?, stamp = ?, author = ?, ended = ?,\
 overwrote = ?, overwrote_at = ?
            WHERE run = ? AND is_last = 1 AND file = ?"""
        database.execute(revised, (*version[5:], run, os.fsencode(version.file)))
    if update.other_files is not None:
        names = os.fsencode("\0".join(update.other_files))
        database.execute("INSERT OR REPLACE INTO other_files VALUES (?, ?)", (run, names))


def _save_run(database: Connection, run: StoredRun) -> int:
    address, relative, name = map(os.fsencode, run[1:4])
    # A deleted run whose place this one has taken can still be restored, beside it.
    make_way = """
        UPDATE runs SET relative = CAST(relative || '.deleted-' || id AS BLOB)
        WHERE address = ? AND relative = ? AND id IS NOT ?"""
    database.execute(make_way, (address, relative, run.id))
    row = run.id, address, relative, name, *map(_bytes, run[4:])
    cursor = database.execute("INSERT OR REPLACE INTO runs VALUES (?, ?, ?, ?, ?, ?, ?)", row)
    return cursor.lastrowid or 0


def present_files(database: Connection, address: str, relative: str) -> list[tuple[int, str]]:
    """Return the run's id with each of its files whose last version has not ended."""
    query = (
        "SELECT run, file FROM runs JOIN versions ON run = id "
        f"WHERE address = ? AND relative = ? AND {schema.PRESENT}"
    )
    rows = database.execute(query, (os.fsencode(address), os.fsencode(relative)))
    return [(run, os.fsdecode(file)) for run, file in rows]


def end_files(database: Connection, files: Iterable[tuple[int, str]], now: float) -> None:
    """Mark the last versions of these files as ended. Each file comes with its run's id."""
    database.executemany(
        f"{_END} AND run = ? AND file = ?", ((now, run, os.fsencode(file)) for run, file in files)
    )


def end_workspace(database: Connection, address: str, now: float) -> None:
    """Mark all of a workspace's present versions as ended, and clear its token."""
    database.execute(
        f"{_END} AND run IN (SELECT id FROM runs WHERE address = ?)", (now, os.fsencode(address))
    )
    database.execute(
        "UPDATE workspaces SET token = NULL WHERE address = ?", (os.fsencode(address),)
    )


class StoredWorkspace(NamedTuple):
    """A workspace as the history knows it."""

    address: str
    path: str
    project: str
    layout: str
    keep: float
    token: str | None
    """New whenever the history has to look at every run again.

    None while the workspace is gone, or has its history turned off.
    """
    overflowed_at: float | None = None
    """When a file's last version was last dropped for room."""
    overflowed_max: int | None = None
    since: float = 0
    """When its history began; 0 if that is not known."""
    denied: int = 0
    """The mode bits of those whom its folder, or one above it in its project, keeps out."""

    @property
    def is_few_files(self) -> bool:
        """Whether it is one run of a few named files. Its address is then the first of them."""
        return self.address != self.path


def workspaces(database: Connection, address: str | None = None) -> list[StoredWorkspace]:
    """Return every stored workspace, or only the one with this address."""
    where, values = ("", ()) if address is None else ("WHERE address = ?", (os.fsencode(address),))
    rows = database.execute(f"SELECT * FROM workspaces {where}", values)
    return [StoredWorkspace._make((*map(os.fsdecode, row[:3]), *row[3:])) for row in rows]


def save_workspace(
    database: Connection, workspace: StoredWorkspace, *, if_absent: bool = False
) -> None:
    row = *map(os.fsencode, workspace[:3]), *workspace[3:]
    action = "IGNORE" if if_absent else "REPLACE"
    marks = ", ".join("?" * len(row))
    database.execute(f"INSERT OR {action} INTO workspaces VALUES ({marks})", row)

"""Files beside the database that hold the first versions of many files, end to end.

SQLite writes each byte twice, to its log and to the database, which would double the time of a
first `sync`. A bulk file is written once and never changed. It is on the disk before the rows that
point into it are committed, and is deleted only after the commit that dropped them is on the disk
too.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from sqlite3 import Connection

from runclerk.storage.flush import begin_flush, flush
from runclerk.storage.folder import Folder

_ENDING = ".bulk"
_BUFFER = 1 << 18


def _folder_of(database: Connection) -> str:
    (path,) = database.execute(
        "SELECT CAST(file AS BLOB) FROM pragma_database_list WHERE name = 'main'"
    ).fetchone()
    return os.path.dirname(os.fsdecode(path))


def _path_of(database: Connection, number: int) -> str:
    return f"{_folder_of(database)}/{number}{_ENDING}"


@contextmanager
def writing(database: Connection, texts: Sequence[bytes]) -> Iterator[int]:
    """Write the texts to a new bulk file, and yield its number.

    The disk writes it while the block adds rows, and has all of it when the block ends. The caller
    needs the write lock, or `unlisted` could take the file for a leftover.
    """
    # A number is never used again, so deleting a leftover needs no lock.
    number = int.from_bytes(os.urandom(7))
    path = _path_of(database, number)
    size = sum(map(len, texts))
    try:
        with open(
            os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb", _BUFFER
        ) as file:
            file.writelines(texts)
            file.flush()
            begin_flush(file.fileno())
            database.execute("INSERT INTO bulk_files VALUES (?, ?, ?)", (number, size, size))
            yield number
            flush(file.fileno())
    except OSError:
        delete([path])  # The disk may be full.
        raise
    with Folder.open(os.path.dirname(path)) as folder:
        flush(folder.descriptor)


def read(database: Connection, number: int, start: int = 0, size: int = -1) -> bytes:
    """Return part or all of a bulk file, or b"" if it has gone.

    Callers check a text against its digest.
    """
    with suppress(FileNotFoundError), open(_path_of(database, number), "rb") as file:
        file.seek(start)
        return file.read(size)
    return b""


def with_dropped_texts(database: Connection) -> list[int]:
    """Return the numbers of the bulk files that hold texts which have been dropped."""
    return [
        number for (number,) in database.execute("SELECT number FROM bulk_files WHERE used < size")
    ]


def unlisted(database: Connection) -> list[str]:
    """Return the paths of the bulk files that the database does not list.

    They were emptied, or their writer was stopped before its commit.
    """
    folder = _folder_of(database)
    names = {name for name in os.listdir(folder) if name.endswith(_ENDING)}
    names -= {
        f"{number}{_ENDING}" for (number,) in database.execute("SELECT number FROM bulk_files")
    }
    return [f"{folder}/{name}" for name in names]


def delete(paths: Sequence[str]) -> None:
    for path in paths:
        with suppress(FileNotFoundError):
            os.unlink(path)


def first_damaged(database: Connection) -> str | None:
    """Return the name of a bulk file that has gone or has the wrong size, if there is one."""
    with Folder.open(_folder_of(database)) as folder:
        for number, size in database.execute("SELECT number, size FROM bulk_files").fetchall():
            name = f"{number}{_ENDING}"
            status = folder.stat(name)
            if not status or status.st_size != size:
                return name
    return None

"""Opens the history's database, and turns whatever goes wrong with it into a finding."""

import errno
import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from runclerk.history.store import bulk_files
from runclerk.history.store.schema import HISTORY_VERSION, PAGE, PAGE_FORMAT, UPGRADES
from runclerk.schemas.errors import Finding, Problem
from runclerk.storage.state.app_paths import AppPaths
from runclerk.storage.state.sqlite_file import set_journal_mode
from runclerk.storage.system import locks

LOG_PAGES = 32
BULK_LOG_PAGES = 1024
"""How long the write-ahead log may grow.

Emptying it is the only time that the store waits for the disk.
"""
_LOCK_TIMEOUT = 10.0
_SETUP = """
PRAGMA fullfsync = ON;
PRAGMA cache_size = -512;
PRAGMA secure_delete = ON;
PRAGMA recursive_triggers = ON;
"""
_FOR_WRITING = """
PRAGMA wal_autocheckpoint = {}; PRAGMA journal_size_limit = {}; PRAGMA temp_store = MEMORY
"""
"""Each statement that sets off a trigger saves the pages that it changes, by default to a file."""
_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB")


class Database:
    """The history's database. Its methods raise `Problem`.

    Threads share one connection, and processes share the file.
    """

    def __init__(self, places: AppPaths) -> None:
        self._places = places
        self.folder = f"{places.state}/history"
        self.path = f"{self.folder}/history.sqlite3"
        self.set_aside = f"{self.folder}.damaged"
        self._connection: sqlite3.Connection | None = None
        self._inode = 0
        self._is_sound = False
        self._lock = threading.RLock()
        self._locked_out: tuple[float, Finding] | None = None
        """Until when to fail at once, and with which finding, after a wait for a lock timed out.

        Another process's lock then holds up one pass, and not each.
        """
        self.upkeep_rests_until = 0.0
        """The monotonic time before which the daemon does not go through the whole store again."""
        self.upkeep_left_to: str | None = None
        """The address of the workspace that has asked for a pass at that time."""

    def exists(self) -> bool:
        return os.path.exists(self.path)

    def close(self) -> None:
        """Close the connection, as is also needed before a fork. Later use reopens it."""
        with self._lock:
            if self._connection:
                with suppress(sqlite3.Error):
                    self._connection.close()
                self._connection = None

    @contextmanager
    def connected(self, *, renew: bool = False) -> Iterator[sqlite3.Connection]:
        """Yield the connection, to one thread at a time.

        With `renew`, a database that proves damaged is set aside, so that the next use begins a new
        one.
        """
        with self._guarded(renew):
            yield self._connect()

    @contextmanager
    def _guarded(self, renew: bool) -> Iterator[None]:
        """Let one thread at a time through, and raise Problem for whatever goes wrong."""
        with self._lock:
            if self._locked_out and time.monotonic() < self._locked_out[0]:
                raise Problem(*self._locked_out[1])
            try:
                yield
            except (sqlite3.Error, OSError, UnicodeDecodeError) as error:
                self.close()
                raise Problem(*self._finding_for(error, renew)) from None

    @contextmanager
    def reading(self, *, renew: bool = False) -> Iterator[sqlite3.Connection]:
        """Yield the connection with one consistent view of the database.

        Without `renew` this needs no room on the disk.
        """
        with self._guarded(renew), ExitStack() as stack:
            try:
                connection = self._connect()
            except sqlite3.Error as error:
                if renew or not _is_disk_full(error):
                    raise
                self.close()
                connection = stack.enter_context(closing(self._connect_without_room()))
            with connection:
                connection.execute("BEGIN")
                yield connection

    @contextmanager
    def writing(self, *, bulk: bool = False) -> Iterator[sqlite3.Connection]:
        """Yield the connection for a write that is all or nothing, whatever stops the process."""
        with self.connected(renew=True) as connection, connection:
            # Writing over a long log is cheaper than growing a new one.
            sizes = (BULK_LOG_PAGES, -1) if bulk else (LOG_PAGES, LOG_PAGES * PAGE)
            connection.executescript(_FOR_WRITING.format(*sizes))
            connection.execute("BEGIN IMMEDIATE")
            yield connection

    def check(self, *, renew: bool) -> None:
        """Read the whole database, to find damage where no pass has looked.

        A sound one is read only once in a process.
        """
        if self._is_sound or not self.exists():
            return
        with self.reading(renew=renew) as connection:
            verdict = connection.execute("PRAGMA quick_check(1)").fetchone()[0]
            if verdict == "ok":
                name = bulk_files.first_damaged(connection)
                if name:
                    verdict = f"{name} is missing or has the wrong size"
            if verdict != "ok":
                error = sqlite3.DatabaseError(verdict.splitlines()[-1])
                error.sqlite_errorname = "SQLITE_CORRUPT"
                raise error
        self._is_sound = True

    def _current_inode(self) -> int:
        try:
            return os.stat(self.path).st_ino
        except FileNotFoundError:
            return 0

    def _connect(self) -> sqlite3.Connection:
        if self._connection and self._current_inode() == self._inode:
            return self._connection
        self.close()
        if not self.exists():
            os.makedirs(self._places.in_state("history"), mode=0o700, exist_ok=True)
            with suppress(FileExistsError):  # SQLite gives its other files the same mode.
                os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))
        self._inode = self._current_inode()
        connection = sqlite3.connect(
            self.path, _LOCK_TIMEOUT, isolation_level=None, check_same_thread=False
        )
        self._connection = connection
        connection.executescript(_SETUP)
        if _version_of(connection) < HISTORY_VERSION:
            with locks.exclusive(self.folder):
                connection.executescript(PAGE_FORMAT)
                set_journal_mode(connection, self.path)
                for script in UPGRADES[_version_of(connection) :]:
                    connection.executescript(script)
        if _version_of(connection) != HISTORY_VERSION:
            self.close()
            fix = "Upgrade runclerk, or move this folder away to begin a new history."
            raise Problem("history-failed", self.folder, "a newer runclerk wrote this history", fix)
        set_journal_mode(connection, self.path)
        return connection

    def _connect_without_room(self) -> sqlite3.Connection:
        """Open a connection that shuts all others out, and so needs no file shared with them."""
        connection = sqlite3.connect(self.path, _LOCK_TIMEOUT, isolation_level=None)
        connection.execute("PRAGMA locking_mode = EXCLUSIVE")
        return connection

    def _finding_for(self, error: Exception, renew: bool) -> Finding:
        name = getattr(error, "sqlite_errorname", "")
        if (
            name.startswith(_DAMAGE)
            or isinstance(error, UnicodeDecodeError)
            or str(error).startswith("no such")
        ):
            with suppress(OSError):
                if renew:
                    self._set_aside()
            renewed = self.damage_finding() if renew else None
            return renewed or self.damaged(str(error))
        cause = getattr(error, "strerror", None) or error
        if _is_disk_full(error):
            fix = "Free some space there, or lower history_max; runclerk retries by itself."
            return Finding(
                "history-full", self.folder, "no versions are being stored: the disk is full", fix
            )
        fix = "Check this folder and its disk; runclerk retries by itself."
        finding = Finding("history-failed", self.folder, f"cannot use the history: {cause}", fix)
        if name.startswith("SQLITE_BUSY"):
            self._locked_out = time.monotonic() + _LOCK_TIMEOUT, finding
        return finding

    def damaged(self, cause: str) -> Finding:
        """Return the finding for a damaged history that is still in place."""
        fix = "`runclerk doctor --fix` sets it aside and begins a new one."
        return Finding("history-damaged", self.folder, f"the history is damaged: {cause}", fix)

    def damage_finding(self) -> Finding | None:
        """Return the finding for a damaged history that was set aside, if there is one."""
        if not os.path.isdir(self.set_aside):
            return None
        fix = "Move this folder elsewhere; sqlite3's .recover may save versions from it."
        return Finding(
            "history-damaged",
            self.set_aside,
            "the history was damaged, so a new one was begun",
            fix,
        )

    def _set_aside(self) -> None:
        """Move the damaged history aside, in place of any earlier one.

        Only the last one is kept, since each may be as large as `history_max`.
        """
        with locks.exclusive(self.folder):
            if self._current_inode() == self._inode:  # Or another process has done this already.
                if os.path.isdir(self.set_aside):
                    for name in os.listdir(self.set_aside):
                        os.unlink(f"{self.set_aside}/{name}")
                os.rename(self.folder, self.set_aside)


def _is_disk_full(error: Exception) -> bool:
    name = getattr(error, "sqlite_errorname", "")
    is_enospc = getattr(error, "errno", 0) == errno.ENOSPC
    return is_enospc or name in ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE")


def _version_of(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])

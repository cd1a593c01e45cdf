"""opencode keeps its conversations in SQLite. Only its log tells of a request for permission."""

import json
import os
import re
import sqlite3
import time
from contextlib import closing, suppress
from typing import Any
from urllib.parse import quote

from runclerk.agents.edits import Edits
from runclerk.agents.liveness import ProgramProcesses
from runclerk.agents.protocol import MOST_SESSIONS, RECENT, Session, Turn
from runclerk.agents.transcript import DAMAGE, LONGEST_ROW, seconds, tail

_SESSIONS = f"""
SELECT id, directory, title, time_created, time_updated, parent_id FROM session
WHERE time_updated > ? ORDER BY time_updated DESC LIMIT {MOST_SESSIONS}
"""
_LAST_MESSAGE = f"""
SELECT time_created, time_updated, substr(data, 1, {LONGEST_ROW}) FROM message
WHERE session_id = ? ORDER BY time_created DESC, id DESC LIMIT 1
"""
_LAST_CALLS = """
SELECT time_created, time_updated, json_extract(
    data, '$.tool', '$.state.status',
    '$.state.input.filePath', '$.state.input.command', '$.state.input.patchText'
) FROM (SELECT * FROM part WHERE session_id = ? ORDER BY rowid DESC LIMIT ?) WHERE json_valid(data)
"""
_FIRST_PARTS = 1000
_NEW_PARTS = 30
_EDIT_TOOLS = ("write", "edit", "multiedit")
_TIME_LIMIT = 1.0
_LOG_READ = 64 << 10
_REQUEST = re.compile(r"^timestamp=(\S+) \S+ (run=\w+) message=asking id=per_", re.MULTILINE)


def _stamp(path: str) -> tuple[int, int] | None:
    with suppress(OSError):
        status = os.stat(path)
        return status.st_size, status.st_mtime_ns
    return None


class Opencode:
    name = "opencode"
    label = "opencode"

    def __init__(self) -> None:
        data = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
        self.folder = f"{data}/opencode"
        self._database = f"{self.folder}/opencode.db"
        self._log = f"{self.folder}/log/opencode.log"
        self._stamps: object = None
        self._read: dict[str, tuple[int, Session, Edits]] = {}
        """By id: the session's `time_updated`, and what was read of it."""
        self._sessions: list[Session] = []
        self._processes = ProgramProcesses("opencode")

    def sessions(self, now: float) -> list[Session]:
        stamps = [*map(_stamp, (self._database, f"{self._database}-wal", self._log))]
        if stamps != self._stamps and os.path.isfile(self._database):
            with closing(self._connect(has_log_ahead=stamps[1] is not None)) as database:
                self._sessions = self._read_sessions(database, now)
            self._stamps = stamps
        return self._processes.pair(self._sessions, now)

    def _connect(self, *, has_log_ahead: bool) -> sqlite3.Connection:
        """Open the database so that SQLite makes and changes no file, as a plain reader would."""
        options = "mode=ro&readonly_shm=1" if has_log_ahead else "immutable=1"
        database = sqlite3.connect(f"file:{quote(self._database)}?{options}", timeout=0.1, uri=True)
        deadline = time.monotonic() + _TIME_LIMIT
        database.set_progress_handler(lambda: time.monotonic() > deadline, 100_000)
        return database

    def _read_sessions(self, database: sqlite3.Connection, now: float) -> list[Session]:
        """Return the conversations. One whose subagent waits for a person waits too."""
        earlier = self._read
        read = {}
        parents = {}
        log = tail(self._log, _LOG_READ).decode(errors="replace")
        for *row, parent in database.execute(_SESSIONS, [1000 * (now - RECENT)]).fetchall():
            id, updated = row[0], row[-1]
            known = earlier.get(id)
            parents[id] = parent
            if known and known[0] == updated and known[1].turn == "ended":
                read[id] = known
                continue
            with suppress(*DAMAGE):
                edits = known[2] if known else Edits()
                read[id] = updated, self._session(database, row, edits, log), edits
        self._read = read
        sessions = {id: session for id, (_, session, _) in read.items()}
        for id, child in list(sessions.items()):
            parent = sessions.get(parents[id])
            if parent and parent.turn == "working" and child.turn in ("question", "permission"):
                sessions[parent.id] = parent._replace(turn=child.turn, since=child.since)
        return [session for id, session in sessions.items() if not parents[id]]

    def _session(
        self, database: sqlite3.Connection, row: list[Any], edits: Edits, log: str
    ) -> Session:
        id, folder, title, created, updated = row
        asked_at, changed, message = database.execute(_LAST_MESSAGE, [id]).fetchone()
        turn: Turn = "ended" if _ends_turn(json.loads(message)) else "working"
        since = changed if turn == "ended" else asked_at
        count = _NEW_PARTS if edits.folder == folder else _FIRST_PARTS
        edits.folder = folder
        for began, touched, call in reversed(database.execute(_LAST_CALLS, [id, count]).fetchall()):
            tool, status, path, command, patch = json.loads(call)
            changed = max(changed, touched)
            edits.add(path if tool in _EDIT_TOOLS else None)
            edits.add_command(command)
            edits.add_patch(patch)
            if status == "running" and turn != "ended" and began >= asked_at:
                if tool == "question":
                    turn, since = "question", began
                elif _last_request(log, id) >= touched / 1000:
                    turn, since = "permission", began
        return Session(
            client=self.name,
            id=id,
            folder=folder,
            title=title,
            turn=turn,
            since=since / 1000,
            began=created / 1000,
            last_sign=max(updated, changed) / 1000,
            is_alive=False,
            pid=None,
            paths=edits.newest_first,
        )


def _ends_turn(message: dict[str, Any]) -> bool:
    is_complete = message["role"] == "assistant" and "completed" in message.get("time", ())
    return is_complete and ("error" in message or message.get("finish") != "tool-calls")


def _last_request(log: str, session: str) -> float:
    """Return when the session's process last asked for a permission, or 0.

    The answer is not logged, but the call's row is written again once it has been allowed.
    """
    processes = set(re.findall(rf"(run=\w+) [^\n]*session\.id={re.escape(session)}\b", log))
    requests = _REQUEST.findall(log)
    return max((seconds(when) for when, process in requests if process in processes), default=0)

"""Claude Code keeps a small file for each process, which says what that is doing."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from glob import escape, glob
from typing import Any

from runclerk.agents import liveness
from runclerk.agents.protocol import RECENT, Session, Turn
from runclerk.agents.recent_files import RecentFiles
from runclerk.agents.transcript import DAMAGE, LONGEST_ROW, Transcript, opened

_TURNS: dict[str, Turn] = {"busy": "working", "idle": "ended", "waiting": "question"}
_WAITS: dict[str, Turn] = {"permission prompt": "permission", "dialog open": "ended"}
"""A dialog is a menu that the user has opened, or a notice at the start."""
_EDIT_TOOLS = ("Write", "Edit", "MultiEdit", "NotebookEdit")
_LONGEST_FOLDER_NAME = 200
_MOST_SUBAGENTS = 10


class _Edits(Transcript):
    marks = (b'"tool_use"',)

    def take(self, row: Any) -> None:
        self.edits.folder = row.get("cwd", self.edits.folder)
        self.edits.timestamp = str(row.get("timestamp", self.edits.timestamp))
        for item in row["message"]["content"]:
            if item.get("name") in _EDIT_TOOLS:
                self.edits.add(item["input"].get("file_path") or item["input"].get("notebook_path"))
            elif item.get("name") == "Bash":
                self.edits.add_command(item["input"].get("command"))


class _Conversation(_Edits):
    """The main transcript. Each subagent has one of its own, whose edits count as this one's."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._files = RecentFiles(f"{path.removesuffix('.jsonl')}/subagents", r"agent-.*\.jsonl")
        self._subagents: dict[str, _Edits] = {}

    def update_subagents(self, now: float) -> None:
        paths = self._files.newest_first(now)[:_MOST_SUBAGENTS]
        self._subagents = {path: self._subagents.get(path) or _Edits(path) for path in paths}
        for subagent in self._subagents.values():
            subagent.edits = self.edits
            subagent.update()
            self.changed = max(self.changed, subagent.changed)


class Claude:
    name = "claude"
    label = "Claude Code"

    def __init__(self) -> None:
        self.folder = os.environ.get("CLAUDE_CONFIG_DIR") or os.path.expanduser("~/.claude")
        self._transcripts: dict[str, _Conversation] = {}

    def sessions(self, now: float) -> Iterator[Session]:
        folder = f"{self.folder}/sessions"
        earlier = self._transcripts
        self._transcripts = {}
        # A key file lies beside each of these, and is never opened.
        for name in (name for name in os.listdir(folder) if name.endswith(".json")):
            with suppress(*DAMAGE), opened(f"{folder}/{name}") as file:
                session = self._session(json.loads(file.read(LONGEST_ROW)))
                if session and (session.is_alive or now - session.last_sign < RECENT):
                    yield self._with_edits(session, earlier.get(session.id), now)

    def _session(self, fields: dict[str, Any]) -> Session | None:
        """Return what a process's file says, or None for a process in another container."""
        if not _is_own_domain(fields.get("pidDomain") or ""):
            return None
        turn = _TURNS[fields["status"]]
        if turn == "question":
            turn = _WAITS.get(fields.get("waitingFor", ""), turn)
        pid = int(fields["pid"])
        since = fields["statusUpdatedAt"] / 1000
        return Session(
            client=self.name,
            id=fields["sessionId"],
            folder=fields["cwd"],
            title=fields.get("name") or "",
            turn=turn,
            since=since,
            began=fields.get("startedAt", 1000 * since) / 1000,
            last_sign=since,
            is_alive=liveness.is_running(pid, str(fields.get("procStart", "")), since),
            pid=pid,
            paths=(),
        )

    def _with_edits(
        self, session: Session, transcript: _Conversation | None, now: float
    ) -> Session:
        if not (transcript and transcript.changed):
            transcript = _Conversation(self._transcript_path(session))
            transcript.edits.folder = session.folder
            transcript.look_further_back()
        self._transcripts[session.id] = transcript
        transcript.update()
        transcript.update_subagents(now)
        last_sign = max(session.last_sign, transcript.changed)
        return session._replace(paths=transcript.edits.newest_first, last_sign=last_sign)

    def _transcript_path(self, session: Session) -> str:
        """Return where the transcript is. It stays where it began if the agent changes folder."""
        project = re.sub(r"[^A-Za-z0-9]", "-", session.folder)
        path = f"{self.folder}/projects/{project}/{session.id}.jsonl"
        is_unused = session.turn == "ended" and len(project) <= _LONGEST_FOLDER_NAME
        if is_unused or os.path.exists(path):
            return path
        return min(
            glob(f"{escape(self.folder)}/projects/*/{escape(session.id)}.jsonl"), default=path
        )


def _is_own_domain(domain: str) -> bool:
    """Return whether pids mean here what they do in this domain."""
    namespace = re.search(r"pid:\[\d+\]", domain)
    return not namespace or namespace[0] == os.readlink("/proc/self/ns/pid")

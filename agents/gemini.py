"""Gemini CLI writes a transcript for each conversation, and repeats a message as it changes."""

import os
from typing import Any

from runclerk.agents.liveness import ProgramProcesses
from runclerk.agents.protocol import MOST_SESSIONS, Session, Turn
from runclerk.agents.recent_files import RecentFiles
from runclerk.agents.transcript import Transcript, seconds, tail

_EDIT_TOOLS = ("write_file", "replace")
_NOT_PROMPTS = ("<session_context>", "/")


class _Chat(Transcript):
    marks = (b'"type"', b'"summary"')
    id = ""
    title = ""

    def take_first(self, row: Any) -> None:
        self.id = row["sessionId"]
        self.began = seconds(row["startTime"])
        project = os.path.dirname(os.path.dirname(self.path))
        self.edits.folder = os.fsdecode(tail(f"{project}/.project_root", 4096)).strip()

    def take(self, row: Any) -> None:
        if "$set" in row:
            self.title = row["$set"].get("summary", self.title)
            return
        for call in row.get("toolCalls", ()):
            if call["name"] in _EDIT_TOOLS:
                self.edits.add(call["args"].get("file_path"))
            elif call["name"] == "run_shell_command":
                self.edits.add_command(call["args"].get("command"))
        self.enter(self._turn_after(row), row.get("timestamp"))

    def _turn_after(self, row: Any) -> Turn:
        calls = [(call["name"], call.get("status")) for call in row.get("toolCalls", ())]
        content = row.get("content")
        match row["type"]:
            case "user" if _is_prompt(content):
                return "working"
            case "gemini" if ("ask_user", "scheduled") in calls:
                return "question"
            case "gemini" if calls:
                return "ended" if all(status == "cancelled" for _, status in calls) else "working"
            case "gemini":  # It is first written empty, and then again with its calls.
                return "ended" if content else "working"
            case "info" if "cancelled" in str(content):
                return "ended"
            case "error":
                return "ended"
        return self.turn


def _is_prompt(content: Any) -> bool:
    """Return whether a user's message is one that the model will answer."""
    texts = [content] if isinstance(content, str) else [part.get("text") for part in content]
    return any(text and not text.startswith(_NOT_PROMPTS) for text in texts)


class Gemini:
    name = "gemini"
    label = "Gemini CLI"

    def __init__(self) -> None:
        home = os.environ.get("GEMINI_CLI_HOME") or os.path.expanduser("~")
        self.folder = f"{home}/.gemini/tmp"
        self._files = RecentFiles(self.folder, ".*", "chats", r"session-.*\.jsonl")
        self._chats: dict[str, _Chat] = {}
        self._has_read = False
        self._alive: set[str] = set()
        self._processes = ProgramProcesses("gemini")

    def sessions(self, now: float) -> list[Session]:
        # A new process may have resumed a chat in any project. The first call scans anyway.
        if self._has_read and self._processes.has_newcomer(now):
            self._files.scan_soon()
        self._has_read = True
        paths = self._files.newest_first(now)[:MOST_SESSIONS]
        self._chats = {path: self._chats.get(path) or _Chat(path) for path in paths}
        for chat in self._chats.values():
            chat.update()
            if chat.turn != "ended" or not chat.since or chat.id in self._alive:
                chat.look_further_back()
        sessions = [self._session(chat) for chat in self._chats.values() if chat.is_known]
        sessions = self._processes.pair(sessions, now)
        self._alive = {session.id for session in sessions if session.is_alive}
        return sessions

    def _session(self, chat: _Chat) -> Session:
        return Session(
            client=self.name,
            id=chat.id,
            folder=chat.edits.folder,
            title=chat.title,
            turn=chat.turn,
            since=chat.since or chat.began,
            began=chat.began,
            last_sign=chat.changed,
            is_alive=False,
            pid=None,
            paths=chat.edits.newest_first,
        )

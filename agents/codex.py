"""Codex writes a transcript for each conversation, and holds a lock while it has one open."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from runclerk.agents import liveness
from runclerk.agents.protocol import MOST_SESSIONS, Session
from runclerk.agents.recent_files import RecentFiles
from runclerk.agents.transcript import DAMAGE, Transcript, seconds, tail

_CHECK_LOCKS_EVERY = 3.0
_TITLES_READ = 128 << 10
_MARKS = (b'"task_', b'"turn_aborted"', b'"FileChange"', b'"function_call"')


class _Rollout(Transcript):
    marks: tuple[bytes, ...] = _MARKS
    id = ""
    is_subagent = False
    _question = ""

    def take_first(self, row: Any) -> None:
        meta = {row["type"]: row["payload"]}["session_meta"]
        self.id = meta.get("id") or self.path.removesuffix(".jsonl")[-36:]
        self.edits.folder = meta["cwd"]
        self.began = seconds(meta.get("timestamp") or row["timestamp"])
        self.is_subagent = isinstance(meta.get("source"), dict)

    def skip_rows(self) -> None:
        """Assume a turn. One that has ended says so in the last rows."""
        self.enter("working", None)

    def take(self, row: Any) -> None:
        payload = row["payload"]
        when = row.get("timestamp")
        match payload["type"]:
            case "task_started":
                self.enter("working", when)
            case "task_complete" | "turn_aborted":
                self.enter("ended", when)
            case "item_completed":
                for path in payload["item"]["changes"]:
                    self.edits.add(path)
            case "function_call" if payload["name"] == "request_user_input":
                self._question = payload["call_id"]
                self.enter("question", when)
            case "function_call":
                self.edits.add_command(json.loads(payload["arguments"]).get("cmd"))
            case "function_call_output" if payload["call_id"] == self._question:
                self.enter("working", when)
        # Outputs are many and large, so they are parsed only while one may be the answer.
        self.marks = (*_MARKS, b'"function_call_output"') if self.turn == "question" else _MARKS


class Codex:
    name = "codex"
    label = "Codex"

    def __init__(self) -> None:
        self.folder = os.environ.get("CODEX_HOME") or os.path.expanduser("~/.codex")
        levels = (r"\d+", r"\d+", r"\d+", r"rollout-.*\.jsonl")
        self._files = RecentFiles(f"{self.folder}/sessions", *levels)
        self._rollouts: dict[str, _Rollout] = {}
        self._locks: list[str] = []
        self._holders: dict[str, int | None] = {}
        self._locks_checked_at = 0.0
        self._titles: tuple[int, dict[str, str]] = 0, {}

    def sessions(self, now: float) -> Iterator[Session]:
        self._check_locks(now)
        recent = self._files.newest_first(now)
        paths = recent[:MOST_SESSIONS]
        missing = tuple(f"{id}.jsonl" for id in self._holders if id not in "".join(paths))
        if missing:
            paths += [path for path in recent if path.endswith(missing)]
        self._rollouts = {path: self._rollouts.get(path) or _Rollout(path) for path in paths}
        titles = self._read_titles()
        for rollout in self._rollouts.values():
            rollout.update()
            is_alive = rollout.id in self._holders
            if is_alive or rollout.turn != "ended":
                rollout.look_further_back()
            # A subagent is closed in the middle of its turn when its parent is done with it.
            if rollout.is_known and (is_alive or not rollout.is_subagent):
                yield Session(
                    client=self.name,
                    id=rollout.id,
                    folder=rollout.edits.folder,
                    title=titles.get(rollout.id, ""),
                    turn=rollout.turn,
                    since=rollout.since or rollout.began,
                    began=rollout.began,
                    last_sign=rollout.changed,
                    is_alive=is_alive,
                    pid=self._holders.get(rollout.id),
                    paths=rollout.edits.newest_first,
                )

    def _check_locks(self, now: float) -> None:
        """Find the open conversations. Raise for a version of Codex that has no such locks."""
        folder = f"{self.folder}/thread-writer-locks"
        locks = [f"{folder}/{name}" for name in os.listdir(folder) if not name.startswith(".")]
        is_due = abs(now - self._locks_checked_at) > _CHECK_LOCKS_EVERY
        if locks == self._locks and not (locks and is_due):
            return
        holders = {
            os.path.basename(path).removesuffix(".lock"): pid
            for path, pid in liveness.lock_holders(locks).items()
        }
        if holders.keys() - self._holders.keys():
            self._files.scan_soon()  # An old conversation may have been resumed.
        self._holders = holders
        self._locks = locks
        self._locks_checked_at = now

    def _read_titles(self) -> dict[str, str]:
        path = f"{self.folder}/session_index.jsonl"
        with suppress(OSError):
            stamp = os.stat(path).st_mtime_ns
            if stamp != self._titles[0]:
                self._titles = stamp, {}
                for line in tail(path, _TITLES_READ).splitlines():
                    with suppress(*DAMAGE):
                        row = json.loads(line)
                        self._titles[1][row["id"]] = row["thread_name"]
        return self._titles[1]

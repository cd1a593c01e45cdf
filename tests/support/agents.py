"""Stand-ins for the agent clients: a real process each, and files in the shape of the real ones."""

import fcntl
import json
import os
import re
import sqlite3
import subprocess
import time
import uuid
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from support import append, write
from support.disk import save_by_rename

TITLE = "Mend the weir"


def _now():
    return datetime.now(UTC).isoformat().replace("+00:00", "Z")


class _Agent:
    """Begins idle. `exit` ends it cleanly, and `kill` does not."""

    shows_permission = False

    def __init__(self, home, folder):
        self.home = home
        self.folder = folder
        self.id = str(uuid.uuid4())
        self.process = self._start()
        self._set_up()

    def _start(self, **options):
        return subprocess.Popen([self.name, "600"], executable="sleep", cwd=self.folder, **options)

    def _log(self, row):
        self.transcript.parent.mkdir(parents=True, exist_ok=True)
        append(self.transcript, json.dumps(row) + "\n")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def exit(self):
        self.kill()


class Claude(_Agent):
    name = "claude"
    shows_permission = True

    def _set_up(self):
        project = re.sub(r"\W|_", "-", str(self.folder))
        self.transcript = self.home / f".claude/projects/{project}/{self.id}.jsonl"
        self.file = write(self.home / f".claude/sessions/{self.process.pid}.json")
        self.fields = {
            "pid": self.process.pid,
            "procStart": Path(f"/proc/{self.process.pid}/stat").read_text().split()[21],
            "pidDomain": f"linux:0:{os.readlink('/proc/self/ns/pid')}",
            "sessionId": self.id,
            "cwd": str(self.folder),
            "name": TITLE,
            "startedAt": 1000 * time.time(),
        }
        self.end_turn()

    def say(self, **fields):
        self.fields |= {"statusUpdatedAt": 1000 * time.time(), **fields}
        save_by_rename(self.file, json.dumps(self.fields).encode())

    def _call(self, tool, **arguments):
        item = {"type": "tool_use", "name": tool, "input": arguments}
        self._log({"type": "assistant", "message": {"content": [item]}, "timestamp": _now()})

    def edit_by_subagent(self, path):
        main = self.transcript
        self.transcript = main.with_suffix("") / "subagents/agent-a1.jsonl"
        self.edit(path)
        self.transcript = main

    def begin_turn(self):
        self.say(status="busy")

    def edit(self, path):
        self._call("Edit", file_path=str(path))

    def read(self, path):
        self._call("Read", file_path=str(path))

    def shell(self, command):
        self._call("Bash", command=command)

    def ask(self):
        self.say(status="waiting", waitingFor="input needed")

    def ask_permission(self):
        self.say(status="waiting", waitingFor="permission prompt")

    def get_answer(self):
        self.begin_turn()

    def end_turn(self):
        self.say(status="idle")

    def exit(self):
        self.file.unlink()
        self.kill()


class Codex(_Agent):
    name = "codex"

    def _start(self):
        with open(write(self.home / f".codex/thread-writer-locks/{self.id}.lock")) as lock:
            take = lambda: fcntl.flock(lock, fcntl.LOCK_EX)  # noqa: E731
            return super()._start(pass_fds=[lock.fileno()], preexec_fn=take)

    def _set_up(self):
        self.transcript = self.home / f".codex/sessions/2026/01/02/rollout-T-{self.id}.jsonl"
        meta = {"id": self.id, "cwd": str(self.folder)}
        self._log({"timestamp": _now(), "type": "session_meta", "payload": meta})
        title = json.dumps({"id": self.id, "thread_name": TITLE})
        append(self.home / ".codex/session_index.jsonl", title + "\n")

    def _event(self, kind, **fields):
        self._log({"timestamp": _now(), "type": "event_msg", "payload": {"type": kind, **fields}})

    def begin_turn(self):
        self._event("task_started")

    def edit(self, path):
        self._event("item_completed", item={"type": "FileChange", "changes": {str(path): {}}})

    def read(self, path):
        self.shell(f"cat {path}")

    def shell(self, command):
        self._event("function_call", name="exec_command", arguments=json.dumps({"cmd": command}))

    def ask(self):
        self._event("function_call", name="request_user_input", call_id="one")

    def get_answer(self):
        self._event("function_call_output", call_id="one")

    def end_turn(self):
        self._event("task_complete")


class Gemini(_Agent):
    name = "gemini"

    def _set_up(self):
        project = self.home / ".gemini/tmp" / self.folder.name
        write(project / ".project_root", str(self.folder))
        self.transcript = project / f"chats/session-T-{self.id[:8]}.jsonl"
        self._log({"sessionId": self.id, "startTime": _now()})
        self._message("user", content=[{"text": "<session_context>"}])
        self._log({"$set": {"summary": TITLE}})

    def _message(self, kind, **fields):
        self._log({"timestamp": _now(), "type": kind, "content": "", **fields})

    def _call(self, tool, status="success", **arguments):
        self._message("gemini", toolCalls=[{"name": tool, "args": arguments, "status": status}])

    def begin_turn(self):
        self._message("user", content=[{"text": "Go on"}])

    def edit(self, path):
        self._call("replace", file_path=str(path))

    def read(self, path):
        self._call("read_file", file_path=str(path))

    def shell(self, command):
        self._call("run_shell_command", command=command)

    def ask(self):
        self._call("ask_user", "scheduled")

    def get_answer(self):
        self._call("ask_user")

    def end_turn(self):
        self._message("gemini", content="Done.")


class Opencode(_Agent):
    name = "opencode"
    shows_permission = True
    _TIMES = "time_created INTEGER, time_updated INTEGER"
    _TABLES = f"""
        PRAGMA journal_mode = WAL;
        CREATE TABLE IF NOT EXISTS session (id, directory, title, parent_id, {_TIMES});
        CREATE TABLE IF NOT EXISTS message (id, session_id, data, {_TIMES});
        CREATE TABLE IF NOT EXISTS part (id, session_id, data, {_TIMES});
        CREATE INDEX IF NOT EXISTS parts ON part (session_id);
    """

    def _set_up(self):
        self.transcript = self.home / ".local/share/opencode/opencode.db"
        self._own_log = self.transcript.parent / "log/opencode.log"
        self._own_log.parent.mkdir(parents=True, exist_ok=True)
        self._add("session", self.id, str(self.folder), TITLE, None)
        self.end_turn()

    def _add(self, table, *values):
        now = int(1000 * time.time())
        with closing(sqlite3.connect(self.transcript)) as database, database:
            database.executescript(self._TABLES)
            marks = ", ".join("?" * (len(values) + 2))
            database.execute(f"INSERT INTO {table} VALUES ({marks})", [*values, now, now])
            database.execute("UPDATE session SET time_updated = ? WHERE id = ?", [now, self.id])

    def _row(self, table, **data):
        self._add(table, time.time_ns(), self.id, json.dumps(data))

    def _call(self, tool, status="completed", **arguments):
        self._row("part", type="tool", tool=tool, state={"status": status, "input": arguments})

    def begin_turn(self):
        self._row("message", role="assistant", time={"created": 1})

    def edit(self, path):
        self._call("edit", filePath=str(path))

    def read(self, path):
        self._call("read", filePath=str(path))

    def shell(self, command):
        self._call("bash", command=command)

    def ask(self):
        self._call("question", "running")

    def ask_permission(self):
        self._call("bash", "running", command="make")
        start = f"timestamp={_now()} level=INFO run={self.id[:8]}"
        append(self._own_log, f"{start} message=process session.id={self.id}\n")
        append(self._own_log, f"{start} message=asking id=per_1 permission=bash\n")

    def get_answer(self):
        with closing(sqlite3.connect(self.transcript)) as database, database:
            database.execute(
                "UPDATE part SET time_updated = time_updated + 1000, "
                """data = replace(data, '"question"', '"answered"')"""
            )

    def end_turn(self):
        self._row("message", role="assistant", time={"completed": 1}, finish="stop")


KINDS = (Claude, Codex, Gemini, Opencode)

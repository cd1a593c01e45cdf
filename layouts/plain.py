"""Any folder of runs, with an optional run.json or DONE file in each."""

import os
import re
import unicodedata
from contextlib import suppress
from typing import Any

from runclerk.layouts.base import Layout, Look, set_fields
from runclerk.model.context import PassContext, RunContext
from runclerk.model.run import Run
from runclerk.model.state import Life, RunState, words
from runclerk.schemas.errors import Busy
from runclerk.schemas.text import timestamp
from runclerk.storage import deletion, documents, moves, replace
from runclerk.storage.folder import Folder, changed_at, joined
from runclerk.storage.listing import SIDECAR

FINISHED = frozenset({
    "completed", "complete", "done", "finished", "passed", "success", "succeeded",
    "failed", "error", "abandoned", "cancelled", "canceled", "timeout", "archived",
    "aborted", "killed", "stopped", "timed_out", "failure", "errored", "terminated", "crashed",
})  # fmt: skip
ACTIVE = frozenset({"running", "active", "in_progress", "pending", "paused", "blocked"})
_SPELLINGS = {word.replace("_", ""): word for word in (*FINISHED, *ACTIVE)}
_CONTAINERS = (".", "tasks", "active", "completed")
_PROJECT_FILES = frozenset({
    ".git", ".hg", ".svn", "pyproject.toml", "setup.py", "package.json", "Cargo.toml", "go.mod", "pom.xml",
    "build.gradle", "build.gradle.kts", "Gemfile", "composer.json", "CMakeLists.txt", "mix.exs", "Package.swift",
})  # fmt: skip
_STATE, _MARKER = "run.json", "DONE"


def status_word(value: object) -> str:
    """` In-Progress. `, `InProgress` and `in_progress` are the same word."""
    word = re.sub(r"[\s-]+", "_", unicodedata.normalize("NFKC", words(value)).lower().rstrip(".。"))
    return _SPELLINGS.get(word.replace("_", ""), word)


def remove_marker(run: RunContext, marker: str) -> None:
    """Take away a file that marks a run as finished. If it holds text, or may yet, it stays under another name."""
    seen = deletion.look(run.folder, marker)
    if not any(status.st_size for status in seen.statuses()):
        with suppress(Busy):  # `command > DONE` is empty until the command prints.
            deletion.delete(run.site, seen)
            return
    moves.move(run.folder, marker, f"{marker}.until-{timestamp(run.now).replace(':', '')}")


def _keys(document: dict[str, Any]) -> dict[str, str]:
    return {key.strip().lower(): key for key in document}


class Plain(Layout):
    name = "plain"
    state_files = (_STATE, _MARKER)

    def __init__(self) -> None:
        self._live = "."

    def objection(self, root: Folder) -> str | None:
        """Why this root must not be taken for a folder of runs without being told so."""
        if root.path in ("/", os.path.realpath(os.path.expanduser("~"))):
            return "it is a home folder or /"
        if mark := next(filter(root.has_file, (_STATE, f".state/{_STATE}")), None):
            return f"it holds {mark}, so it looks like one run and not a folder of runs"
        for name in root.subfolders():
            with suppress(PermissionError):
                if not name.startswith(".") and root.has_folder(f"{name}/{SIDECAR}"):
                    return f"its folder {name} is a workspace already"
        runs = (
            joined(container, name)
            for container in _CONTAINERS
            for name in root.subfolders(container)
            if self.is_run_name(container, name)
        )
        for folder in (".", *runs):
            try:
                marks = _PROJECT_FILES.intersection(root.names(folder))
            except PermissionError:
                continue
            if marks:
                return f"it holds {joined(folder, min(marks))}, so it looks like a project and not a folder of runs"
        return None

    def survey(self, context: PassContext, look: Look) -> list[str]:
        present = look(".")
        self._live = next((name for name in ("tasks", "active") if name in present), ".")
        return list(_CONTAINERS)

    def is_run_name(self, container: str, name: str) -> bool:
        return super().is_run_name(container, name) and not (container == "." and name in _CONTAINERS)

    def live_path(self, relative: str) -> str:
        return joined(self._live, self.key(relative))

    def read(self, run: Run) -> RunState:
        fields: dict[str, Any] = {}
        declared_at = run.mtime_of(_MARKER)
        marked = declared_at is not None
        if loaded := run.load(_STATE):
            document, content = loaded
            if not isinstance(document, dict):
                run.check(_STATE, document, "plain-run")
            fields = {word: document[key] for word, key in _keys(document).items()}
            key = "state" if fields.get("status") is None else "status"  # Beside a status, `state` is free.
            fields["status"] = fields.get(key)
            if not isinstance(fields["status"], str | None):  # The validator is slow to import.
                run.check(_STATE, {key: fields["status"]}, "plain-run")
            declared_at = max(declared_at or 0, changed_at(content.status))
        status = status_word(fields.get("status"))
        life: Life
        if status in FINISHED:
            life = "finished"
        elif marked or (not status and self.in_completed(run.relative)):
            status, life = "done", "finished"
        elif status in ACTIVE or not status:
            status, life = status or "active", "active"
        else:
            status, life = "unknown", "unknown"
        return RunState(status, life, words(fields.get("title")), words(fields.get("phase")), declared_at)

    def finish(self, run: RunContext) -> None:
        self._declare(run, "completed")

    def reopen(self, run: RunContext) -> None:
        self._declare(run, "running")
        remove_marker(run, _MARKER)

    def _declare(self, run: RunContext, status: str) -> None:
        if loaded := run.load(_STATE):
            keys = _keys(loaded[0])
            set_fields(run, _STATE, {(keys.get("status") or keys.get("state") or "status",): status})
        else:
            replace.create(run.site, _STATE, documents.pretty({"status": status}))

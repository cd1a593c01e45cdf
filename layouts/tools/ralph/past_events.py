"""Reads a Ralph run's machine lines, whether they are in an event log or still in the narrative."""

import re
from collections.abc import Iterator, Sequence

from runclerk.layouts.base import EventLog, Prunable
from runclerk.layouts.tools.ralph.json_log import JsonEventLog
from runclerk.model.grammars import TIMESTAMP
from runclerk.model.run import NARRATIVE, Run
from runclerk.model.state import Summary, words
from runclerk.storage.digests import Hasher
from runclerk.storage.folder import NARRATIVE_LIMIT, Folder, joined
from runclerk.storage.listing import scan

_GATE_OR_ARCHIVE = r'(?:gate|archive(?: soft| in-place)?) [\w.-]+=[^\r\n"\\]*'
"""It stops where JSON would escape, so that a line reads the same in a row of events.jsonl."""
_REFUSED_IN_NOTES = re.compile(
    r"(?:- )?\d{4}-\d\d-\d\dT.*"
    r"\b(?:gate|deliver-attempt|archive|setRunStatus|rollbackPhase|hot_memory|scope)\b",
    re.ASCII,
)


def _events(folder: Folder, run: str, pattern: str) -> list[tuple[str, str]]:
    """Return the time and text of each line that matches, oldest first.

    jj spells every time alike, in UTC, so times sort as text.
    """
    paths = (joined(run, path) for path in (EventLog.path, JsonEventLog.path, NARRATIVE))
    texts = (
        folder.read_bytes(path, 4 * NARRATIVE_LIMIT).decode(errors="replace") for path in paths
    )
    found = (event for text in texts for event in re.findall(f"- ({TIMESTAMP}) ({pattern})", text))
    return sorted(((when, text.rstrip()) for when, text in found), key=lambda event: event[0])


def looks_like_event(line: str) -> bool:
    """Return whether jj would refuse this line in a note.

    Its rule is wider than the grammar of the lines that runclerk moves.
    """
    return bool(_REFUSED_IN_NOTES.match(line))


def resume_reason(run: Run) -> str:
    """Return the reason given for the last change of status, unless it has opened a round."""
    events = _events(run.folder, ".", r"(?:setRunStatus|resume moved) [^\r\n]*")
    if not events:
        return ""
    _, latest = events[-1]
    given = re.match(r"setRunStatus \w+→(?!COMPLETED|ABANDONED)\w+ .*?reason=(.*)", latest)
    return words(given[1]) if given else ""


def gated_since(run: Run, archived_at: str) -> bool:
    """Return whether the archive gate has been passed since the run was last archived."""
    return any(when > archived_at for when, _ in _events(run.folder, ".", "gate archive=PASS"))


def prunable_remnants(top: Folder, runs: Sequence[Summary]) -> Iterator[Prunable]:
    """Yield the remnants whose task has passed a gate or been archived since its migration.

    The lines that the task inherited do not count.
    """
    tasks = {run.id: run for run in runs if run.life in ("active", "finished")}
    for name in top.subfolders("migrated"):
        slug = name.removeprefix("RALPH-").lower()
        remnant = f"migrated/{name}"
        task = tasks.get(f"task-{slug}") or tasks.get("task-" + re.sub(r"-\d{8}$", "", slug))
        if task and name.startswith("RALPH-"):
            inherited = set(_events(top, remnant, _GATE_OR_ARCHIVE))
            if not inherited.issuperset(_events(top, task.relative, _GATE_OR_ARCHIVE)):
                reason = f"it was migrated to {task.id}, which has been in use since"
                in_task = set(_digests(top, task.relative).values())
                copied = [
                    path for path, digest in _digests(top, remnant).items() if digest in in_task
                ]
                yield Prunable(remnant, reason, copied=copied)


def _digests(top: Folder, relative: str) -> dict[str, str]:
    with top.child(relative) as folder:
        digests = Hasher().hash_files(folder, scan(folder, None).files, lambda: None)
    return {path: digest for path, digest in digests.items() if isinstance(digest, str)}

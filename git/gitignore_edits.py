"""The finding for lines that `.gitignore` needs, and the edit that adds them when a person asks."""

import os
from collections.abc import Callable, Sequence
from functools import partial

from runclerk.git import check_ignore
from runclerk.model import markdown
from runclerk.model.context import PassContext
from runclerk.schemas.errors import Finding, IgnoreLine
from runclerk.schemas.text import command, counted
from runclerk.storage.folder import Folder
from runclerk.storage.writes import replace
from runclerk.storage.writes.journal import JournaledFolder

_MOST_SHOWN = 20
_MOST_ROUNDS = 4


def finding(workspace: str, lines: Sequence[IgnoreLine]) -> Finding:
    """Return the finding that lists the lines that `.gitignore` needs."""
    file = min(line.file for line in lines)
    shown = []
    for line in sorted(lines, key=lambda line: line.file)[:_MOST_SHOWN]:
        place = (
            "" if line.file == file else f" in {os.path.relpath(line.file, os.path.dirname(file))}"
        )
        shown.append(f'"{line.text}"{place}')
    if len(lines) > _MOST_SHOWN:
        shown.append(f"and {len(lines) - _MOST_SHOWN:,} more")
    message = (
        f"its rules do not cover files that are moved or compressed, so it needs {', '.join(shown)}"
    )
    remedy = command("doctor", "--fix", workspace)
    return Finding(
        "ignore-rules",
        file,
        message,
        f"{remedy} adds each line below the rule that it repeats. Then commit it.",
    )


def add_all(
    context: PassContext, lines: list[IgnoreLine], next_lines: Callable[[], list[IgnoreLine]]
) -> None:
    """Add lines until no more are needed, for a limited number of rounds.

    A line for a `.gz` may need another, which covers the completed folder.
    """
    for _ in range(_MOST_ROUNDS):
        files = dict.fromkeys(line.file for line in lines)
        changed = [
            file
            for file in files
            if _add(context, file, [line for line in lines if line.file == file])
        ]
        if not changed:
            return
        lines = next_lines()


def _add(context: PassContext, file: str, lines: Sequence[IgnoreLine]) -> bool:
    """Add the lines that one file still lacks, and return whether there were any."""
    with Folder.open(os.path.dirname(file)) as folder:
        seen = folder.read(".gitignore")
        old = seen.data if seen else b""
        new = _with_lines(old, lines)
        if new != old:
            open_folder = JournaledFolder(
                context.open_folder.sidecar,
                folder,
                ".",
                context.open_folder.key,
                lease=context.open_folder.lease,
            )
            write = partial(replace.replace, open_folder, ".gitignore", seen, new)
            count = len(check_ignore.patterns_in(new)) - len(check_ignore.patterns_in(old))
            context.perform(
                "by-hand",
                f"added {counted(count, 'line')} to {file}",
                "a person asked",
                write,
                gate="none",
            )
    return new != old


def _with_lines(data: bytes, lines: Sequence[IgnoreLine]) -> bytes:
    """Return `data` with each missing line added below the rule that it names, or at the end."""
    line_end = markdown.line_end(data)
    rows = data.splitlines(keepends=True)
    patterns = [check_ignore.patterns_in(row) for row in rows]
    added: dict[int, list[bytes]] = {}
    for line in lines:
        anchors = [index for index, pattern in enumerate(patterns) if pattern == [line.below]]
        anchor = anchors[-1] if anchors else -1
        if [line.text] not in patterns[anchor + 1 :]:
            position = anchor + 1 if anchors else len(rows)
            added.setdefault(position, []).append(os.fsencode(line.text) + line_end)
    for position in sorted(added, reverse=True):
        if position and not rows[position - 1].endswith(b"\n"):
            rows[position - 1] += line_end
        rows[position:position] = dict.fromkeys(added[position])
    return b"".join(rows)

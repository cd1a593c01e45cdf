"""Formats what `add` prints about a root."""

import os
from collections.abc import Iterator

from runclerk.cli import terminal
from runclerk.commands.roots import Candidate, Listed
from runclerk.schemas.errors import IgnoreLine
from runclerk.schemas.text import counted, printable
from runclerk.storage.folder import is_within
from runclerk.storage.system.spelling import real_path

_MOST_REASONS = 5
_JOB_DESCRIPTIONS = {
    "manifest": "write an index.json in each of its folders",
    "overview": "write an index.md at its top",
    "events": "move machine lines out of each progress.md",
    "relocate": "move finished runs to completed/",
    "compress": "compress their old logs",
}


def table(candidate: Candidate) -> Iterator[str]:
    """Yield a table of the root's workspaces, and their totals."""
    if not candidate.workspaces:
        return
    above = real_path(candidate.root.path)
    if not candidate.projects:
        above = os.path.dirname(above)
    rows = [_row(listed, above) for listed in candidate.workspaces]
    head = ["<PROJECT", "<WORKSPACE", "LAYOUT", ">RUNS", "WRITES THERE"]
    yield from ("", *terminal.table(head, rows, {"yes": "yellow", "no": "green"}), "")
    runs = counted(candidate.distinct_runs(), "run")
    searched = f"; {counted(candidate.projects, 'project')} searched" if candidate.projects else ""
    yield f"{runs} in {counted(len(rows), 'workspace')}{searched}."
    if candidate.projects and any(listed.jobs for listed in candidate.workspaces):
        yield (
            "`runclerk sync --dry-run` shows what it would write. "
            "`exclude` in the settings leaves a project out."
        )


def _row(listed: Listed, above: str) -> list[str]:
    workspace = listed.workspace
    checkout = workspace.origin.checkout
    folder = workspace.link or workspace.path
    is_below = checkout != above and is_within(checkout, above)
    project = os.path.relpath(checkout, above) if is_below else terminal.short_path(checkout)
    return [
        project + (" (worktree)" if workspace.origin.worktree else ""),
        os.path.relpath(folder, checkout),
        workspace.layout.shown_name,
        f"{listed.runs:,}",
        "yes" if listed.jobs else "no",
    ]


def withheld(reasons: list[tuple[str, str]]) -> Iterator[str]:
    """Say why jobs wait in a workspace: once for each reason, with the first run that has it."""
    alike: dict[str, list[tuple[str, str]]] = {}
    for path, reason in reasons:
        alike.setdefault(terminal.for_any_run(reason, path), []).append((path, reason))
    for (path, reason), *others in list(alike.values())[:_MOST_REASONS]:
        more = f" The same holds for {counted(len(others), 'other run')}." if others else ""
        yield from terminal.wrapped(f"{terminal.short_path(path)}: {reason}.{more}", "")
    if len(alike) > _MOST_REASONS:
        yield "`runclerk runs` has the reasons for the other runs."


def ignore_lines(workspace: str, lines: list[IgnoreLine]) -> Iterator[str]:
    """Yield the `.gitignore` rules that a workspace needs before its runs can be tidied."""
    reason = (
        "To keep ignored files ignored, "
        f"runs in {terminal.short_path(workspace)} are tidied only with these rules:"
    )
    yield from terminal.wrapped(reason, "")
    yield from (printable(f"  {terminal.short_path(line.file)}: {line.text}") for line in lines)


def warning(listed: Listed) -> Iterator[str]:
    """Yield the warning for a root that would be managed as a folder of runs without evidence."""
    path = terminal.short_path(listed.workspace.path)
    yield from terminal.wrapped(
        f"No folder in {path} has a progress.md, run.json or DONE, as a run would.", ""
    )
    yield (
        f"Managed as a plain folder of runs, with {counted(listed.runs, 'run')} now, runclerk will:"
    )
    yield from (f"  {text}" for job, text in _JOB_DESCRIPTIONS.items() if job in listed.jobs)
    yield "  keep its own files in .runclerk/"

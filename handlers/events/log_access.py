"""Makes sure that git and the file modes treat the event log as they treat the narrative.

This is done before machine lines move.
"""

import os
from functools import partial

from runclerk.git import check_ignore, index_file, repositories, staging, visibility
from runclerk.model.context import RunContext
from runclerk.schemas.errors import Withheld
from runclerk.schemas.text import command
from runclerk.storage import modes
from runclerk.storage.folder import joined
from runclerk.storage.writes import replace


def require_same_in_git(run: RunContext, log: str, *, has_lines: bool) -> None:
    """Raise Withheld unless the narrative may be rewritten, and its lines put in the log."""
    repository = repositories.ignoring_repository_of(run.folder.path)
    if repository is None:
        return
    narrative_path = run.folder.path_of(run.narrative_name)
    log_path = run.folder.path_of(log)
    entry = index_file.tracked(repository, run.top.path, narrative_path).get("")
    is_log_tracked = bool(index_file.tracked(repository, run.top.path, log_path))
    stay = (
        f"its machine lines stay in {run.narrative_name}"
        if has_lines
        else f"{run.narrative_name} is not updated"
    )
    if not visibility.is_asked(run, "events"):
        is_alike = not has_lines or is_log_tracked == bool(entry)
        if not is_alike or (entry and not index_file.is_modified(repository, entry)):
            remedy = command("add", run.top.path, "--events")
            if run.state.life == "finished":
                remedy = command("run", "finish", run.folder.path)
            raise Withheld(
                f"{stay}, since git tracks {'it' if entry else log}; "
                f"{remedy} tidies it and stages that"
            )
    elif entry and any(staging.filters(repository, [narrative_path, log_path])):
        raise Withheld(f"{stay}, since git passes it through a filter, which runclerk does not run")
    if not has_lines or (entry and is_log_tracked):
        return
    paths = narrative_path, log_path, run.folder.path_of(_marker(log))
    narrative, in_log, marker = check_ignore.remembered_matches(repository, *paths)
    if narrative.cover and is_log_tracked:
        raise Withheld(f"{stay}, since git ignores it but tracks {log}")
    if narrative.cover > in_log.cover:
        visibility.require_same_for_sibling(run, narrative_path, log_path, stay)
    if in_log.cover and not is_log_tracked and (entry or not narrative.cover):
        # A log that runclerk creates is its own file, so it may be made visible. One that already
        # exists may be a tool's.
        can_show = entry or not (marker.cover or "/" not in log or run.folder.stat(_marker(log)))
        if run.folder.stat(log) or not can_show:
            raise Withheld(
                f'{stay}, since git would ignore them in {log} by the rule "{in_log.pattern}"'
            )


def _marker(log: str) -> str:
    """Return the path of the `.gitignore` beside the log."""
    return joined(os.path.dirname(log) or ".", ".gitignore")


def prepare(run: RunContext, log: str) -> None:
    """Make the log as private as the narrative, and as tracked or as visible."""
    repository = repositories.ignoring_repository_of(run.folder.path)
    narrative_path = run.folder.path_of(run.narrative_name)
    log_path = run.folder.path_of(log)
    must_stage = False
    if repository and not index_file.tracked(repository, run.top.path, log_path):
        must_stage = bool(index_file.tracked(repository, run.top.path, narrative_path))
        narrative, in_log = check_ignore.remembered_matches(repository, narrative_path, log_path)
        if in_log.cover and not (narrative.cover or must_stage):
            _show_log(run, log)
    if run.mode.dry_run:
        return
    if (must_stage or _denied(run)) and not run.folder.stat(log):
        replace.create(run.open_folder, log, b"", denied=_denied(run))
    keep_private(run, log)
    if repository and must_stage:  # First, so that no line is ever in an untracked file alone.
        staging.stage_files(repository, log_path)


def _show_log(run: RunContext, log: str) -> None:
    """Write a `.gitignore` beside the log that makes git show it.

    A rule such as `*.log` can be undone only by a `.gitignore` nearer to the file.
    """
    rule = os.fsencode(f"!/{repositories.literal(os.path.basename(log))}\n")
    old_time = int(run.last_change - 1) * 10**9  # So that no wait begins anew.
    write = partial(replace.create, run.open_folder, _marker(log), rule, mtime_ns=old_time)
    reason = f"git would ignore {log}, but not {run.narrative_name}"
    run.perform("repair", f"wrote {_marker(log)}", reason, write, _marker(log), "checked")


def _denied(run: RunContext) -> int:
    """Return the mode bits of those who may not read the narrative."""
    status = run.folder.stat(run.narrative_name)
    return modes.denied_by(status, run.top) if status else 0


def keep_private(run: RunContext, log: str) -> None:
    """Close the log to those who may not read the narrative."""
    denied = _denied(run)
    if denied and run.folder.has_file(log) and not run.mode.dry_run:
        with run.folder.open_file(log) as descriptor:
            modes.restrict(descriptor, denied, run.top)


def files_to_stage(run: RunContext, log: str) -> list[str]:
    """Return the paths of the narrative and its log if neither has unstaged edits.

    Staging them then stages only the move.
    """
    repository = repositories.repository_of(run.folder.path)
    if repository is None or not visibility.is_asked(run, "events"):
        return []
    paths = [
        run.folder.path_of(name) for name in (run.narrative_name, log) if run.folder.stat(name)
    ]
    entries = [index_file.tracked(repository, run.top.path, path).get("") for path in paths]
    is_clean = all(entry and not index_file.is_modified(repository, entry) for entry in entries)
    return paths if is_clean else []


def stage(run: RunContext, paths: list[str]) -> None:
    """Stage the files, except in a dry run."""
    repository = repositories.repository_of(run.folder.path)
    if repository and paths and not run.mode.dry_run:
        staging.stage_files(repository, *paths)

"""The few things that a person does to runs by hand. Each ends with a pass, so the daemon agrees with it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from runclerk.daemon import sweep
from runclerk.daemon.session import Session
from runclerk.daemon.workspace import Workspace
from runclerk.layouts import grammars, rounds
from runclerk.layouts.visit import NARRATIVE, Mode, RunVisit, Visit
from runclerk.schemas.errors import Busy, Problem, RunclerkError, UsageError
from runclerk.storage import activity, appends, git, moves
from runclerk.storage.activity import Action
from runclerk.storage.leases import open_for_writing
from runclerk.storage.listing import scan

Result = TypeVar("Result")
_NOW = Mode(hurry=True)
_LOOK = Mode(dry_run=True, hurry=True)


def _log(visit: Visit, workspace: Workspace) -> None:
    activity.record(workspace.around.places, visit.actions)


def _require_sound(run: RunVisit) -> None:
    if run.state.life == "broken" or run.state.untouched:
        raise Problem(*run.findings[0]) if run.findings else RunclerkError(f"{run.folder.path} is not a run")


def _change(
    session: Session,
    workspace: Workspace,
    relative: str,
    detail: str,
    edit: Callable[[RunVisit], object],
    *,
    move: bool,
) -> tuple[str, str | None]:
    """Edit a run's state, then bring it and the overview up to date. Returns its path, and why it waits."""
    with session.owning(workspace):
        workspace.load_records()
        workspace.survey(_NOW)
        key = workspace.layout.key(relative)
        if not workspace.top.has_folder(relative):  # The daemon moved it before it lent the workspace.
            relative = next(iter(workspace.twins(relative)), relative)
        with workspace.open_run(relative, _NOW) as run:
            _require_sound(run)
            run.perform("by-hand", detail, "a person asked", partial(edit, run))
            _log(run, workspace)
        sweep.settle(workspace, [relative], _NOW._replace(by_hand=move))
        if not workspace.top.has_folder(relative):
            relative = next(
                other for other in workspace.runs if workspace.layout.key(other) == key and other != relative
            )
        waiting = workspace.records[relative].waiting
        sweep.settle(workspace, {*workspace.runs, *workspace.records} - {relative}, Mode())
        sweep.finish(workspace, Mode())
    return workspace.top.path_of(relative), waiting and waiting[0]


def finish(session: Session, workspace: Workspace, relative: str) -> tuple[str, str | None]:
    def edit(run: RunVisit) -> None:
        if run.state.life != "finished" or workspace.layout.finish_moves:
            workspace.layout.finish(run)

    return _change(session, workspace, relative, "marked it finished", edit, move=workspace.layout.finish_moves)


def reopen(session: Session, workspace: Workspace, relative: str) -> tuple[str, str | None]:
    def edit(run: RunVisit) -> None:
        if run.state.life != "active":
            workspace.layout.reopen(run)

    return _change(session, workspace, relative, "marked it active", edit, move=True)


def archive(session: Session, workspace: Workspace, relative: str, *, commit: bool) -> dict[str, Any]:
    repository, bundles = git.repository_of(workspace.path), []
    if commit and repository is None:
        raise RunclerkError(f"{workspace.path} is not in a git repository; leave out --commit")

    def edit(run: RunVisit) -> None:
        run.require_git_idle()
        bundles.append(workspace.layout.archive(run, repository and repository.head()))

    path, waiting = _change(session, workspace, relative, "closed it", edit, move=False)
    bundle = workspace.top.path_of(bundles[0])
    if not workspace.top.has_file(bundles[0]):
        raise RunclerkError(f"the run is closed, but {bundle} is not written yet; `runclerk doctor` says why")
    message = f"chore(runs): archive {relative.rpartition('/')[2]}"
    committed = bool(commit and repository and repository.commit_alone(bundle, message))
    return {"path": path, "waiting": waiting, "bundle": bundle, "committed": committed}


def note(workspace: Workspace, relative: str, notes: Sequence[tuple[str, str]], topic: str | None) -> int:
    """Append to the narrative as any agent would, and return the round's number."""
    with workspace.open_run(relative, _NOW) as run:
        _require_sound(run)
        if workspace.layout.event_log(run) is None:
            raise RunclerkError(f"runs in the {workspace.layout.name} layout have no {NARRATIVE}")
        policy = workspace.policy
        for line in (line.strip() for _, given in notes for line in given.splitlines()):
            both = f"{line}\n- {line}\n".encode(errors="surrogateescape")
            if grammars.machine_spans(
                both, ("ralph", "key-value", *policy.event_grammars), policy.event_patterns, complete=True
            ):
                raise UsageError(f'"{line}" has the form of a machine line; say in your own words what happened')
        narrative = run.text()
        existing, opening = rounds.parse(narrative), b""
        number = existing[-1].number if existing else 0
        if topic is not None or not existing:
            number, opening = rounds.opening(
                narrative, topic or run.state.title or str(run.id), run.now, policy.language
            )
        addition = opening + rounds.entries(narrative + opening, notes, policy.language)
        # The append ends an open last line by itself.
        addition = (
            addition if narrative.endswith(b"\n") or not narrative else addition.lstrip(b"\r").removeprefix(b"\n")
        )
        write = partial(appends.append_lines, run.folder, NARRATIVE, addition)
        run.guards_folder_mtime = False  # That needs the workspace's lock, which an append does not.
        run.perform("by-hand", f"added a note to round {number}", "a person asked", write, NARRATIVE)
        _log(run, workspace)
    return number


def fix(session: Session, workspace: Workspace) -> list[Action]:
    """Accept what only a person may accept, and add the ignore rules that are missing."""
    mode = Mode(fix=True)
    with session.owning(workspace):
        actions = sweep.sweep(workspace, mode)
        visit = workspace.visit(mode)
        with visit.guard("mend it"):
            workspace.layout.examine(visit)
        _log(visit, workspace)
    return actions + visit.actions


def prune(session: Session, workspace: Workspace, *, delete: bool) -> list[dict[str, Any]]:
    """What can be deleted, with sizes. With `delete`, it is."""
    if not delete:
        return _prune(workspace, _LOOK)
    with session.owning(workspace):
        items = _prune(workspace, _NOW)
        if items:
            sweep.sweep(workspace, Mode())
    return items


def _prune(workspace: Workspace, mode: Mode) -> list[dict[str, Any]]:
    workspace.load_records()
    workspace.survey(mode)
    sweep.settle(workspace, {*workspace.runs, *workspace.records}, _LOOK._replace(glance=True))
    visit, items = workspace.visit(mode), []
    for item in list(workspace.layout.prunable(visit, workspace.summaries())):
        with workspace.top.child(item.relative) as folder:
            files = scan(folder, None).files
            if not mode.dry_run:
                visit.require_git_idle()
                if held := open_for_writing(folder, files, lease=workspace.policy.lease):
                    raise Busy(f"a process has {folder.path_of(min(held))} open for writing; try again later")
        write = partial(moves.delete_tree, workspace.top, item.relative)
        visit.perform("prune", f"deleted {item.relative}", item.reason, write, item.relative)
        if not mode.dry_run:
            activity.record(workspace.around.places, visit.actions[-1:])
        facts = {
            "size": sum(stamp[0] for stamp in files.values()),
            "reason": item.reason,
            "warning": item.warning or None,
        }
        items.append({"path": workspace.top.path_of(item.relative), **facts, "deleted": not mode.dry_run})
    return items

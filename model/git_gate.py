"""What a write needs of git: that no operation is under way, and that a clean folder stays clean."""

import shlex
from collections.abc import Mapping
from typing import Literal

from runclerk.model.reader import Reader
from runclerk.model.run import Run
from runclerk.schemas.errors import Busy, Withheld
from runclerk.storage import git, git_ignore, git_index
from runclerk.storage.folder import Folder, Stamp, is_within, stamp_of

_FRESH_GIT_LOCK = 2.0

GitGate = Literal["idle", "checked", "derived", "none"]
"""What a write needs of git.

- idle: no operation is under way, and the write does not show in a folder where all is committed.
- checked: no operation is under way. The job has seen to the rest, with `git_rule`.
- derived: the lesser wait of a file that can be made again.
"""


def require(reader: Reader, gate: GitGate, path: str) -> None:
    if gate != "none":
        require_idle(reader, path if gate == "derived" else None)
    if gate == "idle":
        require_uncommitted(reader, reader.folder, path)


def require_idle(reader: Reader, derived: str | None = None) -> None:
    """Raise Busy while git is mid-operation.

    A derived file that git does not track waits only for a lock that is fresh or in use, so that a long
    rebase or a stale lock does not stop the indexing.
    """
    repository = git.repository_of(reader.folder.path)
    if repository is None:
        return
    if derived is None:
        _require_no_conflict(reader, repository)
    if operation := repository.operation():
        _require_harmless(reader, repository, operation, derived)
    is_inner = derived is None and repository.top == reader.folder.path != reader.top.path
    if is_inner and (outer := git.repository_of(reader.top.path)) and (operation := outer.operation()):
        _require_harmless(reader, outer, operation, None)


def _require_no_conflict(reader: Reader, repository: git.Repository) -> None:
    """`stash pop` and `merge --squash` leave conflicts, and no other sign."""
    if repository.operation() is None:
        for path in git_index.conflicts(repository, reader.top.path):
            if is_within(path, reader.folder.path):
                raise Busy(f"git is mid-operation (a conflict in {repository.relative(path)})")


def _require_harmless(
    reader: Reader, repository: git.Repository, operation: git.Operation, derived: str | None
) -> None:
    if derived and not repository.is_writing_index(lease=reader.policy.lease):
        path = reader.folder.path_of(derived)
        if reader.mode.fix and path in git_index.conflicts(repository, reader.top.path):
            return
        if reader.now - operation.since > _FRESH_GIT_LOCK and not git_index.tracked(repository, reader.top.path, path):
            return
    raise Busy(f"git is mid-operation ({operation.marker})")


def require_uncommitted(reader: Reader, folder: Folder, path: str) -> None:
    """Raise Withheld if a write to the path would be the only change that `git status` shows in the folder."""
    repository = git.repository_of(folder.path)
    if repository is None or reader.mode.fix or reader.mode.names_run:
        return
    if not git_index.is_committed(repository, reader.top.path, folder.path):
        return
    target = folder.path_of(path)
    if git_index.tracked(repository, reader.top.path, target) or not git_ignore.matches(repository, [target])[0].cover:
        command = shlex.join(["runclerk", "doctor", "--fix", reader.top.path])
        what = "it" if path == "." else path
        raise Withheld(f"{what} is not brought up to date, since all here is committed; `{command}` does that")


def file_written_by_git(reader: Reader, path: str) -> float | None:
    """When git wrote the file; None if someone else did."""
    status = reader.folder.stat(path) if reader.folder.has_file(path) else None
    return status and _written_by_git(reader, {path: stamp_of(status)}, whole=False)


def run_written_by_git(run: Run) -> float | None:
    """When git wrote the run's newest file; None if someone else did."""
    repository = git.repository_of(run.folder.path)
    index = repository and repository.index_stamp
    if not index or run.last_change > index[1] / 1e9 + 1e-6:
        return None
    files, name = run.listing.files, run.manifest_name
    if when := _written_by_git(run, files, whole=True):
        return when
    others = {path: stamp for path, stamp in files.items() if path != name}  # runclerk writes that one itself.
    return _written_by_git(run, others, whole=True) if name in files else None


def _written_by_git(reader: Reader, files: Mapping[str, Stamp], *, whole: bool) -> float | None:
    """When git wrote the newest of the files; None if someone else did.

    With `whole`, the files are all that the folder holds, and deleting a tracked one counts as writing.
    """
    folder = reader.folder
    repository = git.repository_of(folder.path)
    stamp = repository and repository.index_stamp
    latest = max((each[2] for each in files.values()), default=0)
    newest = {path: each for path, each in files.items() if each[2] == latest}
    if not (repository and stamp and newest) or any(each[1] > stamp[1] for each in newest.values()):
        return None  # Git writes its index after the files.
    index = git_index.index_of(repository, reader.top.path)
    tracked = index.under(folder.path) if index and whole else {}
    for path, each in newest.items():
        entry = index and (tracked.get(path) if whole else index.under(folder.path_of(path)).get(""))
        if not (index and entry and index.was_written_by_git(folder.path_of(path), entry, each)):
            return None
    if any(path and not (entry.is_sparse or path in files or folder.stat(path)) for path, entry in tracked.items()):
        return None
    return max(each[1] for each in newest.values()) / 1e9

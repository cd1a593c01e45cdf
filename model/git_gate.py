"""What a write needs of git: that no operation is under way, and that git did not put the files there."""

from collections.abc import Mapping
from typing import Literal

from runclerk.model.reader import Reader
from runclerk.model.run import Run
from runclerk.schemas.errors import Busy, Withheld
from runclerk.storage import git, git_index
from runclerk.storage.folder import Stamp, is_within, stamp_of

_FRESH_GIT_LOCK = 2.0
_FROM_GIT = "git put it here, so it is left as it is until something writes in it, or you run `runclerk sync`"

GitGate = Literal["idle", "derived", "none"]
"""What a write needs of git: no operation under way; the lesser wait of a file that can be made again; or nothing."""


def require(reader: Reader, gate: GitGate, path: str) -> None:
    if gate == "derived":
        require_idle(reader, path)
    elif gate == "idle":
        require_idle(reader)
        require_not_from_git(reader, path)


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


def require_not_from_git(reader: Reader, path: str = ".") -> None:
    """Raise Withheld for what git put here. Call `require_idle` first: git lists its files only at the end."""
    if is_from_git(reader, path):
        raise Withheld(_FROM_GIT)


def is_from_git(reader: Reader, path: str = ".") -> bool:
    """Whether git put it here, and nobody has asked runclerk to act on it since. A run counts as a whole."""
    if not reader.mode.leaves_git_alone:
        return False
    when = run_written_by_git(reader) if isinstance(reader, Run) else file_written_by_git(reader, path)
    repository = git.repository_of(reader.folder.path) if when else None
    return bool(when and repository and when > reader.checkout.first_pass(repository))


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

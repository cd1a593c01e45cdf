"""Checks before a write that git is not mid-operation, and that a clean folder stays clean."""

from runclerk.git import check_ignore, index_file, repositories
from runclerk.model import waits
from runclerk.model.reader import Reader
from runclerk.schemas.errors import Busy, Withheld
from runclerk.schemas.text import command
from runclerk.storage.folder import Folder, is_within


def require_idle(reader: Reader, generated_file: str | None = None) -> None:
    """Raise Busy while git is mid-operation.

    A generated file that git does not track waits only for a lock that is fresh or in use, so that
    a long rebase or a stale lock does not stop the indexing.
    """
    repository = repositories.repository_of(reader.folder.path)
    if repository is None:
        return
    if generated_file is None:
        _require_no_conflict(reader, repository)
    operation = repository.operation()
    if operation:
        _require_harmless(reader, repository, operation, generated_file)
    is_inner = generated_file is None and repository.top == reader.folder.path != reader.top.path
    if not is_inner:
        return
    outer = repositories.repository_of(reader.top.path)
    if outer:
        operation = outer.operation()
        if operation:
            _require_harmless(reader, outer, operation, None)


def _require_no_conflict(reader: Reader, repository: repositories.Repository) -> None:
    """Raise Busy if the folder has a conflict although no operation is under way.

    `stash pop` and `merge --squash` leave conflicts, and no other sign.
    """
    if repository.operation() is None:
        for path in index_file.conflicts(repository, reader.top.path):
            if is_within(path, reader.folder.path):
                raise Busy(f"git is mid-operation (a conflict in {repository.relative(path)})")


def _require_harmless(
    reader: Reader,
    repository: repositories.Repository,
    operation: repositories.Operation,
    generated_file: str | None,
) -> None:
    """Raise Busy unless the write is to a generated file and cannot disturb the operation."""
    if generated_file and not repository.is_writing_index(lease=reader.settings.lease):
        path = reader.folder.path_of(generated_file)
        if reader.mode.fix and path in index_file.conflicts(repository, reader.top.path):
            return
        is_old = reader.now - operation.since > waits.FRESH_GIT_LOCK
        if is_old and not index_file.tracked(repository, reader.top.path, path):
            return
    raise Busy(f"git is mid-operation ({operation.marker})")


def require_uncommitted(reader: Reader, folder: Folder, path: str) -> None:
    """Raise Withheld if the write would be all that `git status` shows in the folder."""
    repository = repositories.repository_of(folder.path)
    if repository is None or reader.mode.fix or reader.mode.names_run:
        return
    if not index_file.is_committed(repository, reader.top.path, folder.path):
        return
    target = folder.path_of(path)
    if (
        index_file.tracked(repository, reader.top.path, target)
        or not check_ignore.matches(repository, [target])[0].cover
    ):
        remedy = command("doctor", "--fix", reader.top.path)
        what = "it" if path == "." else path
        raise Withheld(
            f"{what} is not brought up to date, since all here is committed; {remedy} does that"
        )

"""Changes entries of git's index, without starting any filter or hook."""

import os

from runclerk.git.index_file import tracked
from runclerk.git.repositories import NAME_LINE, Repository
from runclerk.schemas.errors import Busy, Problem

_INTENT_TO_ADD = 1 << 29


def stage(repository: Repository, path: str, data: bytes | None) -> None:
    """Mark a conflict as resolved with this content, or as deleted if `data` is None.

    Unlike `git add`, this starts no filter.
    """
    change: tuple[str, ...] = ("--force-remove", "--", repository.relative(path))
    if data is not None:
        arguments = ("hash-object", "-w", "--no-filters", "--stdin")
        blob = repository.records(NAME_LINE, *arguments, feed=data)[0][0].decode()
        change = ("--add", "--cacheinfo", f"100644,{blob},{repository.relative(path)}")
    repository.run("update-index", *change)


def stage_move(repository: Repository, workspace: str, source: str, destination: str) -> None:
    """Give a folder's tracked files their new paths in the index, as `git mv` does.

    Edits stay unstaged.
    """
    lines = []
    intended = []
    for name, entry in tracked(repository, workspace, source).items():
        new_path = os.path.normpath(f"{destination}/{name}")
        lines.append(f"0 {'0' * len(entry.blob)}\t{entry.path}\0")
        if not entry.flags & _INTENT_TO_ADD:
            lines.append(f"{entry.mode} {entry.blob}\t{repository.relative(new_path)}\0")
        elif os.path.lexists(new_path):
            intended.append(repository.pathspec(new_path))
    if lines:
        _change_index(
            repository, "update-index", "-z", "--index-info", feed=os.fsencode("".join(lines))
        )
    if intended:
        _change_index(repository, "add", "--intent-to-add", "--force", "--", *intended)


def filters(repository: Repository, paths: list[str]) -> list[str]:
    """Return the name of the filter that git passes each file through, or "" for none.

    git-crypt and LFS are such filters.
    """
    feed = b"".join(os.fsencode(repository.relative(path)) + b"\0" for path in paths)
    answer = rb"[^\0]+\0filter\0([^\0]*)\0"
    answers = repository.records(answer, "check-attr", "-z", "--stdin", "filter", feed=feed)
    if len(answers) != len(paths):
        raise repository.unreadable("check-attr", b"")
    return ["" if name in (b"unspecified", b"unset") else os.fsdecode(name) for (name,) in answers]


def stage_files(repository: Repository, *paths: str) -> None:
    """Stage files as they are on disk. They must have no filter."""
    _change_index(repository, "update-index", "--add", "--", *map(repository.relative, paths))


def _change_index(repository: Repository, *arguments: str, feed: bytes = b"") -> None:
    try:
        repository.run(*arguments, feed=feed)
    except Problem:
        if repository.operation():
            raise Busy("git is mid-operation") from None
        raise

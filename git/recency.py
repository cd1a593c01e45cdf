"""Finds when committed files were really written, and when a checkout was last worked in.

A clone or a checkout gives each file the present time.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from heapq import nlargest

from runclerk.git import index_file
from runclerk.git.repositories import Repository, first_line, stamp_at
from runclerk.storage.folder import MTIME_NS
from runclerk.storage.system.short_lived import ShortLived

_COMMIT = rb"\0(\d+)\0\n?((?:[^\0]+\0)*)"
_MOST_COMMITS = 5000
_MOST_COMPARED = 50


class _CommitTimes:
    """The time of the last commit of each file in a folder."""

    def __init__(self, repository: Repository, folder: str) -> None:
        form = ("--format=%x00%ct", "--name-only", "--root", "--no-renames", "-z")
        which = ("--ignore-missing", f"--max-count={_MOST_COMMITS}", "HEAD")
        commits = repository.records(
            _COMMIT, "log", *form, *which, "--", repository.pathspec(folder)
        )
        self._times: dict[bytes, int] = {}
        for seconds, names in commits:
            for name in names.split(b"\0"):
                self._times.setdefault(name, int(seconds))
        self._before_all = int(commits[-1][0]) if len(commits) == _MOST_COMMITS else None

    def of(self, name: str) -> int | None:
        return self._times.get(os.fsencode(name), self._before_all)


_commit_times = ShortLived[_CommitTimes](30)


def committed_at(repository: Repository, workspace: str, entry: index_file.Entry) -> int | None:
    """Return the time of a tracked file's last commit, or None if it has had none."""
    folder = max(workspace, repository.top, key=len)
    version = repository.index_stamp, stamp_at(f"{repository.git_folder}/logs/HEAD")
    key = repository, folder
    with _commit_times.use(key, version, lambda: _CommitTimes(repository, folder)) as times:
        return times.of(entry.path)


def last_work(
    repository: Repository, folder: str, since: float, now: float, counts: Callable[[str], bool]
) -> float:
    """Return the time of the last commit or changed file in a folder, if that is after `since`.

    Otherwise return some earlier time. Only the files for which `counts` is true are looked at.
    """
    pathspec = repository.pathspec(folder)
    arguments = ("log", "--ignore-missing", "-1", "--format=%ct", "HEAD", "--", pathspec)
    commits = [int(when) for (when,) in repository.records(rb"(\d+)\n", *arguments)]
    last_commit = max((when for when in commits if when <= now + 1), default=0)
    if last_commit > since:
        return last_commit
    # `git status` would be simpler, but may run a filter that the repository names.
    listing = ("ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", pathspec)
    recent = []
    for path in filter(counts, repository.paths(*listing)):
        stamp = stamp_at(path)
        if stamp and since < stamp[MTIME_NS] / 1e9 <= now + 1:
            recent.append((stamp[MTIME_NS] / 1e9, path))
    newest = {path: mtime for mtime, path in nlargest(_MOST_COMPARED, recent)}
    changed = index_file.changed_among(repository, newest) if newest else ()
    return max([last_commit, *(newest[path] for path in changed)])


def branch_of(repository: Repository) -> str | None:
    """Return the branch that is checked out, or None if there is none."""
    head = ""
    with suppress(OSError):
        head = first_line(f"{repository.git_folder}/HEAD").removeprefix("ref: ")
    if head == "refs/heads/.invalid":  # The refs are in a reftable.
        head = os.fsdecode(repository.run("symbolic-ref", "--quiet", "HEAD", accept=(0, 1))).strip()
    return head.removeprefix("refs/heads/") if head.startswith("refs/heads/") else None

"""Notices that a narrative or plan has lost most of its text, and says how to get it back."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial

from runclerk.git import authorship, index_file, reflog, repositories
from runclerk.history.store import texts, versions
from runclerk.history.store.database import Database
from runclerk.history.store.versions import NewVersion, Version
from runclerk.history.text_loss import has_lost_most
from runclerk.layouts.base import Layout
from runclerk.layouts.places import glob_folders
from runclerk.model import grammars
from runclerk.model.context import RunContext
from runclerk.schemas.errors import Busy, Problem
from runclerk.schemas.text import command
from runclerk.storage.state.activity import Action

LASTS = 3 * 86400
"""Seconds for which an overwrite is reported: long enough for a weekend.

The version itself stays for `history_keep`.
"""


def acceptance(now: float, workspace: str, run: str, version: Version) -> Action:
    """Return the action that says that a person has accepted an overwrite in the run at `run`."""
    detail = (
        f"accepted the change to {version.file}; version {version.overwrote} has the earlier text"
    )
    path = f"{run}/{version.file}"
    return Action(now, "history", workspace, os.path.basename(run), path, detail, "a person asked")


class Overwrites:
    """Finds and reports the overwrites in one pass over one run."""

    def __init__(
        self,
        run: RunContext,
        store: Database,
        run_id: int,
        layout: Layout,
        is_guarded: Callable[[str], object],
    ) -> None:
        self._run = run
        self._store = store
        self._run_id = run_id
        self._layout = layout
        self._is_guarded = is_guarded
        self.count = 0
        """How many overwrites this pass has found."""
        self.to_read_again: set[str] = set()
        """The files for which what git had checked out is stored first."""

    def judge(self, added: list[NewVersion]) -> list[NewVersion]:
        """Return the new versions, with those that overwrote an earlier text marked.

        While git is running, such a version is left out until the next pass: git may have made the
        change.
        """
        judged = []
        for new in added:
            try:
                judged.append(self._judge(new, partial(self._elsewhere, new, added)))
            except Busy:
                self._run.soon(self._run.now + 0.2)
        return judged

    def _elsewhere(self, moved: NewVersion, added: list[NewVersion]) -> Iterator[bytes]:
        """Yield the texts to which a file's content may have been moved.

        These are the files written with it, and recent copies in its tool's archive.
        """
        version = moved.version
        since = moved.before.time if moved.before else 0
        yield from (new.data for new in added if new.version.file != version.file)
        top = self._run.top
        if self._run.relative != ".":
            return
        for pattern in self._layout.spec.archived:
            for folder in glob_folders(top.subfolders, pattern):
                with suppress(OSError, Problem, Busy):
                    copy = top.read(f"{folder}/{version.file}")
                    if copy and copy.status.st_ctime > since:
                        yield copy.data

    def _judge(self, new: NewVersion, others: Callable[[], Iterable[bytes]]) -> NewVersion:
        """Return the version, marked as an overwrite or as git's work if it has lost most text."""
        version, data, before = new
        if before is None or not self._is_guarded(version.file):
            return new
        good = before.overwrote and self._version(version.file, before.overwrote)
        if good:
            if not self._has_lost(good, data, others):
                return new
            version = version._replace(overwrote=good.number, overwrote_at=before.overwrote_at)
        if version.author or not self._has_lost(before, data, others):
            return NewVersion(version, data, before)
        with suppress(Problem, OSError):  # If git fails, the finding is the safer guess.
            gits = data if self._is_gits(version, before) else self._checked_out(before)
            if gits is not None:
                version = version._replace(author="git")
                if gits != data:
                    sha = hashlib.sha256(gits).digest()
                    version = version._replace(size=len(gits), sha=sha, stamp="")
                    self.to_read_again.add(version.file)
                return NewVersion(version, gits, before)
        self.count += 1
        lost = good if good and good.size > before.size else before
        version = version._replace(overwrote=lost.number, overwrote_at=self._run.now)
        return NewVersion(version, data, before)

    def _checked_out(self, before: Version) -> bytes | None:
        """Return the text with which git replaced a version, before someone edited the file."""
        found = authorship.checked_out_since(self._run, before.file, before.time)
        if found is None or not self._has_lost(before, found.data, list):
            return None
        if found.replaced and all(self._has_lost(before, text, list) for text in found.replaced):
            return None  # This version came after the checkout.
        return found.data

    def report(self, version: Version) -> Version:
        """Report a marked version's finding, and return the version, unmarked once that is over."""
        run = self._run
        if not (version.overwrote and version.overwrote_at):
            return version
        lost = self._version(version.file, version.overwrote)
        if lost and run.mode.fix:
            run.actions.append(acceptance(run.now, run.top.path, run.folder.path, version))
        if lost is None or run.mode.fix or run.now >= version.overwrote_at + LASTS:
            return version._replace(overwrote=None, overwrote_at=None)
        file = f"./{version.file}" if version.file.startswith("-") else version.file
        restore = command(
            "restore", run.path, *([] if run.file else [file]), "--at", str(lost.number)
        )
        # A folder that is no run of its own would stand for all the runs in it.
        target = run.folder.path_of(version.file) if run.relative == "." else run.path
        accept = command("doctor", "--fix", target)
        fix = f"{restore} brings it back; {accept} accepts the change."
        run.report(
            "overwritten",
            version.file,
            f"most of the text of its version {lost.number} has gone",
            fix,
        )
        run.wake_at(version.overwrote_at + LASTS)
        return version

    def _version(self, file: str, number: int) -> Version | None:
        with self._store.reading(renew=not self._run.mode.dry_run) as database:
            return versions.version_of(database, self._run_id, file, number)

    def _has_lost(
        self, version: Version, data: bytes, others: Callable[[], Iterable[bytes]]
    ) -> bool:
        """Return whether most of the version's text is in neither `data` nor `others()`."""
        if texts.is_extended(version.sha, version.size, data):
            return False
        with self._store.reading(renew=not self._run.mode.dry_run) as database:
            old = texts.read(database, version.sha) or b""
        if sum(texts.common_ends(old, data)) >= len(old) * 0.8:
            return False
        if version.file == self._run.narrative_name:  # Machine lines are meant to leave.
            settings = self._run.settings
            spans = grammars.find_spans(
                old, settings.event_grammars, settings.event_patterns, complete=True
            )
            old = grammars.without(old, spans)
        return has_lost_most(old, data, others())

    def _is_gits(self, version: Version, before: Version) -> bool:
        """Return whether git wrote this version. Raise Busy while git is writing its index."""
        run = self._run
        repository = repositories.repository_of(run.folder.path)
        if repository is None:
            return False
        if repository.is_writing_index(lease=run.settings.lease):
            raise Busy("git is at work")
        if authorship.file_written_by_git(run, version.file):
            return True
        # `stash pop` leaves a modified file, like anyone's edit. It brings back the version before
        # git's last.
        stashed = self._version(version.file, before.number - 1)
        if stashed is not None and stashed.sha == version.sha:
            is_plain = before.author in ("", "checkout")
            is_from_stash = is_plain and reflog.has_stashed(repository, stashed.time)
            if before.author == "git" or is_from_stash:
                return True
        return run.folder.path_of(version.file) in index_file.conflicts(repository, run.top.path)

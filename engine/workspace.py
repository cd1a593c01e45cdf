"""One open workspace: its folder, layout, settings and lock, and what is known of its runs.

What is done with one is in run_listing.py, contexts.py and outcomes.py.
"""

import errno
import os
from contextlib import suppress
from functools import cached_property
from typing import Any

from runclerk.engine import first_runs
from runclerk.engine.config.effective import allowed_jobs, settings_in_force
from runclerk.engine.environment import Environment
from runclerk.engine.known_agents import Agent
from runclerk.engine.record import Record
from runclerk.engine.run_table import RunTable
from runclerk.engine.transitions import TransitionTracker
from runclerk.git import gitignore_edits
from runclerk.git.checkout import Checkout
from runclerk.handlers.overview import Overview
from runclerk.history.run_finder import RunFinder
from runclerk.history.store.versions import StoredWorkspace
from runclerk.history.workspace_history import History
from runclerk.layouts import projects, recognition, registry
from runclerk.layouts.same_run import has_run
from runclerk.schemas.errors import Finding, IgnoreLine
from runclerk.schemas.layout_spec import JOBS
from runclerk.storage import modes
from runclerk.storage.digests import Hasher
from runclerk.storage.folder import Folder, is_within
from runclerk.storage.listing import Ignore, Listing, Watch, scan, stamp_files
from runclerk.storage.system import mounts
from runclerk.storage.writes import rewrite_by_swap
from runclerk.storage.writes.journal import FolderView, JournaledFolder
from runclerk.storage.writes.manifests import Displaced
from runclerk.storage.writes.observed_sidecar import OutsideSidecar
from runclerk.storage.writes.retired import RetiredFiles
from runclerk.storage.writes.sidecar import WORKSPACE_KEY, Sidecar


def no_checkpoint() -> None:
    """Do nothing. This is the checkpoint for work that nothing interrupts."""


class Workspace:
    def __init__(
        self,
        path: str,
        layout: str,
        options: dict[str, Any],
        environment: Environment,
        hasher: Hasher | None = None,
    ) -> None:
        """Open the workspace at `path`, which is an address that a search gave."""
        self.address = path
        self.options = options
        self.environment = environment
        self.clock = environment.clock
        self.layout = registry.layouts(environment.config.custom)[layout]()
        self.path = recognition.folder_at(self.layout, path)
        self.hasher = hasher or Hasher()
        self.top = Folder.open(self.path)
        self.mount = mounts.kind_of(self.top.descriptor)
        self.settings = settings_in_force(self.layout, self.options, self.mount)
        self.writes = not self.layout.spec.observed or any(
            getattr(self.settings, job) for job in JOBS
        )
        """Whether runclerk may put anything there.

        A job that does needs `.runclerk/` on the same file system.
        """
        self.allowed_jobs = allowed_jobs(self.layout, writes=self.writes)
        self.sidecar = (
            Sidecar(self.top) if self.writes else OutsideSidecar(environment.places, path)
        )
        self.displaced = Displaced(self.sidecar)
        self.retired = RetiredFiles(self.sidecar)
        self.sidecar.assume_local_writers = self.settings.assume_local_writers
        self.ignore = Ignore(self.settings.ignore, self.layout.spec.run_files)
        tracker = TransitionTracker(
            self.top, self.layout, environment.run_states, path, self._is_new
        )
        self.table = RunTable(self.layout.key, tracker)
        self.overview = Overview()
        opted_in = frozenset(key for key, value in options.items() if value is True)
        self.checkout = Checkout(opted_in)
        self.own_record = Record()
        """The findings and waits of the workspace itself."""
        self.settings_digest = ""
        """Stands for everything outside a run that its record depends on."""
        self.containers: frozenset[str] = frozenset()
        self.structure: set[str] = set()
        """The folders outside any run that bear on which runs there are."""
        self.listing_findings: tuple[Finding, ...] = ()
        self.newly_locked = False
        """Whether the runs have yet to be listed since the lock was acquired."""
        self.link: str | None = None
        """The path by which its project reaches it, if that goes through a link."""
        self.named = False
        """Whether the user named its layout, which then never gives way to another."""
        self.came_later = False
        """Whether the daemon saw it appear under a root that it was following."""
        self.is_given = True
        """Whether the user named it or its project.

        That is not so for a worktree, or for a project found in a folder of projects.
        """

    def _is_new(self) -> bool:
        """Return whether an agent began this workspace while its root was being followed."""
        runs = list(self.table.runs)
        if self.came_later and len(runs) == 1:
            return True
        since = self.environment.followed_since(self.path)
        return since is not None and first_runs.began_after(since, self.top, runs)

    @cached_property
    def origin(self) -> projects.Origin:
        return projects.origin_of(self.link or self.top.path, self.layout.spec)

    @property
    def project(self) -> str:
        """Return its project's folder, which is the same for all of that project's worktrees."""
        return self.origin.project

    @cached_property
    def history(self) -> History:
        entry = StoredWorkspace(
            self.address,
            self.path,
            self.project,
            self.layout.name,
            self.settings.history_keep,
            None,
            since=self.clock(),
            denied=self._denied(),
        )
        finder = RunFinder(self.address, self.top, self.layout, self.table.runs)
        return History(self.environment.history, entry, finder, self.layout)

    def _denied(self) -> int:
        """Return who is kept out by the workspace's folder, or by one above it in its project."""
        denied = modes.denied_by_mode(os.fstat(self.top.descriptor).st_mode)
        path = os.path.dirname(self.path)
        while path != "/" and is_within(path, self.origin.checkout):
            with suppress(OSError):
                denied |= modes.denied_by_mode(os.stat(path).st_mode)
            path = os.path.dirname(path)
        return denied

    @cached_property
    def shared_name(self) -> tuple[str, str, str]:
        """Return a name that this workspace has in each of its project's worktrees."""
        return (
            self.project,
            (self.link or self.top.path).removeprefix(self.origin.checkout),
            self.layout.name,
        )

    def is_in_place(self) -> bool:
        """Return whether the workspace's path still leads to the folder that was opened."""
        try:
            return os.path.samestat(os.stat(self.path), os.fstat(self.top.descriptor))
        except OSError:
            return False

    def reopened(self) -> "Workspace":
        """Open the folder that is at this workspace's path now."""
        return Workspace(self.address, self.layout.name, self.options, self.environment)

    def close(self) -> None:
        self.release()
        for relative in self.table.paths():
            self.environment.indexes.take(self.top.path_of(relative))
        self.top.close()

    def acquire(self, *, timeout: float = 0, sign: bool = False) -> None:
        self.sidecar.acquire(timeout=timeout, sign=sign)
        self.newly_locked = True

    def release(self) -> None:
        try:
            self.displaced.sweep(closing=True)
        finally:
            self.sidecar.release()

    def run_file(self, relative: str) -> str | None:
        """Return the name of a run that is a single file, or None for a run that is a folder."""
        return os.path.basename(relative) if self.layout.run_places.is_run_file(relative) else None

    def agent_of(self, relative: str) -> Agent | None:
        return self.environment.agents.of_run(self.address, relative)

    def has_run(self, relative: str) -> bool:
        return has_run(self.top, self.layout, relative)

    def is_part_of_another(self, relative: str) -> bool:
        """Return whether a folder has become a group of runs, or its group has become a run."""
        groups = self.layout.run_places.groups
        above = (relative.rsplit("/", up + 1)[0] for up in range(relative.count("/")))
        # A new group stays in the table until its own pass, which may come after those of its runs.
        return relative in groups or any(
            folder in self.table.runs and folder not in groups for folder in above
        )

    def run_folder(self, relative: str, *, may_be_absent: bool = False) -> Folder:
        """Open a run's folder, or the one that holds its single file. The caller closes it."""
        if not self.run_file(relative):
            return self.top.child(relative)
        if not (may_be_absent or self.top.has_file(relative)):
            raise FileNotFoundError(errno.ENOENT, "No such file", self.top.path_of(relative))
        return self.top.child(os.path.dirname(relative) or ".")

    def scan_run(self, folder: Folder, relative: str, watch: Watch | None = None) -> Listing:
        """List the files of a run whose folder is open."""
        name = self.run_file(relative)
        # The folder that holds single files is watched as a part of the workspace.
        return stamp_files(folder, [name]) if name else scan(folder, self.ignore, watch)

    def duplicates(self, relative: str) -> list[str]:
        """Return the other folders that have this run's id."""
        return sorted(other for other in self.table.namesakes(relative) if self.has_run(other))

    def ignore_lines(self) -> list[IgnoreLine]:
        """Return the lines that `.gitignore` needs for the jobs that wait."""
        records = (self.own_record, *list(self.table.records.values()))
        return list(
            dict.fromkeys(IgnoreLine(*line) for record in records for line in record.ignore_lines)
        )

    def findings(self) -> list[Finding]:
        records = (self.own_record, *list(self.table.records.values()))
        found = {
            *self.listing_findings,
            *(finding for record in records for finding in record.findings),
        }
        lines = self.ignore_lines()
        if lines:
            found.add(gitignore_edits.finding(self.path, lines))
        return sorted(found)

    def metadata_key(self, relative: str) -> str:
        """Return the key of a run's metadata.

        While two folders have one id, that id's metadata belongs to the moved run.
        """
        if not self.layout.in_completed(relative) and self.duplicates(relative):
            return f"{relative}/"
        return self.layout.key(relative)

    def open_folder(self, folder: Folder, relative: str) -> JournaledFolder:
        """Wrap a run's folder, or the top, with its journal and metadata."""
        key = WORKSPACE_KEY if folder is self.top else self.metadata_key(relative)
        return JournaledFolder(self.sidecar, folder, relative, key, lease=self.settings.lease)

    def take_back_retired(self, open_folder: JournaledFolder) -> bool:
        """Put a folder's retired files that were written to in its journal. Return if any were."""
        files = self.retired.written.pop(open_folder.inode, [])
        for file in files:
            rewrite_by_swap.take_back(open_folder, file)
        return bool(files)

    def can_index(self, relative: str) -> bool:
        """Return whether this run may have an index in memory.

        A layout with strict rows allows none, as their checks read the whole manifest.
        """
        return (
            self.settings.manifest
            and self.layout.rows_have_size
            and not self.layout.in_completed(relative)
        )

    def index_tag(self, open_folder: FolderView) -> object:
        """Return a value that has to stay the same for a run's index to stay valid."""
        return open_folder.inode, self.settings_digest

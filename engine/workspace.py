"""One open workspace: its layout, settings, lock and runs. Every pass starts from here."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

from runclerk.engine.environment import Environment
from runclerk.engine.history import History
from runclerk.engine.history_runs import RunFinder
from runclerk.engine.hooks import Change
from runclerk.engine.policy import policy_in_force, policy_wanted, refusals
from runclerk.engine.record import CACHE_KIND, Outcome, Record
from runclerk.engine.run_state import read_state
from runclerk.engine.run_table import Applied, RunTable
from runclerk.engine.survey import forget_gone_runs, list_runs
from runclerk.engine.transitions import TransitionTracker
from runclerk.handlers import manifest
from runclerk.handlers.overview import Overview
from runclerk.layouts import projects, registry
from runclerk.model.checkout import Checkout
from runclerk.model.context import PassContext, RunContext
from runclerk.model.mode import Mode
from runclerk.model.run import Run, measure_quiet
from runclerk.schemas.errors import Finding, RunclerkError
from runclerk.schemas.layout_spec import JOBS
from runclerk.schemas.transition import Transition
from runclerk.storage import activity, first_pass, git, mounts
from runclerk.storage.activity import Action
from runclerk.storage.digests import Checkpoint, Hasher
from runclerk.storage.folder import Folder, Stamp
from runclerk.storage.history.versions import KeptWorkspace
from runclerk.storage.journal import FolderView, JournaledFolder, rebind_journal
from runclerk.storage.listing import Ignore, Listing, Watch, scan
from runclerk.storage.manifests import Displaced
from runclerk.storage.outside_sidecar import OutsideSidecar
from runclerk.storage.sidecar import WORKSPACE_KEY, Sidecar, fingerprint


def no_checkpoint() -> None:
    """For work that nothing interrupts."""


class Workspace:
    def __init__(
        self, path: str, layout: str, options: dict[str, Any], environment: Environment, hasher: Hasher | None = None
    ) -> None:
        """`path` is an address that a search gave."""
        self.address, self.options, self.environment, self.clock = path, options, environment, environment.clock
        self.layout = registry.layouts(environment.settings.custom)[layout]()
        self.path = registry.folder_at(self.layout, path)
        self.hasher = hasher or Hasher()
        self.top = Folder.open(self.path)
        self._mount = mounts.kind_of(self.top.descriptor)
        self.policy = policy_in_force(self.layout, self.options, self._mount)
        self.writes = not self.layout.spec.observed or any(getattr(self.policy, job) for job in JOBS)
        """Whether runclerk may put anything there. A job that does needs `.runclerk/` on the same file system."""
        self.sidecar = Sidecar(self.top) if self.writes else OutsideSidecar(environment.places, path)
        self.displaced = Displaced(self.sidecar)
        self.sidecar.assume_local_writers = self.policy.assume_local_writers
        self.ignore = Ignore(self.policy.ignore, self.layout.spec.run_files)
        tracker = TransitionTracker(self.top, self.layout.key, environment.run_states, path)
        self.table = RunTable(self.layout.key, tracker)
        self.overview = Overview()
        self.checkout = Checkout(frozenset(key for key, value in options.items() if value is True), self._first_pass)
        self.chores = Record()
        """The findings and waits of the workspace itself."""
        self.settings_digest = ""
        """Stands for everything outside a run that its record depends on."""
        self.containers: frozenset[str] = frozenset()
        self.structure: set[str] = set()
        """The folders outside any run that bear on which runs there are."""
        self._survey_findings: tuple[Finding, ...] = ()
        self._newly_locked = False
        self.link: str | None = None
        """The path by which its project reaches it, if that goes through a link."""
        self.named = False
        """Whether the user named its layout, which then never gives way to another."""
        self.is_given = True
        """Whether the user named it or its project. Not so for a worktree, or a project found in a folder of them."""

    @cached_property
    def origin(self) -> projects.Origin:
        return projects.origin_of(self.link or self.top.path, self.layout.spec)

    @property
    def project(self) -> str:
        """Its project's folder, which is the same for all of that project's worktrees."""
        return self.origin.project

    @cached_property
    def history(self) -> History:
        entry = KeptWorkspace(self.address, self.path, self.project, self.layout.name, self.policy.history_keep, None)
        finder = RunFinder(self.address, self.top, self.layout, self.table.runs)
        return History(self.environment.history, entry, finder, self.layout)

    @cached_property
    def shared_name(self) -> tuple[str, str, str]:
        """The same for this workspace in each of its project's worktrees."""
        return self.project, (self.link or self.top.path).removeprefix(self.origin.checkout), self.layout.name

    def _first_pass(self, repository: git.Repository) -> float:
        """Naming a main checkout hands over what git has put there so far. Nothing else does."""
        if not self.is_given or repository.worktree:
            return 0
        return first_pass.time_of(
            self.environment.places, repository, self.environment.named_at, keep=self.sidecar.owned
        )

    def close(self) -> None:
        self.release()
        for relative in self.table.paths():
            self.environment.indexes.take(self.top.path_of(relative))
        self.top.close()

    def acquire(self, *, timeout: float = 0, sign: bool = False) -> None:
        self.sidecar.acquire(timeout=timeout, sign=sign)
        self._newly_locked = True

    def release(self) -> None:
        try:
            self.displaced.sweep(closing=True)
        finally:
            self.sidecar.release()

    def load_records(self) -> None:
        cached = self.environment.cache.all(self.address, CACHE_KIND)
        self.table.load({relative: Record.unpack(values) for relative, values in cached.items()})

    # Which runs there are

    def survey(self, mode: Mode, watch: Watch | None = None) -> set[str]:
        """List the runs. Returns those that are new, replaced or gone; all, if the settings changed."""
        context = self.pass_context(mode)
        self.containers, self.structure, found = list_runs(context, self.layout, self.containers, watch)
        with context.guard("use it", ".runclerk"):
            if self._newly_locked and self.sidecar.owned:
                rebind_journal(self.sidecar, {context.site.inode, *found.values()})
                memo = context.site.memo
                is_named = self.named or (memo.get("layout") == self.layout.name and memo.get("named"))
                context.remember(layout=self.layout.name, named=is_named or None)
                self._newly_locked = False
                if (repository := git.repository_of(self.path)) and git.stamp_at(repository.git_folder):
                    self._first_pass(repository)
            if self.sidecar.owned and not (mode.dry_run or context.findings):
                forget_gone_runs(context, map(self.layout.key, found))
        context.findings += refusals(self.layout, self.path, self.options, self.environment.settings.defaults)
        self._survey_findings, self.policy = (
            tuple(context.findings),
            policy_in_force(self.layout, self.options, self._mount),
        )
        if self.policy != policy_wanted(self.layout, self.options, self._mount):
            self._survey_findings += (mounts.unseen_writers(self.path, self._mount),)
        self.checkout.count_runs(found, self.layout.in_completed)
        opted_in = sorted(self.checkout.opted_in)
        inputs = self.layout.name, self.layout.context(), self.policy, opted_in, self.environment.settings.custom
        token = self.history.register(context, self.environment.history_max)
        digest = fingerprint(ascii((inputs, token)).encode())[:16]
        all_due, self.settings_digest = digest != self.settings_digest, digest
        if all_due:
            with context.guard("survey it"):
                self._drop_former_runs(self.table.records.keys() - found.keys(), mode)
        due = {relative for relative, inode in found.items() if all_due or self.table.runs.get(relative) != inode}
        for relative in due:
            self.table.register(relative, found[relative])
        return due | (self.table.paths() - found.keys())

    def _drop_former_runs(self, paths: set[str], mode: Mode) -> None:
        """Folders that were runs by an earlier layout, and are still there, must get no pass by this one."""
        for relative in paths:
            container, name = os.path.split(relative)
            is_run = (container or ".") in self.containers and self.layout.is_run_name(container or ".", name)
            if not is_run and self.top.has_folder(relative):
                self.apply([Outcome(relative, None)], mode)

    def twins(self, relative: str) -> list[str]:
        """Other folders that have this run's id."""
        return sorted(other for other in self.table.namesakes(relative) if self.top.has_folder(other))

    def findings(self) -> list[Finding]:
        records = (self.chores, *list(self.table.records.values()))
        return sorted({*self._survey_findings, *(finding for record in records for finding in record.findings)})

    # What a pass needs

    def site(self, folder: Folder, relative: str) -> JournaledFolder:
        key = WORKSPACE_KEY if folder is self.top else self.layout.key(relative)
        return JournaledFolder(self.sidecar, folder, relative, key, lease=self.policy.lease)

    def cached_digests(self, key: str) -> dict[str, tuple[Stamp, str]]:
        return self.environment.cache.get(self.address, "digests", key) or {}

    def can_index(self, relative: str) -> bool:
        """Whether a run here may be kept in memory. Not with strict rows, whose checks read the whole manifest."""
        return self.policy.manifest and self.layout.rows_have_size and not self.layout.in_completed(relative)

    def index_tag(self, site: FolderView) -> object:
        """A run's index holds only while this stays the same."""
        return site.inode, self.settings_digest

    def pass_context(self, mode: Mode, checkpoint: Checkpoint = no_checkpoint) -> PassContext:
        site, now = self.site(self.top, "."), self.clock()
        return PassContext(
            top=self.top,
            site=site,
            policy=self.policy,
            mode=mode,
            now=now,
            checkpoint=checkpoint,
            checkout=self.checkout,
        )

    def run_context(
        self, site: JournaledFolder, listing: Listing, twins: list[str], mode: Mode, checkpoint: Checkpoint
    ) -> RunContext:
        run = RunContext(
            top=self.top,
            site=site,
            policy=self.policy,
            mode=mode,
            now=self.clock(),
            checkpoint=checkpoint,
            id=os.path.basename(site.folder.path),
            guards_folder_mtime=self.layout.guards_folder_mtime,
            relative=site.relative,
            listing=listing,
            twins=twins,
            hasher=self.hasher,
            narrative_name=self.layout.narrative,
            checkout=self.checkout,
            manifest_name=manifest.OTHER_NAME if manifest.OTHER_NAME in listing.files else manifest.NAME,
        )
        measure_quiet(run, self.layout.is_event_log)
        return run

    @contextmanager
    def open_run(self, relative: str, mode: Mode) -> Iterator[RunContext]:
        """A run with its state read, for a write that is not part of a pass."""
        with self.top.child(relative) as folder:
            site, listing = self.site(folder, relative), scan(folder, self.ignore)
            run = self.run_context(site, listing, self.twins(relative), mode, no_checkpoint)
            with run.guard("read its state"):
                run.state = read_state(run, self.layout) or run.state
            yield run

    @contextmanager
    def read_run(self, relative: str, mode: Mode) -> Iterator[Run]:
        """The same for a query, which cannot write."""
        with self.open_run(relative, mode._replace(dry_run=True)) as run:
            yield run

    # What a pass leaves

    def apply(self, outcomes: Iterable[Outcome], mode: Mode) -> Applied:
        """Keep the results of passes: in the table, in the cache and in the activity log."""
        changed, cache = [outcome for outcome in outcomes if not outcome.unchanged], self.environment.cache
        applied = self.table.apply(changed, self.clock(), dry_run=mode.dry_run)
        if not mode.dry_run:
            for outcome in changed:
                key = self.layout.key(outcome.relative)
                cache.put(self.address, CACHE_KIND, outcome.relative, outcome.record and outcome.record.pack())
                if outcome.digests or not self.table.has_key(key):
                    cache.put(self.address, "digests", key, outcome.digests)
            transitions = [*applied.transitions, *(each for outcome in changed for each in outcome.transitions)]
            self.log([action for outcome in changed for action in outcome.actions], transitions)
        return applied

    def log(self, actions: Sequence[Action], transitions: Sequence[Transition] = ()) -> None:
        """Every action and transition passes through here once, whichever process saw it."""
        activity.record(self.environment.places, [*actions, *transitions])
        if transitions and self.environment.settings.hooks:
            self.environment.hooks.fire([self._change(transition) for transition in transitions])

    def _change(self, transition: Transition) -> Change:
        relative = transition.path[len(self.top.path) + 1 :] or "."

        def is_from_git() -> bool:
            with suppress(OSError, RunclerkError), self.open_run(relative, Mode(dry_run=True)) as run:
                return run.written_by_git() is not None
            return False

        run = self.table.records.get(relative, Record()).summary
        return Change(transition, run, self.project, (*self.shared_name, transition.key), is_from_git)

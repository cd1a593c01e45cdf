"""One workspace: its layout and settings, its runs, and what the last pass learned of each."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from runclerk.engine.record import Outcome, Record
from runclerk.engine.retry import schedule_retry
from runclerk.engine.settings import Settings
from runclerk.handlers import manifest
from runclerk.handlers.overview import Overview
from runclerk.layouts import registry
from runclerk.model.context import PassContext, RunContext
from runclerk.model.mode import Mode
from runclerk.model.run import Run, measure_quiet
from runclerk.model.state import Summary
from runclerk.schemas.errors import Finding
from runclerk.schemas.policy import Policy
from runclerk.storage import activity
from runclerk.storage.activity import Action
from runclerk.storage.app_paths import AppPaths
from runclerk.storage.cache import Cache
from runclerk.storage.digests import Checkpoint, Hasher
from runclerk.storage.folder import ABSENT, Folder, Stamp, joined
from runclerk.storage.journal import JournaledFolder, rebind_journal
from runclerk.storage.listing import Ignore, Listing, Watch, scan
from runclerk.storage.manifests import Displaced
from runclerk.storage.sidecar import WORKSPACE_KEY, Sidecar, fingerprint


def no_checkpoint() -> None:
    """For work that nothing interrupts."""


@dataclass
class Environment:
    """What all the workspaces of one process share."""

    places: AppPaths
    settings: Settings
    cache: Cache
    clock: Callable[[], float] = time.time


class Workspace:
    def __init__(
        self,
        path: str,
        layout: str,
        options: dict[str, Any],
        environment: Environment,
        hasher: Hasher | None = None,
    ) -> None:
        self.path, self.options, self.environment, self.clock = path, options, environment, environment.clock
        self.layout = registry.layouts(environment.settings.custom)[layout]()
        self.hasher = hasher or Hasher()
        self.top = Folder.open(path)
        self.sidecar = Sidecar(self.top)
        self.displaced = Displaced(self.sidecar)
        self.policy = replace(Policy(), **{**self.layout.defaults(), **options})
        self.ignore = Ignore(self.policy.ignore)
        self.settings_digest = ""
        """Stands for everything outside a run that its record depends on."""
        self.containers: frozenset[str] = frozenset()
        self.structure: set[str] = set()
        """The folders outside any run that bear on which runs there are."""
        self.runs: dict[str, int] = {}
        """The inode of each folder that may be a run, by relative path."""
        self.records: dict[str, Record] = {}
        self.chores = Record()
        """The findings and waits of the workspace itself."""
        self._surveyed: tuple[Finding, ...] = ()
        self._by_key: dict[str, tuple[str, ...]] = {}
        self._rebind = False
        self._overview = Overview()
        self._lock = threading.Lock()

    def close(self) -> None:
        self.release()
        self.top.close()

    def acquire(self, *, timeout: float = 0, sign: bool = False) -> None:
        self.sidecar.acquire(timeout=timeout, sign=sign)
        self._rebind = True

    def release(self) -> None:
        try:
            self.displaced.sweep(closing=True)
        finally:
            self.sidecar.release()

    def load_records(self) -> None:
        cached = self.environment.cache.all(self.path, "run")
        self.records = {relative: Record.unpack(values) for relative, values in cached.items()}

    # Which runs there are

    def survey(self, mode: Mode, watch: Watch | None = None) -> set[str]:
        """List the runs. Returns those that are new, replaced or gone; all, if their context changed."""

        structure: set[str] = set()

        @cache
        def folders_in(relative: str) -> dict[str, int]:
            try:
                with self.top.child(relative) as folder:
                    structure.add(relative)
                    if watch:
                        watch(folder.descriptor, relative)
                    with os.scandir(folder.descriptor) as entries:
                        return {entry.name: entry.inode() for entry in entries if entry.is_dir(follow_symlinks=False)}
            except OSError as error:
                if error.errno not in ABSENT:
                    context.fail(error, "list it", relative)
                return {}

        context, containers = self.pass_context(mode), list(self.containers)
        folders_in(".")
        with context.guard("survey it"):
            containers = self.layout.survey(context, lambda relative: sorted(folders_in(relative)))
        found = {
            joined(container, name): inode
            for container in containers
            for name, inode in folders_in(container).items()
            if self.layout.is_run_name(container, name)
        }
        if self.layout.is_single_run:
            found["."] = context.site.inode
        with context.guard("use it", ".runclerk"):
            if self._rebind and self.sidecar.owned:
                rebind_journal(self.sidecar, {context.site.inode, *found.values()})
                context.remember(layout=self.layout.name)
                self._rebind = False
        self.containers, self.structure, self._surveyed = (
            frozenset(containers),
            structure,
            tuple(context.findings),
        )
        self.policy = replace(Policy(), **{**self.layout.defaults(), **self.options})
        shapes = self.environment.settings.custom
        digest = fingerprint(ascii((self.layout.name, self.layout.context(), self.policy, shapes)).encode())[:16]
        due = {
            relative
            for relative, inode in found.items()
            if self.runs.get(relative) != inode or digest != self.settings_digest
        }
        self.settings_digest = digest
        for relative in due:
            self.register(relative, found[relative])
        return due | ({*self.runs, *self.records} - found.keys())

    def register(self, relative: str, inode: int = 0) -> None:
        with self._lock:
            if relative not in self.runs:
                key = self.layout.key(relative)
                self._by_key[key] = (*self._by_key.get(key, ()), relative)
            self.runs[relative] = inode or self.runs.get(relative, 0)

    def namesakes(self, relative: str) -> list[str]:
        """Other known folders with this run's id. Some may have gone since."""
        return [other for other in self._by_key.get(self.layout.key(relative), ()) if other != relative]

    def twins(self, relative: str) -> list[str]:
        return sorted(other for other in self.namesakes(relative) if self.top.has_folder(other))

    def summaries(self) -> list[Summary]:
        return [record.summary for record in list(self.records.values()) if record.summary]

    def findings(self) -> list[Finding]:
        records = (self.chores, *list(self.records.values()))
        return sorted({*self._surveyed, *(finding for record in records for finding in record.findings)})

    # What a pass needs

    def site(self, folder: Folder, relative: str) -> JournaledFolder:
        key = WORKSPACE_KEY if folder is self.top else self.layout.key(relative)
        return JournaledFolder(self.sidecar, folder, relative, key, lease=self.policy.lease)

    def cached_digests(self, key: str) -> dict[str, tuple[Stamp, str]]:
        return self.environment.cache.get(self.path, "digests", key) or {}

    def pass_context(self, mode: Mode, checkpoint: Checkpoint = no_checkpoint) -> PassContext:
        site = self.site(self.top, ".")
        return PassContext(
            top=self.top, site=site, policy=self.policy, mode=mode, now=self.clock(), checkpoint=checkpoint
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
            manifest_name=manifest.OTHER_NAME if manifest.OTHER_NAME in listing.files else manifest.NAME,
        )
        measure_quiet(run, self.layout.is_event_log)
        return run

    @contextmanager
    def open_run(self, relative: str, mode: Mode) -> Iterator[RunContext]:
        """A run with its state read, for work that is not a pass."""
        with self.top.child(relative) as folder:
            site, listing = self.site(folder, relative), scan(folder, self.ignore)
            run = self.run_context(site, listing, self.twins(relative), mode, no_checkpoint)
            with run.guard("read its state"):
                run.state = self.layout.read(run) or run.state
            yield run

    @contextmanager
    def read_run(self, relative: str, mode: Mode) -> Iterator[Run]:
        """The same for a query, which cannot write."""
        with self.open_run(relative, mode._replace(dry_run=True)) as run:
            yield run

    # What a pass leaves

    def log(self, actions: Iterable[Action]) -> None:
        activity.record(self.environment.places, actions)

    def absorb(self, outcome: Outcome, mode: Mode) -> bool:
        """Keep a pass's result. True if the overview may have to change."""
        if outcome.unchanged:
            return False
        relative, record, cache = outcome.relative, outcome.record, self.environment.cache
        key, before = self.layout.key(relative), self.records.get(relative, Record())
        if outcome.follow:
            self.register(outcome.follow)
        if record is None:
            with self._lock:
                self.runs.pop(relative, None)
                self.records.pop(relative, None)
                others = tuple(other for other in self._by_key.pop(key, ()) if other != relative)
                self._by_key.update({key: others} if others else {})
        else:
            self.register(relative)
            self.records[relative] = record
        if not mode.dry_run:
            cache.put(self.path, "run", relative, record and record.pack())
            if outcome.digests or key not in self._by_key:
                cache.put(self.path, "digests", key, outcome.digests)
            activity.record(self.environment.places, outcome.actions)
        return record is None or record.shown() != before.shown()

    def workspace_chores(self, mode: Mode, checkpoint: Checkpoint = no_checkpoint) -> PassContext:
        """The pass over the workspace itself: the layout's chores, then the overview."""
        context, runs = self.pass_context(mode, checkpoint), self.summaries()
        outline = None
        with context.guard("tend it"):
            outline = self.layout.workspace_chores(context, runs)
            context.findings += self.sidecar.rescue_findings()
        self.chores = self.chores._replace(findings=tuple(context.findings))
        if outline and self.policy.overview and not mode.skip_hashing:
            with context.guard("write the overview"):
                self._overview.update(context, outline, runs, self.findings())
        failures = schedule_retry(context, self.chores.failures)
        self.chores = Record(
            None, tuple(context.findings), context.waiting, b"", context.wake, context.again, failures=failures
        )
        if not mode.dry_run:
            activity.record(self.environment.places, context.actions)
        return context

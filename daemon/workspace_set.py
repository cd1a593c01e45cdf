"""The daemon's roots, and a live workspace for each workspace that they hold."""

import logging
import os
import time
from collections.abc import Sequence
from contextlib import suppress

from runclerk.daemon.arrivals import Arrival
from runclerk.daemon.live_workspace import LiveWorkspace
from runclerk.daemon.pauses import Pauses
from runclerk.daemon.root_listener import RootListener
from runclerk.daemon.root_set import RootSet
from runclerk.daemon.scheduler import Scheduler
from runclerk.daemon.tasks import DaemonServices
from runclerk.engine.config.config_file import Root
from runclerk.engine.discovery.followed_root import FollowedRoot
from runclerk.engine.discovery.search import Found, still_open
from runclerk.engine.lost_runs import LostRuns
from runclerk.schemas.errors import Finding, finding_for
from runclerk.schemas.text import printable
from runclerk.storage.system import open_files

log = logging.getLogger("runclerk")
_CHECK_ALL_EVERY = 300.0
"""Seconds between looks at every workspace.

Other ticks attend only to the workspaces in which something has happened.
"""
_REPOSITORY_CHECKS_A_TICK = 2


class WorkspaceSet:
    """Starts and stops managing workspaces as they come and go under the roots.

    Only one thread changes it at a time. Others may read its attributes, which are replaced, not
    edited.
    """

    def __init__(self, services: DaemonServices, pauses: Pauses) -> None:
        self._services = services
        self._environment = services.environment
        self._pauses = pauses
        self.scheduler = Scheduler(self._environment.clock)
        stored = self._environment.places.read_state("compressed")
        self._compressed: dict[str, float] = stored.get("paths", {})
        self.root_set = RootSet(services)
        self.lost_runs = LostRuns(self._environment, has_passes=True)
        self.live: dict[str, LiveWorkspace] = {}
        """The managed workspaces, by address."""
        self.arriving: dict[str, Found] = {}
        """The workspaces that have been found, but are still being copied or checked out."""
        self._arrivals: dict[str, Arrival] = {}
        self.found: dict[str, Found] = {}
        self._refused: dict[str, Finding] = {}
        self._awaited_roots: set[RootListener] = set()
        self._just_searched: set[RootListener] = set()
        self._outside_git: list[str] = []
        self._next_check_of_all = time.monotonic() + _CHECK_ALL_EVERY

    @property
    def roots(self) -> list[FollowedRoot]:
        return [listener.followed for listener in self.root_set.listeners]

    def set_roots(self, wanted: Sequence[Root]) -> None:
        self.root_set.replace(wanted)

    def findings(self) -> list[Finding]:
        """Return the findings of the roots and their searches."""
        found = [
            each for root in self.roots for each in (root.finding, *root.contents.findings) if each
        ]
        return still_open(
            [*found, *self._refused.values()], [live.path for live in self.live.values()]
        )

    def refresh(self) -> None:
        """Search the roots that have changed, take on new workspaces, and let go of those gone."""
        for listener in self._awaited_roots:
            # Half copied, a workspace may have looked like another layout.
            listener.is_stale = True
        before = {listener: listener.searches for listener in self.root_set.listeners}
        searched = set[RootListener]()
        if self.root_set.refresh():
            self._match_roots()
            searched = {
                listener for listener, count in before.items() if listener.searches != count
            }
        self._look_for_new_repositories(searched | self._just_searched)
        self._just_searched = searched

    def _look_for_new_repositories(self, searched: set[RootListener]) -> None:
        """Have some workspaces check whether a git repository has appeared around them.

        A new `.git` at a project's top leads to a search, perhaps before git has filled it. One
        above a root gives no event, so the workspaces that lie in no repository take turns to look.
        """
        due = [
            address for listener in searched for address in listener.followed.contents.workspaces
        ]
        if not self._outside_git:
            self._outside_git = [
                key
                for key, live in self.live.items()
                if live.workspace.is_given and not live.repository_stamp
            ]
        for _ in range(min(len(self._outside_git), _REPOSITORY_CHECKS_A_TICK)):
            due.append(self._outside_git.pop())
        for live in filter(None, map(self.live.get, due)):
            live.notice_new_repository()

    def tick(self) -> None:
        """Refresh the roots, and give a tick to each workspace that is awake."""
        self.scheduler.notice_clock_jump()
        awake = self._services.awake
        if time.monotonic() >= self._next_check_of_all:
            self._next_check_of_all = time.monotonic() + _CHECK_ALL_EVERY
            awake.update(self.live.values())
        if awake and not all(
            live.workspace.is_in_place() for live in self.live.values() if live in awake
        ):
            self._match_roots()
        self.refresh()
        if not awake:
            return
        due = {awake.pop() for _ in range(len(awake))}
        for live in [live for live in self.live.values() if live in due]:
            try:
                live.tick()
            except OSError as error:
                log.warning("%s: %s", printable(live.path), error)
        self.save_compression_times()

    def close(self) -> None:
        self.scheduler.close()
        self.save_compression_times()
        self.root_set.replace([])
        closing = self.live
        self.live = {}
        self.arriving = {}
        for live in closing.values():
            live.close()

    def _match_roots(self) -> None:
        """Make the live workspaces match what the roots' searches have found."""
        wanted: dict[str, tuple[Found, RootListener]] = {}
        # A root inside another comes later, so its settings win.
        for listener in self.root_set.listeners:
            for address, found in listener.followed.contents.workspaces.items():
                wanted[address] = found, listener
        replaced = {
            address for address, live in self.live.items() if not live.workspace.is_in_place()
        }
        self._let_go(
            {
                address
                for address in self.live
                if address in replaced
                or address not in wanted
                or wanted[address][0] != self.found[address]
            }
        )
        arriving: dict[str, Found] = {}
        refused = {}
        self._awaited_roots = set()
        left_out = []
        room = open_files.room_for_workspaces(open_files.WHILE_MANAGED)
        live = dict(self.live)
        # If there is no room for all, those that the user named come first.
        new = sorted(
            wanted.keys() - live.keys(), key=lambda key: (not wanted[key][0].is_given, key)
        )
        for address in new:
            found, listener = wanted[address]
            if len(live) + len(arriving) >= room:
                left_out.append(found.folder)
                continue
            if listener.followed.has_moved():  # Its path may lead to a bare mount point now.
                listener.mark_stale()
                continue
            try:
                # Do not wait for a root that the user has just named, nor for named files, beside
                # which nothing is written.
                is_new_root = found.is_given and listener.searches == 1 and address not in replaced
                is_awaited = not is_new_root and address == found.folder
                arrival = None
                if is_awaited:
                    arrival = self._arrivals.setdefault(address, Arrival(address))
                left = arrival.wait_left() if arrival else 0
                if left:
                    arriving[address] = found
                    self._awaited_roots.add(listener)
                    self._services.ask_for_tick(left)
                else:
                    live[address] = self._take_on(
                        address, found, arrival, came_later=listener.searches > 1
                    )
            except (FileNotFoundError, NotADirectoryError):
                listener.mark_stale()
            except OSError as error:
                refused[address] = finding_for(error, found.folder, "open it")
        if left_out:
            refused[left_out[0]] = open_files.limit_finding(left_out)
        self.live = live
        self.arriving = arriving
        self._refused = refused
        self._arrivals = {address: self._arrivals[address] for address in arriving}

    def _take_on(
        self, address: str, found: Found, arrival: Arrival | None, *, came_later: bool
    ) -> LiveWorkspace:
        last_compression = self._compressed.get(address, self._environment.clock())
        live = LiveWorkspace(address, found.layout, found.options, self._services, last_compression)
        live.workspace.link = found.link
        live.workspace.is_given = found.is_given
        live.workspace.named = found.named
        live.workspace.came_later = came_later
        live.ownership.arrival = arrival
        live.ownership.set_paused(self._pauses.is_paused(live.path))
        live.router.start()
        settings = live.workspace.settings
        self.scheduler.add_rescan(address, settings.rescan_every, live.rescan)
        self.scheduler.add_compression(
            address, settings.compress_schedule, last_compression, live.on_compression_due
        )
        self.found[address] = found
        self._services.awake.add(live)
        log.info("%s: keeping this %s workspace", printable(address), found.layout)
        return live

    def _let_go(self, addresses: set[str]) -> None:
        if not addresses:
            return
        self.save_compression_times()
        before = self.live
        self.live = {address: live for address, live in before.items() if address not in addresses}
        for address in sorted(addresses):
            found = self.found.pop(address)
            self.scheduler.remove(address)
            log.info("%s: no longer kept", printable(address))
            before[address].close()
            # Worktrees come and go without end, so what is stored about them must not pile up.
            if not (found.is_given or os.path.lexists(found.folder)):
                self._environment.cache.forget(before[address].path)
                self._compressed.pop(address, None)
        self.save_compression_times(even_unchanged=True)

    def save_compression_times(self, *, even_unchanged: bool = False) -> None:
        """Store when each workspace was last compressed, for the schedule after a restart."""
        times = {
            **self._compressed,
            **{address: live.compression.last for address, live in self.live.items()},
        }
        if even_unchanged or times != self._compressed:
            self._compressed = times
            with suppress(OSError):
                self._environment.places.write_state("compressed", {"paths": times})

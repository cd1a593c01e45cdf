"""The daemon's roots, and a live workspace for each workspace that they hold."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from runclerk.daemon.live_workspace import LiveWorkspace
from runclerk.daemon.pauses import Pauses
from runclerk.daemon.scheduler import Scheduler
from runclerk.daemon.tasks import DaemonServices
from runclerk.engine.roots import FollowedRoot
from runclerk.engine.settings import Root
from runclerk.schemas.text import printable

log = logging.getLogger("runclerk")


class WorkspaceSet:
    """Only one thread changes it at a time. Others may read `roots` and `live`, which are replaced, not edited."""

    def __init__(self, services: DaemonServices, pauses: Pauses) -> None:
        self._services, self._environment, self._pauses = services, services.environment, pauses
        self._scheduler = Scheduler()
        self._compressed: dict[str, float] = self._environment.places.read_state("compressed").get("paths", {})
        self.roots: list[FollowedRoot] = []
        self.live: dict[str, LiveWorkspace] = {}

    def set_roots(self, wanted: Sequence[Root]) -> None:
        kept = [followed for followed in self.roots if followed.root in wanted]
        fresh = [root for root in wanted if all(root != followed.root for followed in kept)]
        followed = [*kept, *(FollowedRoot(root, self._environment.settings.custom) for root in fresh)]
        self.roots = sorted(followed, key=lambda each: each.real_path)

    def refresh(self) -> None:
        """Search the roots again, take on the workspaces that have come, and let go of those that have gone."""
        wanted: dict[str, tuple[str, dict[str, Any]]] = {}
        for followed in self.roots:  # A root inside another comes later, so its settings win.
            followed.refresh()
            if followed.present:
                wanted.update({path: (name, followed.root.options) for path, name in followed.workspaces.items()})
        for path, live in self.live.items():
            if wanted.get(path) != (live.workspace.layout.name, live.workspace.options) or not live.is_in_place():
                self._let_go(path)
        for path in wanted.keys() - self.live.keys():
            with suppress(OSError):  # It is missing, and `status` says so.
                self._take_on(path, *wanted[path])

    def tick(self) -> None:
        self.refresh()
        for live in self.live.values():
            try:
                live.tick()
            except OSError as error:
                log.warning("%s: %s", printable(live.path), error)
        self.save_compression_times()

    def close(self) -> None:
        self._scheduler.close()
        self.save_compression_times()
        closing, self.roots, self.live = self.live, [], {}
        for live in closing.values():
            live.close()

    def _take_on(self, path: str, layout: str, options: dict[str, Any]) -> None:
        last_compression = self._compressed.get(path, self._environment.clock())
        live = LiveWorkspace(path, layout, options, self._services, last_compression)
        live.ownership.set_paused(self._pauses.is_paused(path))
        live.router.start()
        policy = live.workspace.policy
        self._scheduler.add(path, policy.rescan_every, live.rescan, policy.compress_schedule, live.compress_if_due)
        self.live = {**self.live, path: live}
        log.info("%s: keeping this %s workspace", printable(path), layout)

    def _let_go(self, path: str) -> None:
        self.save_compression_times()
        live = self.live[path]
        self.live = {other: kept for other, kept in self.live.items() if other != path}
        self._scheduler.remove(path)
        log.info("%s: no longer kept", printable(path))
        live.close()

    def save_compression_times(self, *, even_unchanged: bool = False) -> None:
        times = {**self._compressed, **{path: live.compression.last for path, live in self.live.items()}}
        if even_unchanged or times != self._compressed:
            self._compressed = times
            with suppress(OSError):
                self._environment.places.write_state("compressed", {"paths": times})

"""The daemon's roots.

Each is searched again when an event, or a look at its folders, shows that it has changed.
"""

from collections.abc import Sequence

from runclerk.daemon.root_listener import Check, RootListener
from runclerk.daemon.tasks import DaemonServices
from runclerk.engine.config.config_file import Root
from runclerk.engine.discovery.followed_root import FollowedRoot
from runclerk.engine.discovery.inspection import Attention
from runclerk.storage.state import project_folders

_TICKS_A_BATCH = 3
"""The ticks from one batch of checks to the next: nine seconds.

A sleeping process starts with cold caches, so one batch costs less than three small ones.
"""
_FEW_CHECKS = 50
_MOST_CHECKS = 3000
_BATCHES_A_ROUND = {Attention.POLLED: 1, Attention.OCCASIONAL: 13, Attention.WATCHED: 33}
"""The batches over which each kind of check is spread.

What is watched is checked too, in case an event was lost.
"""


class _Rotation:
    """Spreads checks evenly over the batches of a round."""

    def __init__(self, attention: Attention) -> None:
        self._attention = attention
        self._checks: list[Check] = []
        self._ticks = self._position = 0

    def gather(self, listeners: Sequence[RootListener]) -> None:
        self._checks = [
            check for listener in listeners for check in listener.checks.get(self._attention, ())
        ]

    def tick(self) -> None:
        total = len(self._checks)
        batches = _BATCHES_A_ROUND[self._attention]
        self._ticks += 1
        is_watched = self._attention is Attention.WATCHED
        is_batched = total > _FEW_CHECKS or is_watched
        if is_batched and self._ticks % _TICKS_A_BATCH:
            return
        fewest = 0 if is_watched else _FEW_CHECKS
        count = min(max(total // batches + 1, fewest), _MOST_CHECKS)
        start = self._position if self._position < total else 0
        self._position = start + count
        for check in self._checks[start : start + count]:
            check()


class RootSet:
    """Holds a listener for each root, and searches the roots that have changed."""

    def __init__(self, services: DaemonServices) -> None:
        self._services = services
        self._environment = services.environment
        self.listeners: list[RootListener] = []
        """Sorted by path, so that a root inside another comes later."""
        self._rotations = [_Rotation(attention) for attention in Attention]
        self._has_changed = False
        services.on_watch_limit = self._give_up_watches

    def _give_up_watches(self) -> None:
        """Drop the roots' watches, and poll the roots until the next reload.

        Workspaces and other programs need the watches more.
        """
        for listener in self.listeners:
            listener.give_up_watches()

    def replace(self, wanted: Sequence[Root]) -> None:
        """Follow exactly the `wanted` roots, reusing the listeners of those already followed."""
        listeners = [listener for listener in self.listeners if listener.followed.root in wanted]
        for listener in set(self.listeners) - set(listeners):
            listener.stop()
        folders_of_projects = project_folders.known(self._environment.places)
        for root in wanted:
            if all(root != listener.followed.root for listener in listeners):
                followed = FollowedRoot(
                    root, self._environment.config.custom, self._environment.places
                )
                followed.held_projects = followed.real_path in folders_of_projects
                listeners.append(RootListener(followed, self._services))
        self.listeners = sorted(listeners, key=lambda each: each.followed.real_path)
        self._has_changed = True

    def restart(self) -> None:
        for listener in self.listeners:
            listener.restart()

    def refresh(self) -> bool:
        """Search the roots that are due. Return whether any was searched, or the set replaced."""
        for rotation in self._rotations:
            rotation.tick()
        changed = self._has_changed
        self._has_changed = False
        for listener in [listener for listener in self.listeners if listener.is_stale]:
            left = listener.rest_left()
            if left > 0:
                self._services.ask_for_tick(left)
                continue
            followed = listener.followed
            held_projects = listener.followed.held_projects
            changed = True
            listener.search()
            if followed.held_projects and not held_projects:
                project_folders.note(
                    self._environment.places, followed.real_path, holds_projects=True
                )
        if changed:
            for rotation in self._rotations:
                rotation.gather(self.listeners)
        return changed

"""What all the workspaces of one process share: the settings, the clock, and runclerk's stores."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from runclerk.engine.config.config_file import Config
from runclerk.engine.hooks.calls import Hooks
from runclerk.engine.known_agents import KnownAgents
from runclerk.engine.run_index import RunIndexes
from runclerk.history.store.database import Database
from runclerk.schemas.settings import Settings
from runclerk.storage.state import root_folders
from runclerk.storage.state.app_paths import AppPaths
from runclerk.storage.state.cache import Cache
from runclerk.storage.state.run_states import RunStates
from runclerk.storage.system.spelling import real_path


@dataclass
class Environment:
    places: AppPaths
    config: Config
    cache: Cache
    clock: Callable[[], float] = time.time
    indexes: RunIndexes = field(default_factory=RunIndexes)
    agents: KnownAgents = field(default_factory=KnownAgents)

    def __post_init__(self) -> None:
        self.hooks = Hooks(self.places, lambda: self.config.hooks)

    @cached_property
    def run_states(self) -> RunStates:
        return RunStates(self.places)

    @cached_property
    def history(self) -> Database:
        return Database(self.places)

    @property
    def history_max(self) -> int:
        """Return the highest `history_max` of the defaults and of any root.

        A root with a lower setting is held to that, within this limit.
        """
        usual = self.config.defaults.get("history_max", Settings.history_max)
        return int(
            max([usual, *(root.options.get("history_max", usual) for root in self.config.roots)])
        )

    def away_roots(self) -> list[str]:
        """Return the real paths of the roots that are missing or unmounted."""
        return root_folders.away(self.places, (real_path(root.path) for root in self.config.roots))

    @cached_property
    def _roots_seen_at(self) -> dict[str, float]:
        return root_folders.first_seen(self.places)

    def followed_since(self, path: str) -> float | None:
        """Return since when the nearest root around this path is known, or None if none is."""
        while path not in self._roots_seen_at and path != "/":
            path = os.path.dirname(path)
        return self._roots_seen_at.get(path)

    def close(self) -> None:
        """Save and close the databases, as is also needed before a fork. Later use reopens them."""
        self.cache.flush()
        self.cache.close()
        self.run_states.flush()
        self.run_states.close()
        self.history.close()

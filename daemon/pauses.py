"""Records which folders are paused, in a state file that lasts through a restart."""

from runclerk.storage.folder import is_within
from runclerk.storage.state.app_paths import AppPaths


class Pauses:
    def __init__(self, places: AppPaths) -> None:
        self._places = places
        self._rules: dict[str, bool] = places.read_state("paused").get("paths", {})

    def is_paused(self, path: str) -> bool:
        """Return whether `path` is paused. The rule for the nearest folder around it decides."""
        around = [folder for folder in self._rules if is_within(path, folder)]
        return bool(around) and self._rules[max(around, key=len)]

    def set(self, folder: str, paused: bool) -> None:
        """Pause or resume a folder and everything in it, and save the rules."""
        self._rules = {
            other: value for other, value in self._rules.items() if not is_within(other, folder)
        }
        if self.is_paused(folder) != paused:
            self._rules[folder] = paused
        self.save()

    def save(self) -> None:
        self._places.write_state("paused", {"paths": self._rules})

"""Where runclerk keeps its own files."""

import json
import os
from contextlib import suppress
from typing import Any, NamedTuple

STATE_VERSION = 1


class AppPaths(NamedTuple):
    """The paths of the settings file, the state folder and the cache folder."""

    settings: str
    state: str
    cache: str

    @classmethod
    def find(cls) -> "AppPaths":
        """Return the paths below RUNCLERK_HOME if that is set, or else the platform's."""
        home = os.environ.get("RUNCLERK_HOME")
        if home:
            home = os.path.abspath(os.path.expanduser(home))
            return cls(f"{home}/config.toml", f"{home}/state", f"{home}/cache")
        from platformdirs import PlatformDirs

        folders = PlatformDirs("runclerk", appauthor=False)
        return cls(
            f"{folders.user_config_dir}/config.toml", folders.user_state_dir, folders.user_cache_dir
        )

    def in_state(self, name: str) -> str:
        """Return a path in the state folder, creating that folder if need be."""
        os.makedirs(self.state, mode=0o700, exist_ok=True)
        return f"{self.state}/{name}"

    def read_state(self, name: str) -> dict[str, Any]:
        """Return a JSON state file's content, or {} if it is absent or unreadable."""
        try:
            with open(f"{self.state}/{name}.json", "rb") as file:
                state = json.load(file)
        except (OSError, ValueError):
            return {}
        return state if isinstance(state, dict) else {}

    def write_state(self, name: str, state: dict[str, Any]) -> None:
        write_own_file(
            self.in_state(f"{name}.json"), json.dumps({**state, "version": STATE_VERSION}).encode()
        )

    def remove_state(self, name: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(f"{self.state}/{name}.json")


def write_own_file(path: str, data: bytes) -> None:
    """Replace a file atomically and durably. A link, as dotfile managers make, stays a link."""
    import shutil

    from runclerk.storage.flush import flush

    path = os.path.realpath(path)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    temporary = f"{path}.{os.urandom(6).hex()}.tmp"  # Another process may be writing the same file.
    try:
        with open(temporary, "xb") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(path, temporary)
            file.write(data)
            file.flush()
            flush(file.fileno())
        os.replace(temporary, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(temporary)
        raise
    folder = os.open(os.path.dirname(path), os.O_RDONLY)
    try:
        flush(folder)
    finally:
        os.close(folder)

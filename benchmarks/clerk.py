"""The installed `runclerk` command, with a home of its own."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from programs import RUNCLERK, Failed, Server, check, serving, timed, wait_until

from runclerk.daemon.control import client
from runclerk.storage.state.app_paths import AppPaths
from runclerk.systemd.environment import CLIENT_VARIABLES

MANIFEST = "index.json"


def digests_in(run: Path) -> dict[str, str | None]:
    """By path within the run; empty while there is no whole manifest."""
    try:
        return {
            row["path"]: row["sha"]
            for row in json.loads((run / MANIFEST).read_bytes())["artifacts"]
        }
    except (FileNotFoundError, ValueError):
        return {}


def check_manifests(runs: list[Path], expected: dict[str, str]) -> None:
    """`expected` holds every file's digest by absolute path."""
    found = {f"{run}/{path}": sha for run in runs for path, sha in digests_in(run).items()}
    if found != expected:
        wrong = {path for path, _ in found.items() ^ expected.items()}
        raise Failed(
            f"{len(wrong):,} manifest rows are wrong, missing or extra, such as {min(wrong)}"
        )


class Clerk:
    def __init__(self, home: Path) -> None:
        self.home = home
        self.environment = {**os.environ, "RUNCLERK_HOME": str(home), "HOME": f"{home}/user"}
        for name in ("NOTIFY_SOCKET", *CLIENT_VARIABLES):
            self.environment.pop(name, None)

    def without_wait(self, wanted: bool = True) -> "Clerk":
        """Turn the daemon's wait for quiet off, or back to its default."""
        (self.home / "config.toml").write_text(
            '[defaults]\nmanifest_quiet = "0s"\n' if wanted else ""
        )
        return self

    def timed(self, *arguments: str | Path, output: Path | None = None) -> float:
        return timed([RUNCLERK, *arguments], output, self.environment)

    def status(self) -> dict[str, Any] | None:
        """Ask over the socket, since a `status` process at each poll would compete with a scan."""
        home = self.home
        return client.status(AppPaths(f"{home}/config.toml", f"{home}/state", f"{home}/cache"))

    def _is_up_to_date(self, server: Server, workspaces: int) -> bool:
        server.check_alive()
        status = self.status()
        entries = status["workspaces"] if status else []
        check(
            all(entry["state"] != "polling" for entry in entries),
            "it polls; raise fs.inotify.max_user_watches",
        )
        return (
            sum(entry["state"] == "watching" and not entry["pending"] for entry in entries)
            == workspaces
        )

    @contextmanager
    def watching(self, *roots: Path, workspaces: int = 0) -> Iterator[Server]:
        """A daemon that has finished its first scan, of so many `workspaces` if that is not one for
        each root.
        """
        expected = workspaces or len(roots)
        with serving([RUNCLERK, "watch", *roots], self.home / "output", self.environment) as server:
            wait_until(
                lambda: self._is_up_to_date(server, expected), "the daemon's first scan", every=0.25
            )
            server.wait_until_calm()
            yield server

"""Installs the user service, and makes sure that the daemon it starts really answers."""

import time

from runclerk.daemon.control import client
from runclerk.engine import settings
from runclerk.schemas.errors import RunclerkError
from runclerk.storage.app_paths import AppPaths
from runclerk.systemd.managers import Manager

_TIMEOUT = 20


def install(places: AppPaths, manager: Manager) -> int:
    """The pid of the running service."""
    settings.load(places)
    manager.require_running()
    if (running := client.status(places)) and not manager.runs_service():
        raise RunclerkError(
            f"a daemon (pid {running['pid']}) is running outside the service; run `runclerk stop` first"
        )
    manager.install()
    deadline = time.monotonic() + _TIMEOUT
    while time.monotonic() < deadline:
        if status := client.status(places):
            return int(status["pid"])
        time.sleep(0.1)
    raise RunclerkError(f"{manager.path} is installed, but the daemon does not answer. {manager.where_logs_are}")

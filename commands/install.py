"""Installs and removes the user service, and makes sure that its daemon really starts and stops."""

import time

from runclerk.daemon.control import client
from runclerk.engine.config import config_file
from runclerk.schemas.errors import RunclerkError
from runclerk.schemas.macos_privacy import is_protected, privacy_fix
from runclerk.storage.state.app_paths import AppPaths
from runclerk.systemd import environment
from runclerk.systemd.managers import Manager

_TIMEOUT = 20


def install(places: AppPaths, manager: Manager) -> int:
    """Install and start the service, and return its daemon's pid."""
    config_file.load(places)
    cache = environment.cache_around_interpreter()
    if cache:
        raise RunclerkError(
            f"this runclerk runs from the cache {cache}, as under `uvx` or `pipx run`, "
            "and the service would break "
            "when that is cleaned. Install runclerk with `uv tool install` or `pipx install`, "
            "and try again"
        )
    manager.require_running()
    running = client.status(places)
    if running and not manager.runs_service():
        raise RunclerkError(
            f"a daemon (pid {running['pid']}) is running outside the service; "
            "run `runclerk stop` first"
        )
    manager.install()
    deadline = time.monotonic() + _TIMEOUT
    while time.monotonic() < deadline:
        status = client.status(places)
        if status:
            return int(status["pid"])
        time.sleep(0.1)
    raise RunclerkError(
        f"{manager.path} is installed, but the daemon does not answer. {manager.where_logs_are}"
    )


def advice(places: AppPaths, manager: Manager) -> list[str]:
    """Return what the user still has to do for the installed service."""
    protected = [root.path for root in config_file.load(places).roots if is_protected(root.path)]
    privacy = None
    if protected:
        privacy = f"macOS may keep the service out of {', '.join(protected)}. {privacy_fix()}"
    return [text for text in (manager.advice(), privacy) if text]


def uninstall(places: AppPaths, manager: Manager) -> bool:
    """Stop and remove the service. Return False if it was not installed."""
    if manager.path.exists() and not manager.is_running():
        running = client.status(places)
        if running:
            raise RunclerkError(
                f"{manager.name} cannot be reached from this shell, "
                f"so the daemon (pid {running['pid']}) would run on. "
                "Run `runclerk stop` first, or uninstall from a login session"
            )
    return manager.uninstall()

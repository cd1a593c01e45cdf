"""Talks to the daemon: one line of JSON each way on its control socket.

This module imports little, so that `status` starts quickly.
"""

import json
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from runclerk.schemas.errors import NoDaemonError, RunclerkError, UsageError
from runclerk.storage.state.app_paths import AppPaths

SOCKET_NAME = "control.sock"
LOCK_NAME = "daemon.lock"
_LONGEST_SOCKET_PATH = 100
_changing_folder = threading.RLock()


@contextmanager
def socket_address(places: AppPaths) -> Iterator[str]:
    """Yield the address at which to bind or connect to the control socket.

    The socket lies in the state folder, which cron, ssh and the service manager all agree on. A
    socket's path holds only about 100 bytes, so if it is longer, the working folder is changed to
    the state folder for the duration.
    """
    path = f"{places.state}/{SOCKET_NAME}"
    if len(os.fsencode(path)) <= _LONGEST_SOCKET_PATH:
        yield path
        return
    with _changing_folder:
        here = os.open(".", getattr(os, "O_PATH", os.O_RDONLY))
        try:
            os.chdir(places.state)
            yield SOCKET_NAME
        finally:
            os.fchdir(here)
            os.close(here)


class Connection:
    """A connection to the daemon. Opening one raises NoDaemonError if none is running."""

    def __init__(self, places: AppPaths, timeout: float) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(timeout)
        try:
            with socket_address(places) as address:
                self._socket.connect(address)
        except (FileNotFoundError, ConnectionRefusedError, NotADirectoryError):
            self._socket.close()
            raise NoDaemonError from None
        self._replies = self._socket.makefile("rb")

    def ask(self, command: str, **arguments: Any) -> dict[str, Any]:
        """Send a request and return the reply. Raise the daemon's error if it replies with one."""
        try:
            self._socket.sendall(json.dumps({"command": command, **arguments}).encode() + b"\n")
            line = self._replies.readline()
        except TimeoutError:
            raise RunclerkError(
                "the daemon does not answer; it may be stopped or hung, so restart it"
            ) from None
        except ConnectionError:
            line = b""
        if not line.endswith(b"\n"):
            raise NoDaemonError
        reply: dict[str, Any] = json.loads(line)
        if "error" in reply:
            if reply.get("exit_code") == UsageError.exit_code:
                raise UsageError(reply["error"])
            raise RunclerkError(reply["error"])
        return reply

    def close(self) -> None:
        self._replies.close()
        self._socket.close()


def ask(places: AppPaths, command: str, timeout: float = 60, **arguments: Any) -> dict[str, Any]:
    """Send one request on a new connection, and return the reply."""
    connection = Connection(places, timeout)
    try:
        return connection.ask(command, **arguments)
    finally:
        connection.close()


def status(
    places: AppPaths, *, with_runs: bool = False, path: str | None = None
) -> dict[str, Any] | None:
    """Return the daemon's status, or None if there is no daemon. A path limits it to a project."""
    try:
        return ask(places, "status", timeout=10, with_runs=with_runs, path=path)
    except NoDaemonError:
        return None


def stop(places: AppPaths, timeout: float = 60) -> int:
    """Stop the daemon, wait until it has let go of everything, and return its pid."""
    from runclerk.storage.system import locks

    pid = int(ask(places, "stop")["pid"])
    with open(places.in_state(LOCK_NAME), "ab") as lock:
        if not locks.take(lock.fileno(), timeout):
            raise RunclerkError(
                f"the daemon (pid {pid}) has not stopped after {timeout:.0f} seconds"
            )
    return pid

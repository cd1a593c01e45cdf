"""The daemon's end of the control socket."""

import json
import logging
import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from runclerk.daemon.control.client import SOCKET_NAME, socket_address
from runclerk.schemas.errors import RunclerkError, UsageError
from runclerk.storage.state.app_paths import AppPaths

Handler = Callable[[dict[str, Any], ExitStack], dict[str, Any]]
"""Answers a request.

What it puts on the stack is undone when the client goes, or sends `return`.
"""

_REQUEST_LIMIT = 1 << 16
_TIMEOUT = 5.0
log = logging.getLogger("runclerk")


class ControlServer:
    """Serves each client on a thread of its own, so that one that stalls blocks nobody."""

    def __init__(self, places: AppPaths, handler: Handler) -> None:
        """Bind the socket, replacing any that is in the way.

        The caller holds the daemon lock, so an existing socket is a dead daemon's.
        """
        self._handler = handler
        self._path = places.in_state(SOCKET_NAME)
        self._closed = False
        with suppress(FileNotFoundError):
            os.unlink(self._path)
        self._socket = socket.socket(socket.AF_UNIX)
        with socket_address(places) as address:
            self._socket.bind(address)
        os.chmod(self._path, 0o600)
        self._identity = os.stat(self._path)
        self._socket.listen(128)

    def is_reachable(self) -> bool:
        """Return False once the socket's file has been deleted or replaced."""
        try:
            return os.path.samestat(os.stat(self._path), self._identity)
        except OSError:
            return False

    def start(self) -> None:
        threading.Thread(target=self._accept, name="control", daemon=True).start()

    def close(self) -> None:
        self._closed = True
        if self.is_reachable():
            with suppress(OSError):
                os.unlink(self._path)
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()

    def _accept(self) -> None:
        while not self._closed:
            try:
                client, _ = self._socket.accept()
                threading.Thread(
                    target=self._serve, args=(client,), name="client", daemon=True
                ).start()
            except (OSError, RuntimeError):
                # Out of descriptors or threads; stalled clients time out and free them.
                time.sleep(0.1)

    def _serve(self, client: socket.socket) -> None:
        with suppress(OSError), client, client.makefile("rb") as requests:
            client.settimeout(_TIMEOUT)
            with ExitStack() as loans:
                reply = self._answer(requests.readline(_REQUEST_LIMIT), loans)
                client.sendall(json.dumps(reply).encode() + b"\n")
                if not reply.get("lent"):
                    return
                client.settimeout(None)
                requests.readline(_REQUEST_LIMIT)
            client.sendall(b"{}\n")

    def _answer(self, line: bytes, loans: ExitStack) -> dict[str, Any]:
        try:
            try:
                request = json.loads(line)
            except (ValueError, RecursionError):
                request = None
            if not isinstance(request, dict) or not isinstance(request.get("path") or "", str):
                raise UsageError("a request is one line of JSON with a command")
            return self._handler(request, loans)
        except RunclerkError as error:
            return {"error": str(error), "exit_code": error.exit_code}
        except Exception as error:
            log.exception("fault in a control request")
            return {"error": f"the daemon failed: {error}", "exit_code": 1}

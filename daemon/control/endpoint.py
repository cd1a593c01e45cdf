"""The lock and the socket in the state folder, by which commands find the daemon."""

import logging
import os
from contextlib import suppress

from runclerk.daemon.control.client import LOCK_NAME, SOCKET_NAME
from runclerk.daemon.control.server import ControlServer, Handler
from runclerk.schemas.errors import RunclerkError
from runclerk.storage.state.app_paths import AppPaths
from runclerk.storage.system import locks

log = logging.getLogger("runclerk")


class Endpoint:
    """Holds the daemon's lock and socket, and can make them again if they are deleted."""

    def __init__(self, places: AppPaths, handler: Handler) -> None:
        self._places = places
        self._handler = handler
        self._lock: int | None = None
        self._server: ControlServer | None = None

    def lock(self, timeout: float) -> None:
        """Become this state folder's one daemon, or raise."""
        descriptor = os.open(self._places.in_state(LOCK_NAME), os.O_RDWR | os.O_CREAT, 0o600)
        if not locks.take(descriptor, timeout):
            pid = locks.signer(descriptor)
            os.close(descriptor)
            raise RunclerkError(
                f"the runclerk daemon with pid {pid} is already running; "
                "give it more roots with `runclerk add`, or end it with `runclerk stop`"
            )
        self.unlock()
        self._lock = descriptor
        with suppress(OSError):
            locks.sign(descriptor)

    def unlock(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def listen(self) -> None:
        self.stop_listening()
        self._server = ControlServer(self._places, self._handler)
        self._server.start()

    def stop_listening(self) -> None:
        if self._server:
            self._server.close()
            self._server = None

    def _holds_lock(self) -> bool:
        with suppress(OSError):
            named = os.stat(f"{self._places.state}/{LOCK_NAME}")
            return self._lock is not None and os.path.samestat(named, os.fstat(self._lock))
        return False

    def restore(self) -> bool:
        """Make the lock and the socket again if either was deleted, and return whether it did.

        Raise RunclerkError if another daemon has taken this one's place.
        """
        locked = self._holds_lock()
        listening = bool(self._server and self._server.is_reachable())
        if locked and listening:
            return False
        try:
            if not locked:
                self.lock(0)
            if not listening:
                self.listen()
        except RunclerkError:
            # A daemon with no socket yet may still give up, on finding that its workspaces are
            # taken.
            if not listening and os.path.exists(f"{self._places.state}/{SOCKET_NAME}"):
                raise
            return False
        except OSError as error:
            log.warning("cannot restore the state folder: %s", error)
            return False
        return True

"""A private watchman server, and a client for its JSON protocol."""

import json
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from programs import Failed, Server, check, serving, wait_until

_SHA1 = "content.sha1hex"
_FILES = {"expression": ["type", "f"], "fields": ["name", _SHA1]}
_LONGEST_SOCKET_PATH = 107


class Watchman:
    def __init__(self, server: Server, connection: socket.socket, root: Path) -> None:
        self.server, self.root = server, root
        self._connection, self._lines = connection, connection.makefile("rb")

    def _receive(self) -> dict[str, Any]:
        try:
            line = self._lines.readline()
        except OSError as error:
            raise Failed(f"watchman did not answer: {error}") from None
        check(line, "watchman closed the connection")
        message: dict[str, Any] = json.loads(line)
        check("error" not in message, f"watchman: {message.get('error')}")
        return message

    def ask(self, command: str, *arguments: object) -> dict[str, Any]:
        self._connection.sendall(json.dumps([command, str(self.root), *arguments]).encode() + b"\n")
        return self._receive()

    def hash_everything(self) -> dict[str, object]:
        return {file["name"]: file[_SHA1] for file in self.ask("query", _FILES)["files"]}

    def subscribe(self) -> None:
        self.ask("subscribe", "bench", {**_FILES, "since": self.ask("clock")["clock"]})
        self._connection.settimeout(30)

    def wait_for(self, path: Path, sha1: str) -> None:
        wanted = {"name": str(path.relative_to(self.root)), _SHA1: sha1}
        while wanted not in self._receive().get("files", ()):
            pass


@contextmanager
def watching(root: Path, folder: Path, *, settle: bool = True) -> Iterator[Watchman]:
    """A server that has crawled `root`, with all its own files in `folder`.

    Without `settle`, it waits only 1 ms.
    """
    address, settings = folder / "sock", folder / "settings.json"
    check(
        len(bytes(address)) <= _LONGEST_SOCKET_PATH,
        f"{address} is too long for a socket; give a shorter --dir",
    )
    settings.write_text(json.dumps({} if settle else {"settle": 1}))  # At 0 it spins.
    files = [f"--{kind}file={folder / kind}" for kind in ("state", "log", "pid")]
    command = ["watchman", "--foreground", f"--sockname={address}", *files]
    with (
        serving(
            command, folder / "log", {**os.environ, "WATCHMAN_CONFIG_FILE": str(settings)}
        ) as server,
        socket.socket(socket.AF_UNIX) as connection,
    ):

        def connects() -> bool:
            server.check_alive()
            return connection.connect_ex(str(address)) == 0

        wait_until(connects, "watchman to listen", 30, every=0.02)
        connection.settimeout(900)
        watchman = Watchman(server, connection, root)
        watchman.ask("watch")
        watchman.ask("query", {"expression": ["false"], "sync_timeout": 600_000})
        server.wait_until_calm()
        yield watchman

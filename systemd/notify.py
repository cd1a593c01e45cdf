"""systemd's notify protocol. Without a manager, every call does nothing."""

import os
import socket
from contextlib import suppress


def is_wanted() -> bool:
    """Return whether a service manager is listening for messages."""
    return bool(os.environ.get("NOTIFY_SOCKET"))


def send(message: str) -> None:
    address = os.environ.get("NOTIFY_SOCKET")
    if address:
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.settimeout(1)
            if address.startswith("@"):
                address = "\0" + address[1:]
            channel.sendto(message.encode(), address)


def watchdog_interval() -> float | None:
    """Return the seconds within which the manager expects each ping; None if it expects none."""
    microseconds = os.environ.get("WATCHDOG_USEC", "")
    pid = os.environ.get("WATCHDOG_PID")
    if not microseconds.isdigit() or pid not in (None, str(os.getpid())):
        return None
    return int(microseconds) / 1e6 or None


def stderr_is_journal() -> bool:
    status = os.fstat(2)
    return os.environ.get("JOURNAL_STREAM") == f"{status.st_dev}:{status.st_ino}"

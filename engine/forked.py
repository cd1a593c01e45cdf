"""Spreads work that holds the GIL over the cores, in forked processes.

The standard pools either hang when a worker is killed, or leave workers waiting forever when the
parent is, and here they would keep a workspace's lock. These workers end as soon as nobody reads
their results.
"""

import fcntl
import os
import pickle
import selectors
import signal
import struct
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NoReturn, TypeVar

from runclerk.schemas.errors import RunclerkError

Item = TypeVar("Item")
Result = TypeVar("Result")
_LENGTH = struct.Struct("Q")
_PIPE_SIZE = 1 << 20
"""With the usual 64 KiB, a worker waits after each batch until its result has been read."""


def cores() -> int:
    """Return how many workers are worth starting."""
    usable = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    return min(8, usable or 1)


def in_processes(
    work: Callable[[Item], Result],
    items: Sequence[Item],
    workers: int,
    while_waiting: Callable[[], None],
) -> Iterator[Result]:
    """Call `work` on each item in forked workers, and yield the results as they are ready.

    There may be 256 items at most, because each is handed out as a one-byte ticket.
    """
    # On macOS Python loads CoreFoundation, after which a forked child can crash. So can the child
    # of a process with busy threads, as the daemon and `ui` are.
    if sys.platform != "linux" or threading.current_thread() is not threading.main_thread():
        yield from map(work, items)
        return
    tickets, dispenser = os.pipe()
    os.write(dispenser, bytes(range(len(items))))
    os.close(dispenser)
    children: dict[int, int] = {}
    try:
        for _ in range(workers):
            reader, writer = os.pipe()
            with suppress(OSError):  # Each user has a limit.
                fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, _PIPE_SIZE)
            pid = os.fork()
            if pid == 0:
                for descriptor in (reader, *children):
                    os.close(descriptor)
                _serve(work, items, tickets, writer)
            os.close(writer)
            children[reader] = pid
        received = 0
        for result in _collect(list(children), while_waiting):
            if isinstance(result, BaseException):
                raise result
            received += 1
            yield result
        if received != len(items):
            raise RunclerkError("a worker process was killed; run the command again")
    finally:
        os.close(tickets)
        for reader, pid in children.items():
            os.close(reader)
            # It has ended, unless the caller gave up. Every write survives this.
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


def _serve(
    work: Callable[[Item], object], items: Sequence[Item], tickets: int, output: int
) -> NoReturn:
    try:
        with open(output, "wb") as pipe:
            while ticket := os.read(tickets, 1):
                try:
                    result = work(items[ticket[0]])
                except (OSError, RunclerkError) as error:
                    result = RunclerkError(str(error))
                data = pickle.dumps(result)
                pipe.write(_LENGTH.pack(len(data)) + data)
                pipe.flush()
    finally:
        os._exit(0)


def _collect(readers: list[int], while_waiting: Callable[[], None]) -> Iterator[Any]:
    with selectors.DefaultSelector() as selector:
        for reader in readers:
            selector.register(reader, selectors.EVENT_READ, bytearray())
        while selector.get_map():
            while_waiting()
            for key, _ in selector.select(0.1):
                chunk = os.read(key.fd, _PIPE_SIZE)
                buffer = key.data
                if not chunk:
                    selector.unregister(key.fd)
                buffer += chunk
                while len(buffer) >= _LENGTH.size:
                    end = _LENGTH.size + _LENGTH.unpack_from(buffer)[0]
                    if len(buffer) < end:
                        break
                    yield pickle.loads(buffer[_LENGTH.size : end])
                    del buffer[:end]

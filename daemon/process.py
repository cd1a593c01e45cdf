"""Runs the daemon as a process: its lock, signals, log, and messages to the service manager."""

import logging
import logging.handlers
import os
import select
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from runclerk.daemon.control import requests
from runclerk.daemon.control.endpoint import Endpoint
from runclerk.daemon.memory import MemoryTrimmer
from runclerk.daemon.service import Daemon
from runclerk.engine.config import config_file
from runclerk.schemas import VERSION
from runclerk.schemas.errors import UsageError
from runclerk.schemas.text import counted, printable
from runclerk.storage.state.app_paths import AppPaths
from runclerk.storage.system.open_files import raise_limit_on_open_files
from runclerk.systemd import environment, notify

TICK = 3.0
_SHORTEST_TICK = 0.05
LOG_LIMIT = 1 << 20
log = logging.getLogger("runclerk")


class Alarm:
    """The timer that the main thread sleeps on.

    It uses a pipe, which, unlike a lock, is safe to touch from a signal handler.
    """

    def __init__(self) -> None:
        self._reader, self._writer = os.pipe()
        os.set_blocking(self._writer, False)
        self._deadline = 0.0

    def ring_in(self, delay: float) -> None:
        """Bring the deadline forward to `delay` seconds from now, unless it is sooner already."""
        deadline = time.monotonic() + max(delay, _SHORTEST_TICK)
        if deadline < self._deadline:
            self._deadline = deadline
            with suppress(BlockingIOError):
                os.write(self._writer, b".")

    def set(self, delay: float) -> None:
        self._deadline = time.monotonic() + delay

    def wait(self) -> None:
        while (left := self._deadline - time.monotonic()) > 0:
            if select.select([self._reader], [], [], left)[0]:
                os.read(self._reader, 1024)


class _JournalFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        if record.levelno >= logging.ERROR:
            priority = 3
        elif record.levelno >= logging.WARNING:
            priority = 4
        else:
            priority = 6
        return "\n".join(f"<{priority}>{line}" for line in super().format(record).splitlines())


def _stderr_is_launchd_log() -> bool:
    try:
        return os.path.samestat(os.fstat(2), os.stat(environment.launchd_log()))
    except OSError:
        return False


def _start_logging(places: AppPaths) -> None:
    """Set up the log's handlers. A second call opens the log afresh."""
    for handler in list(log.handlers):
        log.removeHandler(handler)
        handler.close()
    logging.raiseExceptions = False  # A full disk must not bury the output under tracebacks.
    log.setLevel(logging.DEBUG if sys.stderr.isatty() else logging.INFO)
    log.propagate = False
    stream = logging.StreamHandler()
    # Nothing rotates launchd's log, so it is used only for failures to start.
    if not _stderr_is_launchd_log():
        log.addHandler(stream)
    if notify.stderr_is_journal():
        stream.setFormatter(_JournalFormatter())
        return
    stream.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    file = logging.handlers.RotatingFileHandler(
        places.in_state("daemon.log"), "a", LOG_LIMIT, 1, "utf-8", delay=True
    )
    file.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    file.setLevel(logging.INFO)
    log.addHandler(file)


def _status_line(daemon: Daemon) -> str:
    workspaces = requests.status(daemon)["workspaces"]
    active = sum(entry["active"] for entry in workspaces)
    findings = sum(entry["findings"] for entry in workspaces)
    return (
        f"{counted(len(workspaces), 'workspace')}, {counted(active, 'active run')}, "
        f"{counted(findings, 'finding')}"
    )


def run(places: AppPaths, paths: Sequence[str], layout: str | None, **options: Any) -> None:
    """Run until stopped. `options` go to `Daemon`."""
    alarm = Alarm()
    signals = set[int]()
    # launchd retries a failed start for ever.
    if _stderr_is_launchd_log() and os.fstat(2).st_size > LOG_LIMIT:
        os.ftruncate(2, 0)

    def on_signal(number: int, _: object) -> None:
        signals.add(number)
        alarm.ring_in(0)

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, on_signal)
    # An event's many short system calls each wait this long behind busy threads.
    sys.setswitchinterval(0.0005)
    raise_limit_on_open_files()
    with ExitStack() as stack:
        daemon = Daemon(places, paths, layout, ask_for_tick=alarm.ring_in, **options)
        endpoint = Endpoint(places, partial(requests.answer, daemon))
        endpoint.lock(1)
        stack.callback(endpoint.unlock)
        stack.callback(daemon.close)
        stack.callback(daemon.stop)
        daemon.prepare()
        _start_logging(places)
        log.info("runclerk %s started with pid %d", VERSION, os.getpid())
        for entry in requests.status(daemon)["workspaces"]:
            log.info("%s: %s, %s", printable(entry["path"]), entry["layout"], entry["state"])
        for finding in daemon.workspaces.findings():
            log.warning("%s", printable(f"{finding.path}: {finding.message}. {finding.fix}"))
        if not daemon.workspaces.roots:
            log.info("there are no roots yet; add one with `runclerk add ROOT`")
        endpoint.listen()
        stack.callback(endpoint.stop_listening)
        with suppress(UsageError):  # An `add` during the start found no daemon to notify.
            if config_file.load(places) != daemon.environment.config:
                signals.add(signal.SIGHUP)
        notify.send("READY=1\nSTATUS=Scanning")
        daemon.start()
        _loop(daemon, endpoint, alarm, signals)
        notify.send("STOPPING=1")
    log.info("runclerk stopped")


def _loop(daemon: Daemon, endpoint: Endpoint, alarm: Alarm, signals: set[int]) -> None:
    watchdog = notify.watchdog_interval()
    reported = None
    trimmer = MemoryTrimmer()
    while True:
        alarm.set(min(TICK, watchdog / 3) if watchdog else TICK)
        if daemon.stopping or signals & {signal.SIGTERM, signal.SIGINT}:
            return
        if endpoint.restore():
            _start_logging(daemon.places)
            log.warning("the state folder was deleted or emptied; the daemon can be reached again")
            daemon.save_state()
        if signal.SIGHUP in signals:
            signals.discard(signal.SIGHUP)
            notify.send(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")
            try:
                daemon.reload()
            except UsageError as error:
                log.error("the old settings stay in force: %s", printable(str(error)))
            notify.send("READY=1")
        daemon.tick()
        trimmer.tick(daemon.workers.tasks_done)
        if watchdog and daemon.workers.longest_silence() < watchdog:
            notify.send("WATCHDOG=1")
        if notify.is_wanted():
            tasks_done = daemon.workers.tasks_done
            if tasks_done != reported:
                reported = tasks_done
                notify.send(f"STATUS={_status_line(daemon)}")
        alarm.wait()

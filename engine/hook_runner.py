"""The process that makes the queued hook calls, and ends when none is left.

It is apart from whoever queued them, so a hook neither delays a pass nor ends with a `sync`.
"""

import fcntl
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from typing import Protocol

from runclerk.engine.hooks import hook_queue
from runclerk.engine.hooks.hook_queue import Call
from runclerk.git.runner import users_environment
from runclerk.schemas.errors import UsageError
from runclerk.schemas.text import duration
from runclerk.storage.state.app_paths import AppPaths
from runclerk.storage.system import locks

AT_ONCE = 8
"""The most calls of one hook at a time. A hook that hangs therefore holds up no other."""
_LAST_WORDS = 200
_SAVE_TIME = 0.2
_PATIENCE = 3600
"""For so many seconds, a queue that cannot be used is tried again. The disk may be full."""
_OF_THE_SERVICE = ("NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID", "JOURNAL_STREAM")


def _environment(facts: dict[str, str | None]) -> dict[str, str]:
    environment = users_environment()
    for name in _OF_THE_SERVICE:
        environment.pop(name, None)
    for name, value in facts.items():
        # A title out of JSON may hold a NUL or half a surrogate pair, which no environment can.
        text = value or ""
        if name in ("title", "status", "why"):
            text = os.fsdecode(text.encode(errors="replace"))
        environment[f"RUNCLERK_{name.upper()}"] = text.replace("\0", "")
    return environment


class RunningHook:
    """The process of one hook call."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self.started = time.time()
        self._deadline = time.monotonic() + call.timeout
        self._errors = b""
        self._process = subprocess.Popen(
            call.command,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env=_environment(call.facts),
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stderr
        self._pipe = self._process.stderr
        for pipe in (self._process.stdin, self._pipe):
            os.set_blocking(pipe.fileno(), False)
        with suppress(BrokenPipeError), self._process.stdin as pipe:
            pipe.write(json.dumps(call.facts).encode() + b"\n")

    def verdict(self) -> str | None:
        """Return what went wrong: empty if nothing did, and None while the hook still runs.

        A hook that is past its timeout is killed.
        """
        code = self._process.poll()
        self._errors = (self._errors + (self._pipe.read(1 << 16) or b""))[-4 * _LAST_WORDS :]
        if code is None and time.monotonic() < self._deadline:
            return None
        self._pipe.close()
        if code is None:
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
            return f"was stopped after {duration(max(1, self.call.timeout))}"
        if code == 0:
            return ""
        said = self._errors.decode(errors="replace").strip().rpartition("\n")[2][-_LAST_WORDS:]
        ending = f"exited with {code}" if code > 0 else f"was ended by signal {-code}"
        return f'{ending}, saying "{said}"' if said else ending


def _note_result(places: AppPaths, call: Call, started: float, fault: str) -> None:
    """Record a hook's failure, or clear it when a call that began after it succeeds."""
    failed = hook_queue.failures(places)
    key = hook_queue.hook_key(call.command)
    if fault:
        message = (
            f'on "{call.facts["event"]}" of {call.facts["id"]}, the hook {call.command[0]} {fault}'
        )
        hook_queue.save_failures(places, {**failed, key: {"time": time.time(), "message": message}})
    elif key in failed and failed.pop(key)["time"] < started:
        hook_queue.save_failures(places, failed)


class CallSource(Protocol):
    def take(self, busy: list[tuple[str, ...]]) -> list[Call]:
        """Remove and return the calls to make now. `busy` has the commands that are running."""

    def has_more(self) -> bool:
        """Return whether any call is still to come."""


class QueuedCalls:
    """The calls in the queue. The runner holds its lock."""

    def __init__(self, places: AppPaths, lock: int) -> None:
        self._places = places
        self._lock = lock
        self._settings_stamp = self._stamp_settings()
        self._is_waiting = False
        """Whether calls are queued, or may be in a queue that cannot be used just now."""
        self._worked_at = time.monotonic()

    def _stamp_settings(self) -> int | None:
        with suppress(OSError):
            return os.stat(self._places.settings).st_ctime_ns
        return None

    def _drop_unwanted(self) -> None:
        """Drop the calls of hooks that have just been taken out of the settings."""
        stamp = self._stamp_settings()
        if stamp == self._settings_stamp:
            return
        from runclerk.engine.config import config_file

        # An editor may have emptied the file, to write it anew.
        time.sleep(_SAVE_TIME)
        if stamp == self._stamp_settings():
            with suppress(UsageError):
                hooks = config_file.load(self._places).hooks
                with hook_queue.transaction(self._places) as queue:
                    queue.keep_only(hooks)
            self._settings_stamp = stamp

    def take(self, busy: list[tuple[str, ...]]) -> list[Call]:
        self._is_waiting = False
        if not hook_queue.exists(self._places):
            return []
        calls = []
        try:
            self._drop_unwanted()
            with hook_queue.transaction(self._places) as queue:
                commands = queue.commands()
                for command in commands:
                    calls += queue.take(command, time.time(), AT_ONCE - busy.count(command))
        except OSError:
            self._is_waiting = time.monotonic() - self._worked_at < _PATIENCE
            return []
        self._worked_at = time.monotonic()
        self._is_waiting = bool(commands)
        return calls

    def has_more(self) -> bool:
        """Return whether calls are queued. If none is, the lock has been released.

        Whoever queued a call just before that has started no other runner, so look once more.
        """
        if self._is_waiting:
            return True
        fcntl.flock(self._lock, fcntl.LOCK_UN)
        with suppress(OSError):
            if hook_queue.exists(self._places) and time.monotonic() - self._worked_at < _PATIENCE:
                with hook_queue.transaction(self._places) as queue:
                    return bool(queue.commands()) and locks.take(self._lock)
        return False


class PipedCalls:
    """The calls that the disk was too full to queue."""

    def __init__(self, descriptor: int) -> None:
        with open(descriptor, "rb") as pipe:
            self._calls = [Call(tuple(command), *rest) for command, *rest in json.load(pipe)]

    def take(self, busy: list[tuple[str, ...]]) -> list[Call]:
        count = AT_ONCE - len(busy)
        calls = self._calls[:count]
        del self._calls[:count]
        return calls

    def has_more(self) -> bool:
        return bool(self._calls)


def serve(places: AppPaths, source: CallSource) -> None:
    """Make the calls until none is left."""
    running: list[RunningHook] = []
    while True:
        calls = source.take([hook.call.command for hook in running])
        for call in calls:
            try:
                running.append(RunningHook(call))
            except (OSError, ValueError) as error:
                cause = getattr(error, "strerror", error)
                _note_result(places, call, 0, f"could not start: {cause}")
        if not (running or source.has_more()):
            return
        time.sleep(0.02 if running or calls else 0.25)
        for hook in list(running):
            fault = hook.verdict()
            if fault is not None:
                running.remove(hook)
                _note_result(places, hook.call, hook.started, fault)


def main(
    state: str, descriptor: str, source: str = hook_queue.FROM_QUEUE, settings: str = ""
) -> None:
    """Serve the queue or the pipe. A daemon from before an upgrade gives only two arguments."""
    places = AppPaths(settings, state, "")
    if source == hook_queue.FROM_PIPE:
        serve(places, PipedCalls(int(descriptor)))
    else:
        serve(places, QueuedCalls(places, int(descriptor)))


if __name__ == "__main__":
    main(*sys.argv[1:])

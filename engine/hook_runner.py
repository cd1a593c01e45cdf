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

from runclerk.engine.hooks import hook_queue
from runclerk.engine.hooks.hook_queue import Call
from runclerk.schemas.text import duration
from runclerk.storage.state.app_paths import AppPaths
from runclerk.storage.system import locks

AT_ONCE = 8
"""The most calls of one hook at a time. A hook that hangs therefore holds up no other."""
_LAST_WORDS = 200
_OF_THE_SERVICE = ("NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID", "JOURNAL_STREAM")


def _environment(facts: dict[str, str]) -> dict[str, str]:
    environment = {name: value for name, value in os.environ.items() if name not in _OF_THE_SERVICE}
    for name, value in facts.items():
        # A title out of JSON may hold a NUL or half a surrogate pair, which no environment can.
        text = os.fsdecode(value.encode(errors="replace")) if name in ("title", "status") else value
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


def _take_calls(places: AppPaths, running: list[RunningHook]) -> tuple[list[Call], bool]:
    """Take the calls to make now. Return them, and whether the queue held any calls at all."""
    with suppress(OSError):
        if hook_queue.exists(places):
            with hook_queue.transaction(places) as queue:
                commands = queue.commands()
                busy = [hook.call.command for hook in running]
                calls = [
                    queue.take(command, time.time(), AT_ONCE - busy.count(command))
                    for command in commands
                ]
                return [call for some in calls for call in some], bool(commands)
    return [], False


def serve(places: AppPaths, lock: int) -> None:
    """Make the queued calls until none is left. The caller already holds `lock`."""
    running: list[RunningHook] = []
    while True:
        calls, any_queued = _take_calls(places, running)
        for call in calls:
            try:
                running.append(RunningHook(call))
            except (OSError, ValueError) as error:
                _note_result(
                    places, call, 0, f"could not start: {getattr(error, 'strerror', error)}"
                )
        if running or any_queued:
            time.sleep(0.02 if running or calls else 0.25)
        elif not _relock_if_needed(places, lock):
            return
        for hook in list(running):
            fault = hook.verdict()
            if fault is not None:
                running.remove(hook)
                _note_result(places, hook.call, hook.started, fault)


def _relock_if_needed(places: AppPaths, lock: int) -> bool:
    """Release the lock, take it again if calls are queued, and return whether it is held.

    Whoever queued a call just before the lock was released has started no other runner.
    """
    fcntl.flock(lock, fcntl.LOCK_UN)
    with suppress(OSError):
        if hook_queue.exists(places):
            with hook_queue.transaction(places) as queue:
                return bool(queue.commands()) and locks.take(lock)
    return False


if __name__ == "__main__":
    serve(AppPaths("", sys.argv[1], ""), int(sys.argv[2]))

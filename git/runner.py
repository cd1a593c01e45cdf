"""Runs git. Every call goes through here, and has a time limit and a fixed environment."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Self

from runclerk.schemas.errors import Problem
from runclerk.schemas.text import duration

if TYPE_CHECKING:
    from subprocess import Popen

TIME_LIMIT = 30.0
LONG_TIME_LIMIT = 100.0
"""For a call that walks all of a history, or runs the user's commit hooks."""
_REST_AFTER_TIMEOUT = 120.0
"""For so long, calls in that folder fail at once. One stuck git then cannot take every thread."""
_ERRORS_KEPT = 4096

_WHERE_SETTINGS_ARE = (
    "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "GIT_CONFIG_COUNT",
    "GIT_CONFIG_KEY_", "GIT_CONFIG_VALUE_", "GIT_EXEC_PATH",
)  # fmt: skip
_SET_FOR_HOOKS = frozenset({
    "GIT_DIR", "GIT_WORK_TREE", "GIT_IMPLICIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX",
    "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_CONFIG",
    "GIT_CONFIG_PARAMETERS", "GIT_GRAFT_FILE", "GIT_SHALLOW_FILE", "GIT_NO_REPLACE_OBJECTS",
    "GIT_REPLACE_REF_BASE", "GIT_QUARANTINE_PATH", "GIT_REFLOG_ACTION", "GIT_AUTHOR_DATE",
})  # fmt: skip
_FIXED_VARIABLES = {
    "LC_ALL": "C",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_ALLOW_PROTOCOL": "",  # An older git starts the fetch, and this stops it.
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_OPTIONAL_LOCKS": "0",
}
_FIXED_SETTINGS = (
    # These name programs, and runclerk runs none that a repository names.
    "core.fsmonitor=false", "log.showSignature=false", f"core.hooksPath={os.devnull}",
    # These change what git answers, or how it writes the answer.
    "grep.patternType=basic", "color.ui=false", "color.diff=false", "diff.relative=false",
    f"diff.orderFile={os.devnull}", "log.follow=false", "i18n.logOutputEncoding=UTF-8",
)  # fmt: skip

_timed_out: dict[str, tuple[float, Problem]] = {}
"""By folder: until when calls fail at once, and with which error."""
_processes: "set[Popen[bytes]]" = set()


@contextmanager
def ending_calls_after(seconds: float) -> Iterator[None]:
    """End the git processes that are running if the block lasts this long, as it waits for them."""

    def end_all() -> None:
        for process in list(_processes):
            process.terminate()

    timer = threading.Timer(seconds, end_all)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def users_environment() -> dict[str, str]:
    """Return the environment without the variables that git sets for its own hooks.

    Inherited, they would point every git command at that hook's repository.
    """
    return {name: value for name, value in os.environ.items() if name not in _SET_FOR_HOOKS}


def fixed_environment() -> dict[str, str]:
    """Return an environment in which git finds the user's settings, and never fetches."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("GIT_") or name.startswith(_WHERE_SETTINGS_ARE)
    }
    return inherited | _FIXED_VARIABLES


def failure(folder: str, subcommand: str, cause: str) -> Problem:
    """Return the problem for a git command that went wrong."""
    message = f"git {subcommand} failed: {cause}"
    return Problem("git-failed", folder, message, "Make `git status` work there for this user.")


class Git:
    """One git process. Its methods raise Problem, and leaving the `with` block ends it."""

    def __init__(
        self,
        folder: str,
        arguments: Sequence[str],
        *,
        options: Sequence[str] = (),
        environment: Mapping[str, str] | None = None,
    ) -> None:
        """Start git in a folder. `options` come before the subcommand.

        With an `environment` of the caller's, the user's hooks and settings all apply.
        """
        import subprocess

        self._folder = folder
        self._subcommand = arguments[0]
        self._errors = b""
        until, problem = _timed_out.get(folder, (0, None))
        if problem and time.monotonic() < until:
            raise Problem(*problem.finding)
        if environment is None:
            environment = fixed_environment()
            options = [*options, *(word for each in _FIXED_SETTINGS for word in ("-c", each))]
        command = ["git", "-C", folder, *options, *arguments]
        pipe = subprocess.PIPE
        try:
            self._process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=pipe, env=environment, bufsize=0
            )
        except OSError as error:
            raise self._failure(f"it cannot be started: {error.strerror}") from None
        _processes.add(self._process)
        assert self._process.stdin and self._process.stdout and self._process.stderr
        self._input = self._process.stdin
        self._output = self._process.stdout
        self._error_output = self._process.stderr
        os.set_blocking(self._input.fileno(), False)
        os.set_blocking(self._error_output.fileno(), False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End the process. It is asked first, so that it removes its lock files."""
        import subprocess

        for stop in (self._process.terminate, self._process.kill):
            stop()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(1)
        _processes.discard(self._process)
        for pipe in (self._input, self._output, self._error_output):
            pipe.close()

    def ask(self, question: bytes, is_answered: Callable[[bytes], bool]) -> bytes:
        """Give a question to a git that stays running, and return its answer."""
        answer = self._exchange(question, TIME_LIMIT, is_answered)
        if not is_answered(answer):
            raise self._failure(self._last_words(answer))
        return answer

    def finish(
        self, feed: bytes = b"", accept: Sequence[int] = (0,), limit: float | None = None
    ) -> bytes:
        """Give git all of its input, and return its output if it exits with an accepted code."""
        import subprocess

        limit = limit or TIME_LIMIT
        output = self._exchange(feed, limit, None)
        try:
            code = self._process.wait(limit)
        except subprocess.TimeoutExpired:
            raise self._time_out(limit) from None
        if code not in accept:
            raise self._failure(self._last_words(output))
        return output

    def _exchange(
        self, feed: bytes, limit: float, is_answered: Callable[[bytes], bool] | None
    ) -> bytes:
        """Write and read until the answer is whole or git closes its output.

        All three pipes are served at once, since git stops when any of them is full.
        """
        import selectors

        deadline = time.monotonic() + limit
        unsent = memoryview(feed)
        output = bytearray()
        with selectors.PollSelector() as selector:
            selector.register(self._input, selectors.EVENT_WRITE)
            selector.register(self._output, selectors.EVENT_READ)
            selector.register(self._error_output, selectors.EVENT_READ)
            while time.monotonic() < deadline:
                ready = {key.fileobj for key, _ in selector.select(deadline - time.monotonic())}
                if self._input in ready:
                    unsent = self._send(unsent)
                    if not unsent:
                        selector.unregister(self._input)
                    if not unsent and is_answered is None:
                        self._input.close()
                if self._error_output in ready and not self._read_errors():
                    selector.unregister(self._error_output)
                if self._output in ready:
                    more = self._output.read(1 << 16)
                    output += more
                    if not more or (is_answered and not unsent and is_answered(bytes(output))):
                        return bytes(output)
        raise self._time_out(limit)

    def _send(self, unsent: memoryview) -> memoryview:
        """Write what the pipe has room for, and return the rest."""
        try:
            return unsent[self._input.write(unsent) or 0 :]
        except BrokenPipeError:
            return unsent[:0]

    def _read_errors(self) -> bool:
        """Keep the end of what git has written to its error output. Return False if that is all."""
        more = self._error_output.read(1 << 16)
        self._errors = (self._errors + (more or b""))[-_ERRORS_KEPT:]
        return more != b""

    def _last_words(self, output: bytes) -> str:
        """Return the line that best says why git failed. Warnings may come before it."""
        self._read_errors()
        lines = os.fsdecode(self._errors or output).strip().splitlines() or ["it said nothing"]
        return next((line for line in lines if line.startswith(("fatal:", "error:"))), lines[0])

    def _failure(self, cause: str) -> Problem:
        return failure(self._folder, self._subcommand, cause)

    def _time_out(self, limit: float) -> Problem:
        problem = self._failure(f"it gave no answer in {duration(limit)}")
        _timed_out[self._folder] = time.monotonic() + _REST_AFTER_TIMEOUT, Problem(*problem.finding)
        return problem

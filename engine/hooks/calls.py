"""Decides which transitions call which hooks, queues those calls, and starts the hook runner."""

import json
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from runclerk.engine.hooks import hook_queue
from runclerk.engine.hooks.hook_queue import Call, Event, HookQueue
from runclerk.schemas.errors import Finding, finding_for
from runclerk.schemas.hook import Hook
from runclerk.schemas.transition import Transition
from runclerk.storage.state.app_paths import AppPaths
from runclerk.storage.system import locks

FLICKER_COUNT = 3
"""After this many of one event within `FLICKER_WINDOW` seconds, the next call is held back."""
FLICKER_WINDOW = 600
FLICKER_HOLD = 60
"""A held call is made only if the run stays as it is for this many seconds."""
_FAILURE_LASTS = 3 * 86400
_GRACE = 1.0
_FIX = "Fix the hook or its entry. This goes when the hook next succeeds; the call is not repeated."


class Change(NamedTuple):
    """A transition, with what hooks need to know of its run."""

    transition: Transition
    event: str | None
    """The hook event that it amounts to, if any."""
    id: str
    why: str
    project: str
    name: tuple[str, ...]
    """A name that the run shares with its copies in other worktrees."""
    is_from_git: Callable[[], bool] = lambda: False
    content_digest: Callable[[], str] = lambda: ""
    """Equal for equal copies of the run; empty if that is not known."""


class _News(NamedTuple):
    """A change that some hook is to be called for."""

    event: str
    change: Change
    digest: str


class Hooks:
    """Calls the user's hooks through the queue, and reports their failures."""

    def __init__(self, places: AppPaths, configured: Callable[[], Sequence[Hook]]) -> None:
        self._places = places
        self._configured = configured
        self._reaper: threading.Thread | None = None
        self._trouble: Finding | None = None
        self._unqueued: list[_News] = []
        """What the queue had no room for. It is tried again until the process ends."""
        self._lock = threading.Lock()

    def fire(self, changes: Sequence[Change]) -> None:
        """Queue the calls that these changes need, and withdraw held calls that they outdate."""
        wanted = {event for hook in self._configured() for event in hook.on}
        events = {(change.transition.path, change.event): change for change in changes}
        news = [
            _News(event, change, change.content_digest())
            for (_, event), change in events.items()
            if event and event in wanted and (event == "overwritten" or not change.is_from_git())
        ]
        outdated = [
            change
            for change in changes
            if change.transition.transition not in ("appeared", "moved")
        ]
        if news or (outdated and hook_queue.exists(self._places)):
            self._queue(news, outdated)

    def retry(self) -> None:
        """Queue the calls that could not be queued or started before."""
        if self._trouble:
            self._queue([], [])

    def _queue(self, news: list[_News], outdated: list[Change]) -> None:
        with self._lock:
            self._unqueued += news
            try:
                with hook_queue.transaction(self._places) as queue:
                    for change in outdated:
                        queue.withdraw(_hold_name(change, change.transition.transition))
                    for each in self._unqueued:
                        _queue_calls(queue, self._configured(), each)
                self._unqueued = []
                self._start_runner()
                self._trouble = None
            except OSError as error:
                finding = finding_for(error, self._places.state, "call the hooks")
                self._trouble = finding._replace(code="hook-failed")

    def resume(self) -> None:
        """Drop the queued calls that the settings no longer ask for, and make the others."""
        if hook_queue.exists(self._places):
            with suppress(OSError):
                with hook_queue.transaction(self._places) as queue:
                    queue.keep_only(self._configured())
                self._start_runner()

    def hand_over(self) -> None:
        """Give the calls that still cannot be queued straight to a runner, as the process ends."""
        self.retry()
        with self._lock:
            calls = [call for each in self._unqueued for call in _calls(self._configured(), each)]
            self._unqueued = []
        if not calls:
            return
        reader, writer = os.pipe()
        with suppress(OSError), open(writer, "w") as pipe:
            with open(reader, "rb") as given:
                self._spawn_runner(hook_queue.FROM_PIPE, given.fileno())
            json.dump(calls, pipe)
            self._trouble = None

    def linger(self) -> None:
        """Wait a moment for the hook runner, before a command ends.

        A quick hook has then run even where the end of a CI job kills what is left.
        """
        self.hand_over()
        reaper = self._reaper
        if reaper:
            self._reaper = None
            reaper.join(_GRACE)

    def findings(self) -> list[Finding]:
        """Return the findings for hooks that failed lately, or that could not be called."""
        found = [self._trouble] if self._trouble else []
        failed = hook_queue.failures(self._places) if self._configured() else {}
        if not failed:
            return found
        for command in dict.fromkeys(hook.run for hook in self._configured()):
            failure = failed.get(hook_queue.hook_key(command))
            if failure and time.time() - failure["time"] < _FAILURE_LASTS:
                found.append(
                    Finding("hook-failed", self._places.settings, failure["message"], _FIX)
                )
        return found

    def _start_runner(self) -> None:
        """Start the hook runner, unless one is at work or no call is queued.

        It inherits the lock, so there are never two.
        """
        with open(self._places.in_state(hook_queue.LOCK_NAME), "ab") as lock:
            if not locks.take(lock.fileno()):
                return
            with hook_queue.transaction(self._places) as queue:
                queue.keep_only(self._configured())
                if not queue.commands():
                    # Within the transaction, so that whoever adds a call next finds the lock free.
                    lock.close()
                    return
            self._spawn_runner(hook_queue.FROM_QUEUE, lock.fileno())

    def _spawn_runner(self, source: str, descriptor: int) -> None:
        """Start a runner. It gets the queue's lock, or the pipe that its calls come through."""
        import subprocess

        home = os.path.expanduser("~")
        module = "runclerk.engine.hook_runner"
        arguments = [self._places.state, str(descriptor), source, self._places.settings]
        runner = subprocess.Popen(
            [sys.executable, "-P", "-m", module, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            # Never in a run, which would keep that run from moving.
            cwd=home if os.path.isdir(home) else "/",
            pass_fds=[descriptor],
            start_new_session=True,
        )
        self._reaper = threading.Thread(target=runner.wait, name="hooks", daemon=True)
        self._reaper.start()


def _hold_name(change: Change, event: str) -> str:
    """Return the name under which a call is held, and by which it is withdrawn.

    A run's next stage withdraws a held stage, and its next overwrite a held overwrite.
    """
    return ascii((change.transition.workspace, change.name, event == "overwritten"))


def _calls(hooks: Sequence[Hook], news: _News) -> list[Call]:
    """Return a call for each hook that wants this event."""
    change = news.change
    facts = {
        "event": news.event,
        "id": change.id,
        "path": change.transition.path,
        "title": change.transition.title,
        "status": change.transition.status,
        "project": change.project,
        "why": change.why or None,
    }
    return [Call(hook.run, hook.timeout, facts) for hook in hooks if news.event in hook.on]


def _queue_calls(queue: HookQueue, hooks: Sequence[Hook], news: _News) -> None:
    """Queue the calls, unless a copy of the run has had them. Hold them if the run flickers."""
    event, change, digest = news
    transition = change.transition
    now = transition.time
    earlier = queue.events(ascii(change.name), event, now - 86400)
    if digest and any(
        each.workspace != transition.workspace and each.likeness == digest for each in earlier
    ):
        return
    queue.note(Event(ascii(change.name), event, transition.workspace, digest, now))
    repeats = sum(
        each.workspace == transition.workspace and now - each.time < FLICKER_WINDOW
        for each in earlier
    )
    for call in _calls(hooks, news):
        if repeats < FLICKER_COUNT:
            queue.add(call)
        else:
            queue.add(call, now + FLICKER_HOLD, _hold_name(change, event))

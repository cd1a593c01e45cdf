"""Turns a watcher's events in one workspace into tasks.

Where watching fails, the workspace is polled.
"""

import errno
import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from runclerk.daemon.live_hasher import LiveHasher
from runclerk.daemon.pacing import Pacing
from runclerk.daemon.queue import Lane
from runclerk.daemon.tasks import (
    CHECK_OVERVIEW,
    LIST_RUNS,
    OWN_FILES,
    RESCAN,
    DaemonServices,
    Tasks,
)
from runclerk.engine.workspace import Workspace
from runclerk.handlers import overview
from runclerk.history.capture import MARKDOWN
from runclerk.layouts.same_run import file_number
from runclerk.schemas.errors import Finding
from runclerk.schemas.text import printable
from runclerk.storage.folder import joined
from runclerk.storage.listing import SIDECAR, Watch

log = logging.getLogger("runclerk")
WATCH_SYSCTL = "fs.inotify.max_user_watches"
_PARTIAL_DELAY = 0.01
"""Seconds to wait after a write to a file that is still open."""
_GROWING_DELAY = 0.5
"""Seconds to wait after a write to an ignored or growing file."""
_STRUCTURE_DELAY = 0.005
"""Seconds to wait after a change to a folder outside any run."""


class EventRouter:
    """The watcher's `Listener` for one workspace."""

    def __init__(
        self,
        workspace: Workspace,
        tasks: Tasks,
        pacing: Pacing,
        hasher: LiveHasher,
        services: DaemonServices,
        ask_for_tick: Callable[[float], None],
    ) -> None:
        self._ask_for_tick = ask_for_tick
        self.path = workspace.path
        self._workspace = workspace
        self._tasks = tasks
        self._pacing = pacing
        self._hasher = hasher
        self._services = services
        self.polling = False
        self.finding: Finding | None = None

    def start(self) -> None:
        """Start watching or polling, and queue a rescan."""
        watcher = None if self._workspace.settings.poll else self._services.watcher
        self.polling = watcher is None
        self.finding = None
        if watcher:
            watcher.add(self)
        self._tasks.put(RESCAN, Lane.SCAN)

    def stop(self) -> None:
        watcher = self._services.watcher
        if watcher:
            watcher.remove(self)

    def watching(self, run: str | None) -> AbstractContextManager[Watch | None]:
        """Return a context for a scan of a run, or with None, of the workspace's own folders."""
        watcher = self._services.watcher
        return watcher.scanning(self, run) if watcher and not self.polling else nullcontext()

    def forget(self, run: str) -> None:
        watcher = self._services.watcher
        if watcher:
            watcher.forget(self, run)

    def on_watch_failure(self, error: OSError) -> None:
        if error.errno == errno.EACCES:
            return  # The scan reports the folder itself.
        message = f"it cannot be watched ({error.strerror}), so it is polled"
        fix = "Restart runclerk to try again."
        if error.errno == errno.ENOSPC:
            message = f"the limit on watched folders ({WATCH_SYSCTL}) is reached, so it is polled"
            fix = (
                f"Raise it, as with `sudo sysctl {WATCH_SYSCTL}=524288`, "
                "then run `runclerk reload`."
            )
            self._services.on_watch_limit()
        self.polling = True
        self.finding = Finding("watch-limit", self.path, message, fix)
        log.warning("%s: %s", printable(self.path), message)
        self.stop()  # Other programs need watches too.
        self._tasks.put(RESCAN, Lane.SCAN, self._workspace.settings.poll_every)

    def on_events_lost(self) -> None:
        log.warning("%s: events were lost, so it is scanned again", printable(self.path))
        self._tasks.put(RESCAN, Lane.SCAN)

    def on_run_event(
        self, run: str, prefix: str, name: str, *, is_folder: bool, partial: bool
    ) -> bool:
        workspace = self._workspace
        quiet = self._workspace.settings.manifest_quiet
        if name and not self._is_of_run(prefix + name):
            return False
        self._pacing.note_change(run, None if is_folder else prefix + name)
        if name and not is_folder and workspace.history.files.may_have_history(prefix + name):
            self._pacing.note_text(run, prefix + name)
        if is_folder or not name:
            is_news = True
        elif workspace.ignore.file(prefix, name):
            is_news = False
        else:
            absolute = f"{workspace.top.path_of(run)}/{prefix}{name}"
            is_news = not self._hasher.goes_on_growing(absolute)
        if not is_news:
            delay = _GROWING_DELAY
        elif partial:
            delay = _PARTIAL_DELAY
        else:
            delay = 0.0
        self._tasks.put(
            run,
            Lane.EVENT if is_news else Lane.TIMER,
            max(delay, quiet, self._pacing.rest_left(run)),
        )
        return is_news and not quiet

    def _is_of_run(self, path: str) -> bool:
        """Return whether the path belongs to the run.

        A run that is made of named files shares its folder with other files.
        """
        only = self._workspace.ignore.only
        return not only or path.lower() in map(str.lower, only)

    def on_structure_event(self, folder: str, name: str, *, is_folder: bool) -> bool:
        workspace = self._workspace
        tasks = self._tasks
        self._pacing.note_event()
        if not name or (folder, name) == (".", SIDECAR):
            self._ask_for_tick(0)
        elif (
            is_folder
            and folder in workspace.containers
            and workspace.layout.is_run_name(folder, name)
        ):
            run = joined(folder, name)
            workspace.table.register(run)
            # If the folder was replaced, its own watch says so too.
            self._pacing.note_change(run, "")
            tasks.put(run, Lane.EVENT, workspace.settings.manifest_quiet)
        elif folder in workspace.containers and workspace.run_file(joined(folder, name)):
            run = joined(folder, name)
            workspace.table.register(run, file_number(run))
            self.on_run_event(run, "", name, is_folder=False, partial=False)
        elif is_folder or folder in workspace.layout.run_places.groups:
            tasks.put(LIST_RUNS, Lane.EVENT, _STRUCTURE_DELAY)
        elif folder == "." and name in (overview.NAME, overview.OTHER_NAME):
            tasks.put(CHECK_OVERVIEW, Lane.TIMER, self._pacing.workspace_pass_delay)
        else:
            if name.lower().endswith(MARKDOWN):
                tasks.put(OWN_FILES, Lane.TIMER, workspace.settings.manifest_quiet)
            if workspace.layout.notices(folder, name):
                tasks.put(LIST_RUNS, Lane.TIMER, self._pacing.workspace_pass_delay)
            return False
        return True

    def on_path_event(self, relative: str, *, is_folder: bool) -> None:
        parts = relative.split("/")
        if parts[0] == SIDECAR and len(parts) > 1:
            return
        for length in range(len(parts)):
            run = "/".join(parts[:length]) or "."
            if run in self._workspace.table.runs:
                if not self._is_of_run("/".join(parts[length:])):
                    continue
                prefix = "".join(f"{part}/" for part in parts[length:-1])
                self.on_run_event(run, prefix, parts[-1], is_folder=is_folder, partial=False)
                return
        folder = "/".join(parts[:-1]) or "."
        if folder in self._workspace.structure:
            self.on_structure_event(
                folder, "" if relative == "." else parts[-1], is_folder=is_folder
            )

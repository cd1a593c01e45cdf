"""What a one-off command works with: the settings, the workspaces it was pointed at, and their ownership."""

import os
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property
from typing import Any, Self

from runclerk.daemon.control import client
from runclerk.engine import settings
from runclerk.engine.roots import missing_finding
from runclerk.engine.settings import Root, absolute
from runclerk.engine.workspace import Environment, Workspace
from runclerk.layouts import registry
from runclerk.model.mode import Mode
from runclerk.model.run import NARRATIVE
from runclerk.schemas.errors import Finding, NoDaemonError, RunclerkError, UsageError
from runclerk.schemas.text import nearest
from runclerk.storage.app_paths import AppPaths
from runclerk.storage.cache import Cache
from runclerk.storage.sidecar import OwnedElsewhere
from runclerk.storage.spelling import real_path

_LOOK = Mode(dry_run=True, skip_hashing=True)
_LOCK_TIMEOUT = 2.0
_CONTAINERS = ("tasks", "active", "completed")


class Session:
    def __init__(self, places: AppPaths | None = None) -> None:
        self.places = places or AppPaths.find()
        cache = Cache(self.places.cache)
        self.environment = Environment(self.places, settings.load(self.places, cache), cache)
        self.root_findings: list[Finding] = []
        self._open: dict[str, Workspace] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for workspace in self._open.values():
            workspace.close()
        self.environment.close()

    @cached_property
    def daemon_status(self) -> dict[str, Any] | None:
        return client.status(self.places)

    def usual_roots(self, layout: str | None = None) -> list[Root]:
        """The configured roots, and those that a running daemon was given."""
        loaded = self.environment.settings
        watched = self.daemon_status["roots"] if self.daemon_status else []
        roots = {root["path"]: loaded.root_for(root["path"], root["layout"]) for root in watched}
        roots = {**{root.path: root for root in loaded.roots}, **roots}
        return [root._replace(layout=loaded.check_layout(layout)) if layout else root for root in roots.values()]

    def workspaces(self, paths: Sequence[str] = (), layout: str | None = None) -> list[Workspace]:
        roots = self.environment.settings.given_roots(paths, layout) if paths else self.usual_roots(layout)
        if not roots:
            raise UsageError("there are no roots; name one, or set one up with `runclerk add ROOT`")
        return self._search(roots)

    def _search(self, roots: Sequence[Root]) -> list[Workspace]:
        wanted: dict[str, tuple[str, Root]] = {}
        for path, root in sorted(((real_path(root.path), root) for root in roots), key=lambda pair: pair[0]):
            if not os.path.isdir(path):
                self.root_findings.append(missing_finding(root.path))
                continue
            found = registry.search(path, root.layout, self.environment.settings.custom)
            self.root_findings += [found.finding] if found.finding else []
            wanted.update({place: (name, root) for place, name in found.workspaces.items()})
        for path, (name, root) in wanted.items():
            if path not in self._open:
                options = (
                    root.options
                    if root in self.environment.settings.roots
                    else self.environment.settings.root_for(path).options
                )
                self._open[path] = Workspace(path, name, options, self.environment)
        return [self._open[path] for path in sorted(wanted)]

    @contextmanager
    def owning(self, workspace: Workspace) -> Iterator[None]:
        """Take a workspace's lock. A running daemon lends it, and takes it back even if this process dies."""
        with ExitStack() as stack:
            lender = None
            with suppress(NoDaemonError):
                connection = stack.enter_context(closing(client.Connection(self.places, timeout=3600)))
                lender = connection if connection.ask("lend", path=workspace.path)["lent"] else None
            try:
                try:
                    workspace.acquire(timeout=_LOCK_TIMEOUT)
                except OwnedElsewhere as owned:
                    if owned.pid and not lender:
                        raise
                    workspace.acquire(timeout=60)  # Another command, which will not be long.
                yield
            finally:
                workspace.release()
                self.environment.cache.flush()
                if lender:
                    with suppress(RunclerkError):
                        lender.ask("return")

    def find_run(self, name: str) -> tuple[Workspace, str]:
        """A run by its id, by the end of its path, or by a path that it has or once had."""
        if ("/" in name or os.path.isdir(name)) and (found := self._by_path(real_path(_as_on_disk(absolute(name))))):
            return found
        runs = [(workspace, run) for workspace in self._search(self.usual_roots()) for run in _runs_of(workspace)]
        ending = _composed(f"/{os.path.normpath(name).strip('/')}")
        matches = [
            (workspace, run)
            for workspace, run in runs
            if any(_composed(workspace.top.path_of(path)).endswith(ending) for path in (run, workspace.layout.key(run)))
        ]
        if not name.isascii():  # Two folders may differ only in their Unicode form.
            matches = [match for match in matches if match[1].endswith(os.path.basename(name))] or matches
        if len(matches) == 1:
            return matches[0]
        if matches:
            candidates = ", ".join(workspace.top.path_of(run) for workspace, run in matches)
            raise RunclerkError(f'"{name}" is ambiguous; give one of these paths: {candidates}')
        close = nearest(
            os.path.basename(ending),
            {os.path.basename(workspace.top.path_of(run)) for workspace, run in runs},
        )
        hint = f'did you mean "{close}"?' if close else "give its path, or set up its root with `runclerk add ROOT`"
        raise RunclerkError(f'there is no run "{name}"; {hint}')

    def _by_path(self, path: str) -> tuple[Workspace, str] | None:
        custom = self.environment.settings.custom
        ancestors = [path.rsplit("/", up)[0] or "/" for up in range(min(registry.DEEPEST_RUN, path.count("/")) + 1)]
        guesses: list[tuple[int, str]] = []
        # A run's own subfolders would pass for runs too, so the path itself counts only if runclerk keeps it.
        for folder in filter(os.path.isdir, ancestors if os.path.isdir(f"{path}/.runclerk") else ancestors[1:]):
            root = self.environment.settings.root_for(folder)
            with suppress(OSError):
                name = registry.search(folder, root.layout, custom, thorough=False).workspaces.get(folder)
                kept = os.path.isdir(f"{folder}/.runclerk") or root.layout != "auto"
                # Nearly any folder passes for a plain workspace, so that guess needs a sign and comes last.
                signs = (os.path.exists(f"{path}/{sign}") for sign in ("run.json", NARRATIVE, "DONE"))
                if name and (kept or name != "plain" or any(signs)):
                    guesses.append((0 if kept else 2 if name == "plain" else 1, folder))
        for _, folder in sorted(guesses, key=lambda guess: (guess[0], os.path.basename(guess[1]) in _CONTAINERS)):
            workspace = next(
                found for found in self._search([self.environment.settings.root_for(folder)]) if found.path == folder
            )
            relative, runs = os.path.relpath(path, folder), _runs_of(workspace)
            if relative in runs:
                return workspace, relative
            if (os.path.dirname(relative) or ".") in workspace.containers:
                key = _composed(workspace.layout.key(relative))
                if moved := next((run for run in runs if _composed(workspace.layout.key(run)) == key), None):
                    return workspace, moved
        return None


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _as_on_disk(path: str) -> str:
    """The path with each name in the Unicode form that its folder has it in."""
    parent, name = os.path.split(path)
    if path.isascii() or os.path.lexists(path):
        return path
    parent = _as_on_disk(parent)
    with suppress(OSError):
        name = next((entry for entry in os.listdir(parent) if _composed(entry) == _composed(name)), name)
    return os.path.join(parent, name)


def _runs_of(workspace: Workspace) -> list[str]:
    workspace.survey(_LOOK)
    return sorted(workspace.table.runs)

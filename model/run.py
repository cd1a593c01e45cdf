"""A read-only view of one run, for queries, layouts and jobs alike."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from runclerk.model.reader import Reader
from runclerk.model.state import RunState
from runclerk.schemas.layout_spec import LayoutSpec
from runclerk.storage.folder import CTIME_NS, MTIME_NS, NARRATIVE_LIMIT, Content, Stamp
from runclerk.storage.listing import Listing

NARRATIVE = LayoutSpec.narrative
"""The usual name. A layout may have another, which is in `Run.narrative_name`."""


@dataclass(kw_only=True)
class Run(Reader):
    relative: str
    """Its path from the workspace, such as `completed/login`."""
    listing: Listing
    """Its entries as last scanned, by their paths from the run."""
    duplicates: list[str]
    """Other folders of the workspace that have this run's id."""
    state: RunState = field(default=RunState("unreadable", "broken"))
    manifest_name: str = "index.json"
    narrative_name: str = NARRATIVE
    last_change: float = 0
    """The newest mtime of its files, apart from the manifest and event logs."""
    last_entry: float = 0
    """The later of `last_change` and the last time that anyone else added a folder entry."""
    _texts: dict[str, tuple[Stamp, bytes]] = field(default_factory=dict)
    _spellings: tuple[Listing, dict[str, str]] | None = None
    file: str | None = None
    """For a run that is a single file, its name. `folder` is then the folder that holds it."""

    @property
    def path(self) -> str:
        """The absolute path of the run's folder, or of its one file."""
        return self.top.path_of(self.relative)

    def spelled(self, path: str) -> str:
        """Return a file's path in the letter case that it has here, or as given if it is absent."""
        files = self.listing.files
        if path in files:
            return path
        if path.lower() in files:
            return path.lower()
        if self._spellings is None or self._spellings[0] is not self.listing:
            with_capitals = sorted(each for each in files if not each.islower())
            self._spellings = self.listing, {each.lower(): each for each in with_capitals}
        return self._spellings[1].get(path.lower(), path)

    def load(self, path: str, code: str = "bad-state") -> tuple[Any, Content] | None:
        return super().load(self.spelled(path), code)

    def markdown(self, path: str) -> bytes:
        """Return a file that the run's state is read from, in UTF-8; empty if there is none."""
        return self.as_utf8(self.spelled(path), self.text(path))

    def text(self, path: str | None = None) -> bytes:
        """Return the bytes of a file of the run, by default its narrative; empty if there is none.

        It is read once in a pass, unless its listed stamp changes.
        """
        path = self.spelled(path or self.narrative_name)
        stamp = self.listing.files.get(path) or self.listing.ignored.get(path)
        if stamp is None:
            return b""
        self.sources.add(path)
        if path not in self._texts or self._texts[path][0] != stamp:
            self._texts[path] = stamp, self.folder.read_bytes(path, NARRATIVE_LIMIT)
        return self._texts[path][1]

    def forget_texts(self) -> None:
        self._texts.clear()

    def mtime_of(self, path: str) -> float | None:
        """Return a file's mtime in seconds, or None if there is no such file.

        The ctime caps it, in case it was set in the future.
        """
        path = self.spelled(path)
        stamp = self.listing.files.get(path) or self.listing.ignored.get(path)
        if stamp is None:
            return None
        return min(stamp[MTIME_NS], stamp[CTIME_NS]) / 1e9


def measure_quiet(run: Run, is_event_log: Callable[[str], bool]) -> None:
    """Set `last_change` and `last_entry` from the listing."""
    newest = None
    for path, stamp in run.listing.files.items():
        if (
            (newest is None or stamp[MTIME_NS] > newest[MTIME_NS])
            and path != run.manifest_name
            and not is_event_log(path)
        ):
            newest = stamp
    if newest:
        run.last_change = min(newest[MTIME_NS], newest[CTIME_NS]) / 1e9
    else:
        run.last_change = run.listing.folders[""] / 1e9
    entries = (mtime / 1e9 for mtime in run.listing.folders.values())
    run.last_entry = max([run.last_change, *(when for when in entries if when <= run.now + 1)])

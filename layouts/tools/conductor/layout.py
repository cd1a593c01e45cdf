"""The layout of Conductor, whose `tracks.md` has each track's title and state.

A track that it leaves out is judged by its plan.
"""

import re
from typing import NamedTuple

from runclerk.layouts.custom import Custom
from runclerk.layouts.places import Look
from runclerk.layouts.progress import tasks
from runclerk.layouts.specs import SPECS
from runclerk.model.context import PassContext
from runclerk.model.run import Run
from runclerk.model.state import RunState, words

_REGISTRY = "tracks.md"
_ENTRY = r"(\s*)(?:[-*+]|#+|\d+\.)\s+\**\[([^\]])\](?!\()\s*(.*)"
_TABLE_ROW = r"\|\W*?\[([^\]])\]\W*?\|([^|]*)\|([^|]*)\|"
_FOLDER = r"\b(?:tracks|archive)[/\\]([^/\\\s()\[\]*`]+)"
_SECTION = r"##?\s"
_LINK = r"\[([^\]]*)\]\([^)]*\)"
_STATUSES = {"x": "completed", "X": "completed", "~": "in_progress"}


class _Track(NamedTuple):
    status: str
    title: str


def _title(text: str) -> str:
    # The title may have bold words of its own.
    bold = re.match(r"\*\*((?:\s\*\*\w[^*]*\*\*|.)+?)\*\*", text)
    text = (bold[1] if bold and bold[1].strip(": ").lower() != "track" else text).replace("**", "")
    return words(re.sub(r"(?i)^\s*track\s*:", "", re.sub(_LINK, r"\1", text)))


def tracks_in(registry: bytes) -> dict[str, _Track]:
    """Return the tracks that `tracks.md` lists, by folder name.

    An entry is a heading or list item with a box, and its folder is the first that it links to.
    """
    tracks: dict[str, _Track] = {}
    mentioned: dict[str, _Track] = {}
    unlinked = None
    for line in tasks.lines_of(re.sub(rb"(?s)<!--.*?(?:-->|\Z)", b"", registry), fenced=False):
        row = re.match(_TABLE_ROW, line)
        if row:  # Ports of the tool to other agents keep a table.
            name = re.sub(_LINK, r"\1", row[2]).strip(" `*")
            tracks.setdefault(name, _Track(_STATUSES.get(row[1], "new"), _title(row[3])))
            continue
        # An indented box before the link is a step of that track.
        entry = re.match(_ENTRY, line)
        if entry and not (entry[1] and unlinked):
            unlinked = _Track(_STATUSES.get(entry[2], "new"), _title(entry[3]))
            # A path in the title may be about something else, so a link comes before it.
            mention = re.search(_FOLDER, line)
            if mention:
                mentioned.setdefault(mention[1], unlinked)
            line = " ".join(re.findall(r"\]\([^)]*\)", line))
        elif re.match(_SECTION, line):
            unlinked = None
        if unlinked and (folder := re.search(_FOLDER, line)):
            tracks.setdefault(folder[1], unlinked)
            unlinked = None
    return mentioned | tracks


class Conductor(Custom):
    spec = SPECS["conductor"]

    def __init__(self) -> None:
        super().__init__()
        self._tracks: dict[str, _Track] = {}
        self._is_registry_read = True

    def survey(self, context: PassContext, look: Look) -> list[str]:
        self._is_registry_read = False
        with context.guard("read it", _REGISTRY, reading=True):
            name = context.top.spelled(_REGISTRY)
            self._tracks = tracks_in(context.as_utf8(name, context.top.read_bytes(name)))
            self._is_registry_read = not context.unreadable
        return super().survey(context, look)

    def notices(self, folder: str, name: str) -> bool:
        return (folder, name.lower()) == (".", _REGISTRY)

    def context(self) -> object:
        return self._tracks, self._is_registry_read

    def read(self, run: Run) -> RunState | None:
        state = super().read(run)
        track = self._tracks.get(run.relative.rpartition("/")[2])
        if not self._is_registry_read:
            run.unreadable = _REGISTRY
        if state is None or track is None:
            return state
        state = state._replace(
            title=track.title or state.title, declared_at=run.last_change, says_nothing=False
        )
        if self.run_places.is_archived(run.relative):
            return state
        return state._replace(
            status=track.status, life="finished" if track.status == "completed" else "active"
        )

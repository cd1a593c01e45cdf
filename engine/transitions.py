"""Finds transitions by comparing the results of passes with each run's last place and stage."""

from collections.abc import Iterator

from runclerk.engine.record import Record
from runclerk.layouts import same_run
from runclerk.layouts.base import Layout
from runclerk.layouts.same_run import Sighting
from runclerk.model.state import Summary
from runclerk.schemas.transition import Transition, TransitionKind
from runclerk.storage.folder import Folder
from runclerk.storage.state.run_states import KnownRun, RunStates

LONG_GONE = 30 * 86400
"""A run that has gone is forgotten only after this many seconds.

A branch that is checked out again may bring it back.
"""


class TransitionTracker:
    """Remembers the place and stage of each run in a workspace, and yields their changes."""

    def __init__(self, top: Folder, layout: Layout, store: RunStates, address: str = "") -> None:
        self._address = address or top.path
        self._top = top
        self._layout = layout
        self._key_of = layout.key
        self._store = store
        self._loaded: dict[str, KnownRun] | None = None
        self._places: dict[str, str] = {}
        """The last path that had each folder identity, and each key."""
        self._unsaved: dict[str, KnownRun | None] = {}
        self.vanished: set[str] = set()
        """Paths that hold no run now. Their runs may yet turn up elsewhere."""

    def reload(self) -> None:
        """Read the stored states again on next use, as another process may have changed them."""
        self._loaded = None

    @property
    def _known(self) -> dict[str, KnownRun]:
        if self._loaded is None:
            self._loaded = self._store.load(self._address)
            self._places = {}
            for relative, run in self._loaded.items():
                self._places[run.identity] = self._places[f"/{self._key_of(relative)}"] = relative
        return self._loaded

    def _set(self, relative: str, run: KnownRun | None) -> None:
        self._unsaved[relative] = run
        old = self._known.pop(relative, None)
        if old:
            for name in (old.identity, f"/{self._key_of(relative)}"):
                if self._places.get(name) == relative:
                    del self._places[name]
        if run:
            self._known[relative] = run
            self._places[run.identity] = self._places[f"/{self._key_of(relative)}"] = relative

    def _origin(self, relative: str, identity: str) -> str | None:
        """Return where this run was before, or None if it is new.

        That is the same folder under this or another name, or else a folder with its key that has
        gone.
        """
        here = self._known.get(relative)
        if here and here.identity == identity:
            return relative
        places = (
            self._places.get(identity),
            relative,
            self._places.get(f"/{self._key_of(relative)}"),
        )
        candidates = [
            Sighting(place, self._known[place].identity)
            for place in places
            if place in self._known and (place == relative or not self._top.has_folder(place))
        ]
        matches = same_run.matches(self._layout, Sighting(relative, identity), candidates)
        return matches[0].relative if matches else None

    def observe(self, relative: str, record: Record | None, now: float) -> Iterator[Transition]:
        """Yield the transitions that a run's new record shows, and remember its new state."""
        if record is None or record.summary is None:
            self.vanished.add(relative)
            return
        summary = record.summary
        self.vanished.discard(relative)
        if not record.identity:  # Its pass failed.
            return
        origin = self._origin(relative, record.identity)
        before = self._known[origin] if origin else None
        stage = before.stage if before and summary.life == "broken" else summary.stage_at(now)
        if before is None or (before.gone_at and origin == relative):
            yield self._transition("appeared", relative, now, summary)
        if before and before.stage != stage:
            yield self._transition(stage, relative, now, summary)
        if origin and origin != relative:
            self._set(origin, None)
            moved = self._transition("moved", relative, now, summary)
            yield moved._replace(
                previous_key=self._key_of(origin), previous_path=self._top.path_of(origin)
            )
        run = KnownRun(record.identity, stage)
        if self._known.get(relative) != run:
            self._set(relative, run)

    def conclude(self, now: float) -> Iterator[Transition]:
        """Yield a `gone` transition for each run that vanished and did not turn up elsewhere.

        Call this only once every folder has had its pass.
        """
        vanished = self.vanished
        self.vanished = set()
        for relative in sorted(vanished):
            run = self._known.get(relative)
            if run and not run.gone_at:
                self._set(relative, run._replace(gone_at=now))
                yield self._transition("gone", relative, now)
        if not vanished:
            return
        for relative, run in list(self._known.items()):
            if run.gone_at and now - run.gone_at > LONG_GONE:
                self._set(relative, None)

    def save(self) -> None:
        if self._unsaved:
            changes = self._unsaved
            self._unsaved = {}
            self._store.save(self._address, changes)

    def _transition(
        self, kind: TransitionKind, relative: str, now: float, run: Summary | None = None
    ) -> Transition:
        shown = (run.status, run.title) if run else ("", "")
        return Transition(
            now, kind, self._top.path, self._key_of(relative), self._top.path_of(relative), *shown
        )

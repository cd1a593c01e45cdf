"""Finds transitions by comparing the results of passes with each run's last place and stage."""

from collections.abc import Callable, Iterator

from runclerk.engine.activity import Verdict
from runclerk.engine.record import Record
from runclerk.layouts import same_run
from runclerk.layouts.base import Layout
from runclerk.layouts.same_run import Sighting
from runclerk.model.state import Summary
from runclerk.schemas.transition import Transition, TransitionKind
from runclerk.storage.folder import Folder
from runclerk.storage.state.run_states import KnownRun, RunStates

_STILL_NEWS = 86400
"""A new run's end is reported if it came within so many seconds. An older one was copied in."""
_WORKSPACE = "/"
"""The path of the row which says that a workspace without runs has been seen."""


class TransitionTracker:
    """Remembers the place and stage of each run in a workspace, and yields their changes.

    Runs that have gone are only in the store, so that they take no memory.
    """

    def __init__(
        self,
        top: Folder,
        layout: Layout,
        store: RunStates,
        address: str,
        is_new: Callable[[], bool],
    ) -> None:
        """`is_new` is asked of a workspace that was never seen. If so, its first runs are news."""
        self._address = address
        self._is_new = is_new
        self._top = top
        self._layout = layout
        self._key_of = layout.key
        self._store = store
        self._loaded: dict[str, KnownRun] | None = None
        self._places: dict[str, str] = {}
        """The last path that had each folder identity, and each key."""
        self._unsaved: dict[str, KnownRun | None] = {}
        self.has_seen_workspace = False
        """Whether a run that is not known must be new, and was not simply there from the start."""
        self.vanished: set[str] = set()
        """Paths that hold no run now. Their runs may yet turn up elsewhere."""

    def reload(self) -> None:
        """Read the stored states again on next use, as another process may have changed them."""
        self._loaded = None

    @property
    def _known(self) -> dict[str, KnownRun]:
        if self._loaded is None:
            self._loaded = self._store.present(self._address)
            if not self.has_seen_workspace:
                is_known = bool(self._loaded) or self._store.knows(self._address)
                self.has_seen_workspace = is_known or self._is_new()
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
        if run and not run.gone_at:
            self._known[relative] = run
            self._places[run.identity] = self._places[f"/{self._key_of(relative)}"] = relative

    def _earlier(self, relative: str, identity: str) -> tuple[str, KnownRun] | None:
        """Return where this run was before and what was known of it, or None if it is new.

        That is the same folder under this or another name, or else a folder with its key that has
        gone.
        """
        here = self._known.get(relative)
        if here and here.identity == identity:
            return relative, here
        key = self._key_of(relative)
        unarchived = same_run.places_before_archive(self._layout, relative)
        places = (self._places.get(identity), relative, self._places.get(f"/{key}"), *unarchived)
        earlier = {place: self._known[place] for place in places if place in self._known}
        if self.has_seen_workspace:
            layout = self._layout
            homes = {relative, key, layout.live_path(relative), layout.completed_path(relative)}
            gone = self._store.gone(self._address, [*filter(None, homes), *unarchived], identity)
            earlier |= {place: gone[place] for place in gone if place not in self._known}
        candidates = [
            Sighting(place, run.identity)
            for place, run in earlier.items()
            if place == relative or not same_run.has_run(self._top, self._layout, place)
        ]
        matches = same_run.matches(self._layout, Sighting(relative, identity), candidates)
        return (matches[0].relative, earlier[matches[0].relative]) if matches else None

    def observe(self, relative: str, record: Record | None, now: float) -> Iterator[Transition]:
        """Yield the transitions that a run's new record shows, and remember its new state."""
        if record is None or record.summary is None:
            self.vanished.add(relative)
            return
        summary = record.summary
        self.vanished.discard(relative)
        if not record.identity:  # Its pass failed.
            return
        origin, before = self._earlier(relative, record.identity) or (None, None)
        verdict = Verdict(*record.verdict)
        stage = verdict.stage
        # Work elsewhere in the checkout comes and goes, and must not report one stall again.
        is_excused = verdict.activity == "idle" and summary.is_checkout_busy
        if before and (summary.life == "broken" or (is_excused and before.stage == "stalled")):
            stage = before.stage
        is_new = not before and self.has_seen_workspace and now - summary.last_write < _STILL_NEWS
        if before is None or (before.gone_at and origin == relative):
            appeared = self._transition("appeared", relative, now, summary)
            yield appeared._replace(is_news=appeared.is_news and is_new)
        # A run may have ended before its first pass.
        if (before and before.stage != stage) or (is_new and stage != "active"):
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
        for relative in sorted(path for path in vanished if path in self._known):
            self._set(relative, self._known[relative]._replace(gone_at=now))
            yield self._transition("gone", relative, now)
        if not (self._known or self.has_seen_workspace):
            self._unsaved[_WORKSPACE] = KnownRun("", "active", now)
        self.has_seen_workspace = True

    def save(self) -> None:
        if self._unsaved:
            changes = self._unsaved
            self._unsaved = {}
            self._store.save(self._address, changes)

    def _transition(
        self, kind: TransitionKind, relative: str, now: float, run: Summary | None = None
    ) -> Transition:
        path = self._top.path_of(relative)
        transition = Transition(now, kind, self._top.path, self._key_of(relative), path)
        if run is None:
            return transition
        return transition._replace(status=run.status, title=run.title, is_news=not run.is_from_git)

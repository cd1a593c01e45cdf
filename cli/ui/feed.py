"""Gets the rows of the list, as often as they are cheap to get."""

import time
from typing import Any, NamedTuple

from runclerk.cli import queries, run_tables, status_view
from runclerk.cli.ui.texts import Row

_SECTIONS = ("needs_you", "working", "idle", "finished")
_BUSY_SHARE = 0.05
_LISTING_LASTS = 3.0


class Snapshot(NamedTuple):
    rows: list[Row]
    """Those that need the user first."""
    headline: str
    notices: list[str]


class Feed:
    """Joins the full list of `runs`, which may be slow, with the live rows of `status`."""

    def __init__(self, root: str | None) -> None:
        self._root = root
        self._listed: list[Row] = []
        self._list_again_at = 0.0
        self._status: dict[str, Any] = {}
        self.pause = 1.0
        """How long to wait before the next call."""

    def expire(self) -> None:
        self._list_again_at = 0

    def live(self) -> Snapshot:
        began = time.monotonic()
        self._status = status_view.current(self._root)
        self.pause = max(1, min(30, (time.monotonic() - began) / _BUSY_SHARE))
        return self._snapshot()

    def full(self) -> Snapshot | None:
        """List every run again if that is due, or return None."""
        began = time.monotonic()
        if began < self._list_again_at or not (self._status["roots"] or self._root):
            return None
        rows = queries.runs(self._root, order="")["rows"]
        self._listed = rows
        took = time.monotonic() - began
        self._list_again_at = time.monotonic() + max(_LISTING_LASTS, took / _BUSY_SHARE)
        return self._snapshot()

    def _snapshot(self) -> Snapshot:
        status = self._status
        live = sorted(status["runs"], key=lambda row: _SECTIONS.index(row["section"]))
        # A run that has just moved is still at its old path in the list.
        names = {(row["project"], row["name"]) for row in live}
        places = {(row["path"], row["title"]) for row in live}
        rest = [
            row
            for row in self._listed
            if (row["project"], row["name"]) not in names
            and not any((path, row["title"]) in places for path in (row["path"], *row["copies"]))
        ]
        first = [row for row in live if row["section"] == "needs_you"]
        is_cut = len(first) < status["run_counts"]["needs_you"]
        rows = [*live, *rest]
        rows.sort(key=lambda row: _rank(row, may_need_you=is_cut))
        agents = status.get("agents", [])
        notices = [run_tables.asking_line(agent) for agent in agents if agent["needs_you"]]
        if status.get("lost_runs"):
            notices.append("A run was deleted: see `runclerk runs --deleted`.")
        if not status["roots"] and not self._root:
            notices.append("There are no roots yet. Add one with `runclerk add ROOT`.")
        headline = run_tables.summary(status["run_counts"], agents)
        return Snapshot(rows, headline + ("" if status["running"] else " No daemon."), notices)


def _rank(row: Row, *, may_need_you: bool) -> int:
    """Return a row's place in the order of the sections. `status` has only the newest of each."""
    if "section" in row:
        return _SECTIONS.index(row["section"])
    is_urgent = row["overwritten"] or row["activity"] in ("blocked", "stalled")
    if may_need_you and is_urgent and not row["dismissed"]:
        return 0
    if row["finished"]:
        return _SECTIONS.index("finished")
    return _SECTIONS.index("working" if row["activity"] == "working" else "idle")

"""Writes the three files that Ultimate Harness generates for a mission, if missing or behind.

One unknown key or status voids runs/index.json for the tool, whose repair then deletes every run.
So whatever is written here has been checked against a schema that allows nothing else.
"""

from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any

from runclerk.layouts.tools.harness import audit_log
from runclerk.model.context import PassContext
from runclerk.model.state import Summary
from runclerk.storage import documents
from runclerk.storage.folder import changed_at

RESULT = "runtime-result.yaml"
_VOID = (
    "Correct it by hand. Do not run `uh validate --repair` first: "
    "it deletes the runs of an index it cannot read."
)

Planner = Callable[[PassContext, str, Any, Sequence[Summary]], bytes | None]
"""A function that returns a file's new content if it is behind, and otherwise None.

It is given the file's path, its document (None if absent), and the runs in order of their start.
"""


def _moment(spelled: object) -> float:
    try:
        moment = datetime.fromisoformat(str(spelled).upper())
    except ValueError:
        return 0
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def began_after(attempt: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    """Return whether one record of a run is of a later attempt than another.

    A retry may reuse the run's id.
    """
    ended = _moment(other.get("finished_at") or other.get("started_at"))
    return 0 < ended < _moment(attempt.get("started_at"))


def _is_behind(row: dict[str, Any], run: Summary) -> bool:
    """Return whether the row lacks its attempt's result, or describes an earlier attempt."""
    if row["status"] == "running":
        return run.finished and not ("finished_at" in _row(run) and began_after(row, run.extra))
    return row["status"] != run.status and "finished_at" in row and began_after(run.extra, row)


def _row(run: Summary, *more: str) -> dict[str, Any]:
    values = {**run.extra, "run_id": run.id, "status": run.status}
    return {
        key: values[key]
        for key in ("run_id", "started_at", "finished_at", "status", *more)
        if values[key]
    }


def _checked(context: PassContext, path: str, document: dict[str, Any], schema: str) -> bytes:
    context.check(path, document, schema, fix=_VOID)
    return documents.pretty(document).rstrip()


def _plan_index(
    context: PassContext, path: str, index: Any, runs: Sequence[Summary]
) -> bytes | None:
    if index is not None:
        context.check(path, index, "harness-runs-index", fix=_VOID)
    rows = list(index["runs"]) if index else []
    positions = {row["run_id"]: position for position, row in enumerate(rows)}
    for run in runs:
        if run.id not in positions:
            continue
        listed = rows[positions[run.id]]
        if _is_behind(listed, run):
            if listed["status"] != "running":  # The earlier attempt's times go with it.
                listed = {
                    key: value
                    for key, value in listed.items()
                    if key not in ("started_at", "finished_at")
                }
            rows[positions[run.id]] = {**_row(run), **listed, "status": run.status}
    for run in runs:
        if run.id not in positions:
            position = len(rows)
            started = _moment(run.extra["started_at"])
            while position and _moment(rows[position - 1]["started_at"]) > started:
                position -= 1
            rows.insert(position, _row(run, "runtime"))
    if index and rows == index["runs"]:
        return None
    return _checked(
        context, path, {"schema_version": "uh.runs-index.v0", "runs": rows}, "harness-runs-index"
    )


def _plan_latest(
    context: PassContext, path: str, latest: Any, runs: Sequence[Summary]
) -> bytes | None:
    wanted = runs[-1]
    if latest is not None:
        context.check(path, latest, "harness-latest")
        named = next((run for run in runs if run.id == latest["run_id"]), None)
        recorded = named.extra if named else latest
        if _moment(wanted.extra["started_at"]) <= _moment(recorded["started_at"]):
            if not (named and _is_behind(latest, named)):
                return None
            wanted = named
    return _checked(
        context, path, {"schema_version": "uh.latest-run.v0", **_row(wanted)}, "harness-latest"
    )


def _plan_mirror(
    context: PassContext, path: str, mirror: Any, runs: Sequence[Summary]
) -> bytes | None:
    def ended(fields: dict[str, Any]) -> float:
        return _moment(fields.get("finished_at") or fields.get("started_at"))

    finished = [run for run in runs if run.finished]
    if not finished:
        return None
    last = max(reversed(finished), key=lambda run: ended(run.extra))
    loaded = context.load(f"{last.relative}/{RESULT}")
    if loaded is None:
        return None
    result, content = loaded
    if mirror is not None:
        context.check(path, mirror, "harness-result")
        same_run = any(
            mirror.get(key) and mirror[key] == result.get(key)
            for key in ("started_at", "prompt_path")
        )
        same_run = same_run and not began_after(result, mirror)
        if same_run or {**mirror, "verdict": None} == {**result, "verdict": None}:
            if mirror["status"] != "running":
                return None
        elif ended(mirror) >= ended(last.extra):
            return None
    return content.data


def keep_generated_files(context: PassContext, mission: str, members: Sequence[Summary]) -> None:
    """Bring a mission's generated files up to date, once the mission has been quiet."""
    runs = sorted(
        (run for run in members if "started_at" in run.extra),
        key=lambda run: _moment(run.extra["started_at"]),
    )
    if not runs:
        return
    planners: dict[str, Planner] = {
        "runs/index.json": _plan_index,
        "latest.json": _plan_latest,
        RESULT: _plan_mirror,
    }
    statuses = (context.top.stat(f"{mission}/{name}") for name in planners)
    last_change = max(
        [*(run.last_change for run in members), *(changed_at(found) for found in statuses if found)]
    )
    for name, plan in planners.items():
        path = f"{mission}/{name}"
        with context.guard("bring it up to date", path):
            seen = context.top.read(path)
            document: Any = seen and context.parse(
                path, seen, fix=_VOID if plan is _plan_index else ""
            )
            if seen and document is None:
                document = "null"  # Present, so it must fail its schema and not pass for absent.
            data = plan(context, path, document, runs)
            if data is not None and context.has_waited(
                last_change, context.settings.relocate_after
            ):
                write = partial(
                    audit_log.repair,
                    context,
                    path,
                    seen,
                    data,
                    document and document.get("verdict"),
                )
                context.perform(
                    "repair",
                    f"wrote {path}",
                    "it was behind" if seen else "it was missing",
                    write,
                    path,
                    kind="updated" if seen else "created",
                )
